/* Imports peers' regions, on the calling thread, and frees them on the control thread. */
#include "runtime/memory/remotes.h"

#include <stdlib.h>

#include "pollers/queue/checks.h"
#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "runtime/control/channel_control.h"
#include "verbs/base/error.h"

enum {
    LINGER_NS = 10000000, /* between looks at whether a queue has been flushed */
};

/* What an import has found out, before it has a slot. The channel may end while the peer is waited for. */
struct pending_remote {
    struct import import; /* its extents are `only`, or else allocated */
    struct remote_extent only;
    const struct domain *domain;
    bool is_peal;
    uint32_t rails;
    bool lanes_take_atomics;
};

static int look_up(struct peal_runtime *runtime, struct peal_channel handle, const struct peal_remote *place,
                   struct pending_remote *pending)
{
    int result =
        place ? runtime_check_may_block(runtime) : refuse(EINVAL, "the place for the remote is NULL");

    if (result < 0)
        return result;
    runtime_lock(runtime);
    const struct channel_control *control = channel_control_find(runtime, handle);
    if (!control)
        result = -ENOTCONN;
    else if (!control->joined)
        result = refuse(ENOTCONN, "a channel can import only after its handshake");
    else
        *pending = (struct pending_remote){
            .import = {control->peer, control->peer_domain, control->channel->connection.peer_user,
                       &pending->only, .extent_count = 1},
            .domain = control->channel->connection.source->domain,
            .is_peal = control->has_peal_peer,
            .rails = control->channel->rails ? control->channel->rails->count : 0,
            .lanes_take_atomics = terms_let_read(&control->channel->terms)};
    runtime_unlock(runtime);
    return result;
}

static void free_rail_extents(const struct remote_extent *first)
{
    if (first->rail_stride)
        free(first->on_first_rail);
}

static void remote_free(struct peal_runtime *runtime, struct remote *remote)
{
    struct peer_mapping *mapping = remote->mapping;

    free_rail_extents(&remote->only);
    if (remote->extents != &remote->only)
        free(remote->extents);
    runtime_lock(runtime);
    const bool has_pointers = mapping && mapping->pointers > 0;
    if (mapping)
        mapping->has_remote = false;
    remote->lingers = false;
    list_remove(&remote->node);
    table_return(&runtime->set.remotes, &remote->slot);
    runtime_unlock(runtime);
    if (!has_pointers)
        peer_mapping_free(mapping);
}

static void when_unused(struct mailbox_message *message)
{
    struct remote *remote = container_of(message, struct remote, message);
    const struct channel_control *control = remote->home->owner;

    remote_free(control->runtime, remote);
}

/*
 * Under the lock. Tells the poller that a remote is unimported, unless it has yet to take in an operation on
 * it, which would then fail. A channel that has begun to end frees its remotes itself.
 */
static void hand_to_poller(struct remote *remote)
{
    const bool is_standing = load_relaxed(&remote->home->slot.open);
    const uint64_t id = load_relaxed(&remote->slot.id);
    const struct poller *poller = remote->home->poller;
    /* These differ while the channel is between pollers. */
    const struct poller *next = &poller->set->pollers[load_relaxed(&remote->home->poller_index)];

    remote->lingers = is_standing && (untaken_find(poller, HANDLE_REMOTE, id) ||
                                      (next != poller && untaken_find(next, HANDLE_REMOTE, id)));
    if (is_standing && !remote->lingers) {
        mailbox_post(&remote->home->unimports, &remote->message);
        channel_control_command(remote->home->owner, COMMAND_UNIMPORT);
    }
}

/* Under the lock. Returns how many remotes are unimported and not yet free, and how many of those linger. */
static uint32_t sweep_unimported(struct peal_runtime *runtime, uint32_t *lingering)
{
    uint32_t count = 0;

    *lingering = 0;
    for (uint32_t index = 1; index < runtime->set.remotes.used; index++) {
        struct remote *remote = remote_at(&runtime->set, index);
        if (remote->lingers)
            hand_to_poller(remote);
        *lingering += remote->lingers;
        count += !load_relaxed(&remote->slot.open);
    }
    return count - runtime->set.remotes.free_count;
}

static void look_again(struct timer *timer)
{
    struct peal_runtime *runtime = container_of(timer, struct peal_runtime, linger_timer);
    uint32_t lingering;

    runtime_lock(runtime);
    (void)sweep_unimported(runtime, &lingering);
    runtime_unlock(runtime);
    if (lingering > 0)
        timer_start(&runtime->loop, timer, LINGER_NS, look_again);
}

static void start_looking(struct mailbox_message *message)
{
    struct peal_runtime *runtime = container_of(message, struct peal_runtime, remote_lingers.message);

    (void)mailbox_flags_read(&runtime->remote_lingers);
    if (!runtime->linger_timer.expire)
        timer_start(&runtime->loop, &runtime->linger_timer, LINGER_NS, look_again);
}

static uint32_t rights_over(const struct channel_control *control, const struct import *import)
{
    const struct domain *domain = control->channel->connection.source->domain;
    const uint32_t flags = import->flags;
    const bool by_cpu = flags & PEAL_CPU_ATOMICS;
    uint32_t rights = flags & REMOTE_RIGHTS & control->channel->terms.access;

    if (rights != (flags & REMOTE_RIGHTS))
        rights |= WITHHELD_BY_ACCESS;
    if (rights & PEAL_REMOTE_ATOMIC && !(domain->can.atomics && by_cpu == domain->provider->cpu_moves_bytes))
        rights ^= PEAL_REMOTE_ATOMIC | WITHHELD_ATOMICS;
    if (rights & PEAL_REMOTE_ATOMIC && import->is_without_atomics)
        rights ^= PEAL_REMOTE_ATOMIC | WITHHELD_BY_DEVICE;
    return terms_allow(&control->channel->terms, rights);
}

/* Under the lock. */
static void fill(struct remote *remote, struct channel_control *control, const struct import *import)
{
    uint64_t length = 0;

    remote->only = *import->extents;
    remote->extents = import->extent_count > 1 ? import->extents : &remote->only;
    remote->extents[import->extent_count - 1].is_last = true;
    remote_take_rail(remote, control->peer_domain);
    for (uint32_t i = 0; i < import->extent_count; i++)
        length += import->extents[i].length;
    store_relaxed(&remote->rights, rights_over(control, import));
    store_relaxed(&remote->masked_sizes, control->channel->terms.masked_sizes);
    store_relaxed(&remote->misalignment, (uint32_t)(import->address % RING_LINE_BYTES));
    store_relaxed(&remote->length, length);
    const bool takes_copies = import->extent_count == 1 &&
                              load_relaxed(&remote->rights) & PEAL_REMOTE_WRITE &&
                              control->channel->terms.max_message >= PEAL_COPY_MAX;
    remote->copy_limit = takes_copies ? length + 1 : 0;
    /* REMOTE: a submitter that reads these new values sees its old handle closed. Pairs with check_op(). */
    store_release(&remote->place, control->is_between_pollers ? 0 : load_relaxed(&control->channel->place));
    store_release(&remote->channel, control->handle.id);
    remote->mapping = import->mapping;
    remote->home = control->channel;
    remote->message.run = channel_take_unimport;
    remote->when_unused = when_unused;
    list_append(&control->remotes, &remote->node);
    slot_publish(&remote->slot);
}

/* Under the lock. Returns 0; or -EAGAIN, with the message for -ENOSPC, if a slot is on its way back. */
static int try_add_remote(struct peal_runtime *runtime, struct peal_channel handle,
                          const struct import *import, struct peal_remote *added)
{
    struct channel_control *control = channel_control_find(runtime, handle);
    struct remote *remote = control ? table_take(&runtime->set.remotes) : NULL;
    uint32_t lingering;

    if (!control)
        return -ENOTCONN;
    if (remote) {
        added->id = load_relaxed(&remote->slot.id);
        fill(remote, control, import);
        return 0;
    }

    const uint32_t unimported = sweep_unimported(runtime, &lingering);
    if (unimported == 0)
        return refuse(ENOSPC, "this runtime has its %u remotes; raise max_regions",
                      runtime->config.max_regions);
    return refuse(
        EAGAIN,
        "this runtime has its %u remotes, of which %u are unimported and wait for their operations or "
        "their poller, %u of those for a flush; or raise max_regions",
        runtime->config.max_regions, unimported, lingering);
}

/* It owns the import's extents and mapping. */
static int add_remote(struct peal_runtime *runtime, struct peal_channel handle, const struct import *import,
                      struct peal_remote *added)
{
    const int64_t start_ns = clock_now_ns();
    const int64_t deadline_ns = deadline_from(start_ns, runtime->config.connect_timeout_ns);
    int result;

    for (int64_t now_ns = start_ns;; now_ns = clock_now_ns()) {
        runtime_lock(runtime);
        result = try_add_remote(runtime, handle, import, added);
        runtime_unlock(runtime);
        if (result != -EAGAIN || now_ns >= deadline_ns)
            break;
        runtime_pause(runtime, now_ns - start_ns);
    }
    if (result == 0)
        return 0;
    peer_mapping_free(import->mapping);
    free_rail_extents(import->extents);
    if (import->extent_count > 1)
        free(import->extents);
    return result == -EAGAIN ? -ENOSPC : result;
}

/* Gives each extent its keys in all the peer's rails. */
static int import_rails(struct pending_remote *pending, const struct descriptor *descriptor)
{
    struct import *import = &pending->import;
    const uint32_t count = import->extent_count;
    const uint32_t all = domains_of_rails(pending->rails);
    const uint32_t without_atomics = descriptor->without_atomics & all;

    if (all & ~descriptor->domains)
        return refuse(EXDEV, "the region is not registered in all the peer's rails, domains 1 to %u",
                      pending->rails);

    struct remote_extent *on_rails = calloc((size_t)pending->rails * count, sizeof *on_rails);
    if (!on_rails)
        return refuse(ENOMEM, "no memory for a remote's extents");
    for (uint32_t i = 0; i < count; i++) {
        for (uint32_t domain = 1; domain <= pending->rails; domain++)
            on_rails[(domain - 1) * count + i] = (struct remote_extent){
                import->extents[i].address, descriptor->extents[i].keys[domain], import->extents[i].length,
                .is_last = i + 1 == count, .takes_no_atomics = without_atomics & 1U << domain};
        import->extents[i].on_first_rail = &on_rails[i];
        import->extents[i].rail_stride = (uint8_t)count;
    }
    import->is_without_atomics = pending->lanes_take_atomics ? without_atomics == all : without_atomics != 0;
    return 0;
}

static int import_described(struct pending_remote *pending, struct descriptor *descriptor)
{
    struct import *import = &pending->import;

    if (!pending->is_peal || !runtime_id_equal(&descriptor->runtime, &import->peer))
        return refuse(EINVAL, "the descriptor is from another runtime than this channel's peer");
    if (!(descriptor->domains & 1U << import->peer_domain))
        return refuse(EXDEV,
                      "the region is not registered in the domain of the peer's channel, %u (0 is shm)",
                      import->peer_domain);
    if (pending->domain->provider->is_verbs && !pending->rails)
        descriptor_join_extents(descriptor, import->peer_domain);
    import->extent_count = descriptor->extent_count;
    import->flags = descriptor->flags;
    import->is_without_atomics = descriptor->without_atomics & 1U << import->peer_domain;
    import->address = descriptor->extents->address;
    if (import->extent_count > 1 &&
        !(import->extents = calloc(import->extent_count, sizeof *import->extents)))
        return refuse(ENOMEM, "no memory for a remote's extents");
    for (uint32_t i = 0; i < import->extent_count; i++)
        import->extents[i].length = descriptor->extents[i].length;

    int result = pending->domain->provider->import(pending->domain, descriptor, import);
    if (result == 0 && pending->rails)
        result = import_rails(pending, descriptor);
    if (result < 0)
        peer_mapping_free(import->mapping);
    if (result < 0 && import->extent_count > 1)
        free(import->extents);
    return result;
}

int peal_import(struct peal_runtime *runtime, struct peal_channel handle, const void *bytes, size_t length,
                struct peal_remote *remote)
{
    PUT_OFF_CANCELLATION();
    KEEP_DOMAINS(runtime);
    struct pending_remote pending;
    int result = look_up(runtime, handle, remote, &pending);

    if (result < 0)
        return result;

    /* It is too large for a fibre's stack. */
    struct descriptor *descriptor = malloc(sizeof *descriptor);
    if (!descriptor)
        return refuse(ENOMEM, "no memory to read a descriptor");
    if ((result = descriptor_decode(descriptor, bytes, length)) == 0)
        result = import_described(&pending, descriptor);
    free(descriptor);
    return result != 0 ? result : add_remote(runtime, handle, &pending.import, remote);
}

int peal_import_verbs(struct peal_runtime *runtime, struct peal_channel handle, uint64_t address,
                      uint64_t length, uint32_t rkey, struct peal_remote *remote)
{
    PUT_OFF_CANCELLATION();
    KEEP_DOMAINS(runtime);
    struct pending_remote pending;
    const int result = look_up(runtime, handle, remote, &pending);

    if (result < 0)
        return result;
    if (!pending.domain->provider->is_verbs)
        return refuse(EINVAL, "this channel is on %s, where an rkey means nothing; use peal_import()",
                      domain_name(pending.domain));
    if (pending.rails)
        return refuse_right(WITHHELD_BY_RAILS, 0);
    if (length > UINT64_MAX - address)
        return refuse(EINVAL, "the peer's region runs past the end of the address space");
    pending.only = (struct remote_extent){address, rkey, .length = length};
    pending.import.flags = REMOTE_RIGHTS;
    pending.import.address = address;
    return add_remote(runtime, handle, &pending.import, remote);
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
    PUT_OFF_CANCELLATION();
    struct remote *remote = NULL;
    const int result = lock_remote(runtime, handle, &remote);

    if (result < 0)
        return result;
    store_relaxed(&remote->slot.open, 0);
    hand_to_poller(remote);
    if (remote->lingers) {
        if (!runtime->remote_lingers.message.run)
            runtime->remote_lingers.message.run = start_looking;
        mailbox_flags_send(&runtime->loop.mailbox, &runtime->remote_lingers, 1);
    }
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

/* Under the lock. */
static int check_pointer(const struct remote *remote, uint32_t rights)
{
    const struct connection *connection = &remote->home->connection;

    if (!connection->provider->maps_regions)
        return refuse(EOPNOTSUPP, "only shm can map a peer's memory, and this remote's channel is on %s",
                      domain_name(connection->source->domain));
    if (!remote->mapping)
        return refuse(EINVAL, "only a PEAL_SHARED region can be mapped, and this is another kind or a grant");
    if (rights & ~load_relaxed(&remote->rights))
        return refuse(EACCES, "the remote lacks a right that was asked for");
    if (!remote->mapping->bytes)
        return refuse(EPERM, "the peer's file cannot be sealed, so either end could shrink it and crash the "
                             "other; to be mapped, it must be a memfd made with MFD_ALLOW_SEALING");
    if (rights & PEAL_REMOTE_WRITE && !remote->mapping->is_writable)
        return refuse(EPERM,
                      "the peer's file is in huge pages, where a writer could punch holes and crash the "
                      "peer; map it only for reading, and write with peal_write()");
    return 0;
}

int peal_map(struct peal_runtime *runtime, struct peal_remote handle, uint32_t rights, void **address,
             size_t *length)
{
    struct remote *remote = NULL;

    if (!address || !length)
        return refuse(EINVAL, "the place for the address or for the length is NULL");
    if (!rights || rights & ~(uint32_t)(PEAL_REMOTE_READ | PEAL_REMOTE_WRITE))
        return refuse(EINVAL, "rights are %#x, and must be PEAL_REMOTE_READ, _WRITE or both", rights);

    int result = lock_remote(runtime, handle, &remote);
    if (result < 0)
        return result;
    if ((result = check_pointer(remote, rights)) == 0) {
        if (remote->mapping->pointers++ == 0)
            list_append(&runtime->pointed_mappings, &remote->mapping->node);
        *address = remote->mapping->bytes;
        *length = load_relaxed(&remote->length);
    }
    runtime_unlock(runtime);
    return result;
}

/* Under the lock. */
static struct peer_mapping *mapping_at(struct peal_runtime *runtime, const void *address)
{
    list_for_each_of (struct peer_mapping, mapping, &runtime->pointed_mappings, node)
        if (mapping->bytes == address)
            return mapping;
    return NULL;
}

int peal_unmap(struct peal_runtime *runtime, void *address)
{
    const int result = runtime_check_may_wait(runtime);
    bool is_unused = false;

    if (result < 0)
        return result;
    runtime_lock(runtime);
    struct peer_mapping *mapping = mapping_at(runtime, address);
    if (mapping && --mapping->pointers == 0) {
        list_remove(&mapping->node);
        is_unused = !mapping->has_remote;
    }
    runtime_unlock(runtime);
    if (!mapping)
        return refuse(EINVAL, "%p is not a pointer that peal_map() gave, or is unmapped already", address);
    if (is_unused)
        peer_mapping_free(mapping);
    return 0;
}

void remotes_unmap_all(struct peal_runtime *runtime)
{
    list_for_each_of (struct peer_mapping, mapping, &runtime->pointed_mappings, node)
        peer_mapping_free(mapping);
}
