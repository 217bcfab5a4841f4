/*
 * A poller's set of links: attaches and detaches them, and tells their peers when the poller sleeps. All but
 * opening and closing runs on the poller.
 */
#include <errno.h>

#include "verbs/os/pages.h"
#include "verbs/shm/shm.h"

enum {
    /* One more than a full ring takes, since the first poll may stop after one batch. */
    DRAIN_POLLS = SHM_RING_BYTES / SHM_BYTES_PER_POLL + 1,
};

static size_t source_bytes(uint32_t slot_count)
{
    return sizeof(struct shm_source) +
           slot_count * (sizeof(void *) + sizeof(struct early_goodbye) + sizeof(uint32_t));
}

int shm_source_open(const struct source_setup *setup, struct completion_source **opened)
{
    struct shm_source *source =
        pages_reserve(source_bytes(setup->max_channels + 1), "a poller's shm channels");

    if (!source)
        return -ENOMEM;
    source->source.provider = &shm_provider;
    source->source.domain = setup->domain;
    source->source.capacity = UINT32_MAX; /* events are made as they are asked for, so none can overrun */
    source->source.drain_polls = DRAIN_POLLS;
    source->epoll_fd = setup->epoll_fd;
    source->holds = setup->holds;
    source->slot_count = setup->max_channels + 1;
    source->early_goodbyes = (struct early_goodbye *)(void *)&source->qps[source->slot_count];
    source->closed_in_order = (uint32_t *)(void *)&source->early_goodbyes[source->slot_count];
    *opened = &source->source;
    return 0;
}

void shm_source_close(struct completion_source *base)
{
    pages_free(shm_source_of(base), source_bytes(shm_source_of(base)->slot_count));
}

void shm_source_arm(struct completion_source *base)
{
    const struct shm_source *source = shm_source_of(base);
    struct shm_link *link = source->likeliest;

    for (uint32_t left = source->link_count; left > 0; left--, link = shm_link_after(link))
        sleep_flag_raise(&link->in_area->reader_asleep);
}

void shm_source_disarm(struct completion_source *base)
{
    const struct shm_source *source = shm_source_of(base);
    struct shm_link *link = source->likeliest;

    for (uint32_t left = source->link_count; left > 0; left--, link = shm_link_after(link))
        sleep_flag_lower(&link->in_area->reader_asleep);
}

void shm_link_attach(struct completion_source *source, struct shm_link *link)
{
    struct shm_source *shm = shm_source_of(source);

    if (shm->link_count++ > 0)
        list_append(&shm->likeliest->node, &link->node);
    else
        shm->likeliest = shm->cursor = link;
    link->number = ++shm->links_attached;
    if (load_relaxed(&link->broken))
        mailbox_post(link->owner, &link->breakage);
}

void shm_link_detach(struct completion_source *source, struct shm_link *link)
{
    struct shm_source *shm = shm_source_of(source);
    struct shm_link *successor = --shm->link_count > 0 ? shm_link_after(link) : NULL;

    shm->likeliest = shm->likeliest == link ? successor : shm->likeliest;
    shm->cursor = shm->cursor == link ? successor : shm->cursor;
    list_remove(&link->node);
    link->number = 0;
    if (shm->epoll_fd >= 0)
        alarm_unwatch(shm->epoll_fd, &link->alarm);
}

void shm_link_fail_qps(struct completion_source *source, const struct shm_link *link, int cause)
{
    const struct shm_source *shm = shm_source_of(source);

    for (uint32_t slot = 0; slot < shm->slot_count; slot++) {
        struct shm_qp *qp = shm_qp_in_slot(shm, slot);
        if (qp && (load_relaxed(&qp->link) == link || qp->move.previous == link) && !qp->ended)
            shm_fail(qp, cause);
    }
}
