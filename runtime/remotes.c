/* Imports peers' regions, on the calling thread, and frees them on the control thread. */
#include <inttypes.h>
#include <unistd.h>

#include "runtime/connection.h"
#include "runtime/door.h"
#include "verbs/error.h"
#include "verbs/pages.h"

/* What an import has found out, before it has a slot. */
struct import {
    struct window window;
    uint64_t length;
    uint32_t rights;
    size_t mapped_bytes;
};

/* What it needs of the channel, copied so that the channel can end while the peer is being waited for. */
struct far_end {
    const struct domain *domain;
    bool is_peal;
    struct runtime_id runtime;
    uint32_t peer_domain;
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
        *end = (struct far_end){connection->channel->pair.engine->domain, connection->has_peal_peer,
                                connection->peer, connection->peer_domain};
    runtime_unlock(runtime);
    return result;
}

static void remote_free(struct peal_runtime *runtime, struct remote *remote)
{
    pages_free(remote->window.mapping, remote->mapped_bytes);
    runtime_lock(runtime);
    list_remove(&remote->node);
    table_return(&runtime->crew.remotes, &remote->slot);
    runtime_unlock(runtime);
}

static void when_unused(struct note *note)
{
    struct remote *remote = container_of(note, struct remote, note);
    const struct connection *connection = remote->home->owner;

    remote_free(connection->runtime, remote);
}

void remotes_free_all(struct connection *connection)
{
    list_for_each (node, &connection->remotes)
        remote_free(connection->runtime, container_of(node, struct remote, node));
}

static int add_remote(struct peal_runtime *runtime, struct peal_channel handle, const struct import *import,
                      struct peal_remote *added)
{
    runtime_lock(runtime);
    struct connection *connection = connection_find(runtime, handle);
    struct remote *remote = connection ? table_take(&runtime->crew.remotes) : NULL;
    if (remote) {
        store_relaxed(&remote->rights, import->rights);
        store_relaxed(&remote->misalignment, (uint32_t)(import->window.address % RING_SLOT_BYTES));
        store_relaxed(&remote->length, import->length);
        store_relaxed(&remote->channel, handle.id);
        remote->window = import->window;
        remote->mapped_bytes = import->mapped_bytes;
        remote->home = connection->channel;
        remote->note.run = channel_take_unimport;
        remote->when_unused = when_unused;
        list_append(&connection->remotes, &remote->node);
        added->id = load_relaxed(&remote->slot.id);
        slot_publish(&remote->slot);
    }
    runtime_unlock(runtime);
    if (remote)
        return 0;
    pages_free(import->window.mapping, import->mapped_bytes);
    return connection ? refuse(ENOSPC, "this runtime has its %u remotes; raise max_regions",
                               runtime->config.max_regions)
                      : -ENOTCONN;
}

static uint32_t rights_over(const struct domain *domain, uint32_t flags)
{
    const bool by_cpu = flags & PEAL_CPU_ATOMICS;
    const bool can = domain->has_atomics && by_cpu == (domain->index == DOMAIN_SHM);
    const uint32_t rights = flags & REMOTE_RIGHTS;

    return can || !(rights & PEAL_REMOTE_ATOMIC)
               ? rights
               : (rights & ~(uint32_t)PEAL_REMOTE_ATOMIC) | WITHHELD_ATOMICS;
}

static int map_region(struct peal_runtime *runtime, const struct descriptor *descriptor,
                      struct import *import)
{
    const size_t trailer = region_trailer_offset(descriptor->length);
    const int memfd = door_fetch_region(runtime, &descriptor->runtime, descriptor->shm_key);
    void *mapping = NULL;

    if (memfd < 0)
        return memfd;
    import->mapped_bytes = trailer + page_bytes();

    const int result = pages_map_shared(
        memfd, import->mapped_bytes, descriptor->flags & (PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC), &mapping);
    close(memfd);
    if (result < 0)
        return result;
    import->window.address = 0;
    import->window.mapping = mapping;
    import->window.ended = (const void *)(import->window.mapping + trailer);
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
    if (end.peer_domain >= descriptor.key_count)
        return refuse(EINVAL, "the region is not registered in the domain of this channel's peer");

    const bool is_shm = end.domain->index == DOMAIN_SHM;
    struct import import = {.window = {descriptor.address,
                                       is_shm ? descriptor.shm_key : descriptor.keys[end.peer_domain], NULL,
                                       NULL},
                            .length = descriptor.length,
                            .rights = rights_over(end.domain, descriptor.flags)};
    if (is_shm && descriptor.flags & PEAL_SHARED && (result = map_region(runtime, &descriptor, &import)) < 0)
        return result;
    return add_remote(runtime, handle, &import, remote);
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
    return add_remote(
        runtime, handle,
        &(struct import){{address, rkey, NULL, NULL}, length, rights_over(end.domain, REMOTE_RIGHTS), 0},
        remote);
}

/* Takes the lock if it succeeds. A remote counts as ended once its channel has begun to end. */
static int lock_remote(struct peal_runtime *runtime, struct peal_remote handle, struct remote **remote)
{
    const int result = runtime_check(runtime);

    if (result < 0)
        return result;
    *remote = remote_at(&runtime->crew, handle.id);
    runtime_lock(runtime);
    if (slot_is_open(&(*remote)->slot, handle.id) && load_relaxed(&(*remote)->home->slot.open))
        return 0;
    runtime_unlock(runtime);
    return refuse(ESTALE,
                  "remote %#" PRIx64 " is unimported, has ended with its channel, or is not this runtime's",
                  handle.id);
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
                                                   (remote->window.mapping ? PEAL_SHARED : 0U),
                                          .length = load_relaxed(&remote->length),
                                          .channel = {load_relaxed(&remote->channel)}};
    runtime_unlock(runtime);
    return sized_write(given, &info, sizeof info, "peal_remote_info");
}
