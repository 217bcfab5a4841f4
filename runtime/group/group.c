/* Opens, describes and closes groups, on the calling thread. */
#include <stdio.h>
#include <stdlib.h>

#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "runtime/control/channel_control.h"
#include "runtime/group/mesh.h"
#include "runtime/group/signals.h"
#include "verbs/base/error.h"
#include "verbs/base/handlers.h"

#define DEFAULT_TIMEOUT_NS (60 * PEAL_SECOND)

_Static_assert(PEAL_RANKS_MAX <= NO_RANK, "a rank travels in 16 bits");

static void group_free(struct peal_group *group)
{
    struct peal_runtime *runtime = group->runtime;

    for (uint32_t rank = 0; group->members && rank < group->ranks; rank++) {
        struct member *member = &group->members[rank];
        if (member->channel.id != 0)
            (void)peal_disconnect(runtime, member->channel, runtime->config.close_timeout_ns);
        if (member->control.id != 0)
            (void)peal_disconnect(runtime, member->control, runtime->config.close_timeout_ns);
        contribution_free(&member->contributions[0]);
        contribution_free(&member->contributions[1]);
    }
    /* Nobody may step a direct poller for a long time, so let the others hear now. */
    if (group->queue)
        (void)peal_reap(group->queue, NULL, 0, 0);
    peal_queue_close(group->queue);
    list_for_each (node, &group->series)
        free(container_of(node, struct series, node));
    free(group->subset);
    free(group->everyone);
    free(group->members);
    free(group);
}

static void close_attached(struct attachment *attachment)
{
    struct peal_group *group = container_of(attachment, struct peal_group, attachment);

    runtime_detach(group->runtime, attachment);
    group_free(group);
}

static int open_members(struct peal_group *group, uint32_t ranks)
{
    const uint32_t channels = 2 * (ranks - 1);

    if (channels > group->runtime->config.max_channels)
        return refuse(ENOSPC, "a group of %u ranks takes %u channels; raise max_channels", ranks, channels);
    group->ranks = ranks;
    group->members = calloc(ranks, sizeof *group->members);
    group->everyone = calloc(ranks, sizeof *group->everyone);
    group->subset = calloc(ranks, sizeof *group->subset);
    if (!group->members || !group->everyone || !group->subset)
        return refuse(ENOMEM, "no memory for a group of %u ranks", ranks);
    for (uint32_t rank = 0; rank < ranks; rank++)
        group->everyone[rank] = rank;
    return peal_queue_open(group->runtime,
                           PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS, .depth = ranks * SIGNAL_WINDOW,
                                              .channel_cap = SIGNAL_WINDOW),
                           &group->queue);
}

/* Checks the options early, so that a mistake shows before any rank is waited for. */
static int read_channel_options(struct peal_runtime *runtime, struct peal_channel_options *options,
                                const struct peal_channel_options *given)
{
    struct peal_channel_options checked;
    int result = channel_options_read(&checked, given, &runtime->config);

    *options = (struct peal_channel_options){0};
    if (result == 0 && given)
        result = sized_read(options, sizeof *options, given, "peal_channel_options");
    options->size = sizeof *options;
    if (result == 0 && options->private_length != 0)
        return refuse(EINVAL,
                      "a group's channels carry private data of its own, so private_length must be 0");
    if (result == 0 && (options->admit_users || options->admit_groups || options->peer_user))
        return refuse(
            EINVAL,
            "ranks that use shm are of one user: leave admit_users, admit_groups and peer_user unset");
    if (result == 0 && rails_asked(&checked.transport))
        return refuse(EINVAL, "rails is set, and a group's channels cannot resume; give them a rails of 1");
    if (result == 0 && checked.transport.resume_timeout_ns > 0)
        return refuse(EINVAL, "resume_timeout is set, and a group's listeners close once it has formed; give "
                              "its channels a resume_timeout_ns of -1");
    if (result == 0 && runtime->set.first_direct == 0 && !runtime_my_poller(runtime))
        return refuse(EINVAL, "this runtime has only direct pollers: open the queue of one before the group");
    return result;
}

static int read_options(struct peal_group_options *options, const struct peal_group_options *given)
{
    const int result = given ? sized_read(options, sizeof *options, given, "peal_group_options")
                             : refuse(EINVAL, "a group needs options, with hosts or allgather");

    if (result < 0)
        return result;
    if (options->timeout_ns == 0)
        options->timeout_ns = DEFAULT_TIMEOUT_NS;
    return options->reserved ? refuse(EINVAL, "reserved is %u, and must be 0", options->reserved) : 0;
}

static int join(struct peal_group *group, const struct peal_group_options *options,
                const struct peal_channel_options *channel)
{
    const int64_t deadline_ns = deadline_after(options->timeout_ns);
    struct address_book book;
    int result = address_book_open(&book, group->runtime, options, &group->wire);

    if (result == 0)
        result = open_members(group, book.ranks);
    if (result == 0)
        result = mesh_connect(group, &book, channel, deadline_ns);
    address_book_close(&book);
    return result;
}

int peal_group_open(struct peal_runtime *runtime, const struct peal_group_options *given,
                    struct peal_group **opened)
{
    PUT_OFF_CANCELLATION();
    struct peal_group_options options;
    struct peal_channel_options channel;
    char reason[512];
    int result =
        opened ? runtime_check_may_block(runtime) : refuse(EINVAL, "the place for the group is NULL");

    if (result < 0 || (result = read_options(&options, given)) < 0 ||
        (result = read_channel_options(runtime, &channel, options.channel)) < 0)
        return result;

    struct peal_group *group = calloc(1, sizeof *group);
    if (!group)
        return refuse(ENOMEM, "no memory for a group");
    group->attachment.close = close_attached;
    group->runtime = runtime;
    group->rank = options.rank;
    group->culprit = NO_RANK;
    list_init(&group->series);
    if ((result = join(group, &options, &channel)) < 0) {
        /* Disconnecting a channel that has ended would replace the error message. */
        snprintf(reason, sizeof reason, "%s", peal_error());
        group_free(group);
        return refuse(-result, "%s", reason);
    }
    runtime_attach(runtime, &group->attachment);
    *opened = group;
    return 0;
}

void peal_group_close(struct peal_group *group)
{
    PUT_OFF_CANCELLATION();
    if (group && runtime_check_may_block(group->runtime) == 0)
        close_attached(&group->attachment);
}

uint32_t peal_group_rank(const struct peal_group *group)
{
    return group ? group->rank : 0;
}

uint32_t peal_group_ranks(const struct peal_group *group)
{
    return group ? group->ranks : 0;
}

struct peal_channel peal_group_channel(const struct peal_group *group, uint32_t rank)
{
    return group && rank < group->ranks ? group->members[rank].channel : (struct peal_channel){0};
}

int peal_group_culprit(const struct peal_group *group)
{
    if (check_outside_handler() < 0)
        return -EDEADLK;
    return group && group->culprit != NO_RANK ? (int)group->culprit : -ENOENT;
}

int peal_group_status(struct peal_group *group, uint32_t rank)
{
    const int result = group ? runtime_check_may_block(group->runtime) : refuse(EINVAL, "the group is NULL");

    if (result < 0)
        return result;
    if (rank >= group->ranks)
        return refuse(EINVAL, "rank is %u, and the group's last is %u", rank, group->ranks - 1);
    signals_take_all(group, 0);

    const int status = group->members[rank].status;
    return status < 0 ? refuse(-status, "rank %u is lost: %s", rank, peal_status_text(status)) : 0;
}

int peal_set_error(int status, const char *text)
{
    error_format(0, "%s", text ? text : "no reason was given");
    return status;
}
