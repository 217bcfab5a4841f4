/* Imports peers' regions, on the calling thread, and frees them on the control thread. */
#include <stdlib.h>
#include <unistd.h>

#include "pollers/queue/checks.h"
#include "runtime/connection.h"
#include "runtime/door.h"
#include "verbs/error.h"
#include "verbs/pages.h"

/* What an import has found out, before it has a slot. */
struct import {
    struct remote_extent extents[EXTENTS_MAX];
    uint32_t extent_count;
    uint32_t flags;
    size_t mapped_bytes;
};

/* What it needs of the channel, copied so that the channel can end while the peer is being waited for. */
struct far_end {
    const struct domain *domain;
    bool is_peal;
    struct runtime_id runtime;
    uint32_t peer_domain;
    uid_t user;
};

static int look_up(struct peal_runtime *runtime, struct peal_channel handle, const struct peal_remote *place,
                   struct far_end *end)
{
    int result =
        place ? runtime_check_may_block(runtime) : refuse(EINVAL, "the place for the remote is NULL");

    if (result < 0)
        return result;
    runtime_lock(runtime);
    const struct connection *connection = connection_find(runtime, handle);
    if (!connection)
        result = -ENOTCONN;
    else if (!connection->joined)
        result = refuse(ENOTCONN, "a channel can import only after its handshake");
    else
        *end = (struct far_end){connection->channel->qp.source->domain, connection->has_peal_peer,
                                connection->peer, connection->peer_domain, connection->peer_user};
    runtime_unlock(runtime);
    return result;
}

static void remote_free(struct peal_runtime *runtime, struct remote *remote)
{
    pages_free(remote->extents->mapping, remote->mapped_bytes);
    if (remote->extents != &remote->only)
        free(remote->extents);
    runtime_lock(runtime);
    list_remove(&remote->node);
    table_return(&runtime->set.remotes, &remote->slot);
    runtime_unlock(runtime);
}

static void when_unused(struct note *note)
{
    struct remote *remote = container_of(note, struct remote, note);
    const struct connection *connection = remote->home->owner;

    remote_free(connection->runtime, remote);
}

void remotes_disown(struct connection *connection)
{
    list_for_each (node, &connection->remotes)
        store_relaxed(&container_of(node, struct remote, node)->place, 0);
}

void remotes_free_all(struct connection *connection)
{
    list_for_each (node, &connection->remotes)
        remote_free(connection->runtime, container_of(node, struct remote, node));
}

static uint32_t rights_over(const struct connection *connection, uint32_t flags)
{
    const struct domain *domain = connection->channel->qp.source->domain;
    const bool by_cpu = flags & PEAL_CPU_ATOMICS;
    uint32_t rights = flags & REMOTE_RIGHTS & connection->channel->terms.access;

    if (rights != (flags & REMOTE_RIGHTS))
        rights |= WITHHELD_BY_ACCESS;
    if (rights & PEAL_REMOTE_ATOMIC && !(domain->can.atomics && by_cpu == (domain->index == DOMAIN_SHM)))
        rights ^= PEAL_REMOTE_ATOMIC | WITHHELD_ATOMICS;
    return rights;
}

/* Under the lock. `extents` is NULL if there is only one. */
static void fill(struct remote *remote, struct connection *connection, const struct import *import,
                 struct remote_extent *extents, uint64_t address)
{
    uint64_t length = 0;

    remote->extents = extents ? extents : &remote->only;
    for (uint32_t i = 0; i < import->extent_count; i++) {
        remote->extents[i] = import->extents[i];
        remote->extents[i].is_last = i + 1 == import->extent_count;
        length += import->extents[i].length;
    }
    store_relaxed(&remote->rights, rights_over(connection, import->flags));
    store_relaxed(&remote->masked_sizes, connection->channel->terms.masked_sizes);
    store_relaxed(&remote->misalignment, (uint32_t)(address % RING_LINE_BYTES));
    store_relaxed(&remote->length, length);
    const bool takes_copies = !extents && load_relaxed(&remote->rights) & PEAL_REMOTE_WRITE &&
                              connection->channel->terms.max_message >= PEAL_COPY_MAX;
    remote->copy_limit = takes_copies ? length + 1 : 0;
    /* These two pair with the checks of a submit. */
    store_release(&remote->place, load_relaxed(&connection->channel->place));
    store_release(&remote->channel, connection->handle.id);
    remote->mapped_bytes = import->mapped_bytes;
    remote->home = connection->channel;
    remote->note.run = channel_take_unimport;
    remote->when_unused = when_unused;
    list_append(&connection->remotes, &remote->node);
    slot_publish(&remote->slot);
}

/* `address` is where the region starts at the peer. It owns the import's mapping. */
static int add_remote(struct peal_runtime *runtime, struct peal_channel handle, const struct import *import,
                      uint64_t address, struct peal_remote *added)
{
    struct remote_extent *extents =
        import->extent_count > 1 ? calloc(import->extent_count, sizeof *extents) : NULL;

    if (import->extent_count > 1 && !extents)
        return refuse(ENOMEM, "no memory for a remote's extents");
    runtime_lock(runtime);
    struct connection *connection = connection_find(runtime, handle);
    struct remote *remote = connection ? table_take(&runtime->set.remotes) : NULL;
    if (remote) {
        added->id = load_relaxed(&remote->slot.id);
        fill(remote, connection, import, extents, address);
    }
    runtime_unlock(runtime);
    if (remote)
        return 0;
    free(extents);
    pages_free(import->extents->mapping, import->mapped_bytes);
    return connection ? refuse(ENOSPC, "this runtime has its %u remotes; raise max_regions",
                               runtime->config.max_regions)
                      : -ENOTCONN;
}

static int map_region(struct peal_runtime *runtime, uid_t user, const struct descriptor *descriptor,
                      struct import *import)
{
    const size_t trailer = region_trailer_offset(descriptor->extents->length);
    const int memfd = door_fetch_region(runtime, &descriptor->runtime, user, descriptor->shm_key);
    void *mapping = NULL;

    if (memfd < 0)
        return memfd;
    import->mapped_bytes = trailer + page_bytes();

    const int result = pages_map_shared(
        memfd, import->mapped_bytes, descriptor->flags & (PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC), &mapping);
    close(memfd);
    if (result < 0)
        return result;
    import->extents->mapping = mapping;
    import->extents->ended = (const void *)(import->extents->mapping + trailer);
    return 0;
}

int peal_import(struct peal_runtime *runtime, struct peal_channel handle, const void *bytes, size_t length,
                struct peal_remote *remote)
{
    struct descriptor descriptor;
    struct far_end end;
    int result = look_up(runtime, handle, remote, &end);

    if (result < 0 || (result = descriptor_decode(&descriptor, bytes, length)) < 0)
        return result;
    if (!end.is_peal || !runtime_id_equal(&descriptor.runtime, &end.runtime))
        return refuse(EINVAL, "the descriptor is from another runtime than this channel's peer");
    if (!(descriptor.domains & 1U << end.peer_domain))
        return refuse(EXDEV,
                      "the region is not registered in the domain of the peer's channel, %u (0 is shm)",
                      end.peer_domain);

    /* A shm peer is told offsets in the region, and a NIC addresses. */
    const bool is_shm = end.domain->index == DOMAIN_SHM;
    struct import import = {.extent_count = descriptor.extent_count, .flags = descriptor.flags};
    uint64_t offset = 0;
    for (uint32_t i = 0; i < descriptor.extent_count; i++) {
        const struct described_extent *extent = &descriptor.extents[i];
        import.extents[i] = (struct remote_extent){
            is_shm ? offset : extent->address, is_shm ? descriptor.shm_key : extent->keys[end.peer_domain],
            .length = extent->length};
        offset += extent->length;
    }
    if (is_shm && descriptor.flags & PEAL_SHARED && descriptor.extent_count == 1 &&
        (result = map_region(runtime, end.user, &descriptor, &import)) < 0)
        return result;
    return add_remote(runtime, handle, &import, import.extents->mapping ? 0 : descriptor.extents->address,
                      remote);
}

int peal_import_verbs(struct peal_runtime *runtime, struct peal_channel handle, uint64_t address,
                      uint64_t length, uint32_t rkey, struct peal_remote *remote)
{
    struct far_end end;
    const int result = look_up(runtime, handle, remote, &end);

    if (result < 0)
        return result;
    if (end.domain->index == DOMAIN_SHM)
        return refuse(EINVAL, "this channel is on shm, where an rkey means nothing; use peal_import()");
    if (length > UINT64_MAX - address)
        return refuse(EINVAL, "the peer's region runs past the end of the address space");
    return add_remote(runtime, handle,
                      &(struct import){{{address, rkey, .length = length}}, 1, REMOTE_RIGHTS, 0}, address,
                      remote);
}

/* Takes the lock if it succeeds. A remote counts as ended once its channel has begun to end. */
static int lock_remote(struct peal_runtime *runtime, struct peal_remote handle, struct remote **remote)
{
    const int result = runtime_check(runtime);

    if (result < 0)
        return result;
    *remote = remote_at(&runtime->set, handle.id);
    runtime_lock(runtime);
    if (slot_is_open(&(*remote)->slot, handle.id) && load_relaxed(&(*remote)->home->slot.open))
        return 0;
    runtime_unlock(runtime);
    return refuse_remote(handle.id);
}

int peal_unimport(struct peal_runtime *runtime, struct peal_remote handle)
{
    struct remote *remote = NULL;
    const int result = lock_remote(runtime, handle, &remote);

    if (result < 0)
        return result;
    store_relaxed(&remote->slot.open, 0);
    mailbox_post(&remote->home->unimports, &remote->note);
    connection_order(remote->home->owner, ORDER_UNIMPORT);
    runtime_unlock(runtime);
    return 0;
}

int peal_remote_info(struct peal_runtime *runtime, struct peal_remote handle, struct peal_remote_info *given)
{
    struct remote *remote = NULL;
    const int result = lock_remote(runtime, handle, &remote);

    if (result < 0)
        return result;

    const struct peal_remote_info info = {.flags = (load_relaxed(&remote->rights) & REMOTE_RIGHTS) |
                                                   (remote->extents->mapping ? PEAL_SHARED : 0U),
                                          .length = load_relaxed(&remote->length),
                                          .channel = {load_relaxed(&remote->channel)}};
    runtime_unlock(runtime);
    return sized_write(given, &info, sizeof info, "peal_remote_info");
}
