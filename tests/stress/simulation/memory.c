/* Makes and ends arenas and windows, on a worker or the director. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/stress/simulation/model.h"

enum {

    HEALING_ARENA_BYTES = 1 << 20, /* enough for every receive that a backlog can need */
    ARENAS_MAX = 6,
    RIGHTS = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC,
};

static void *zeroed(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    REQUIRE(memory != MAP_FAILED, "simulator: out of memory");
    return memory;
}

static struct memory *add(struct memory memory)
{
    REQUIRE(world.memory_count < MEMORIES_MAX, "simulator: too many regions");
    world.memories[world.memory_count] = memory;
    return &world.memories[world.memory_count++];
}

/* Peers copy to a file that takes seals, and are served any other. */
static void share_file(struct memory *window)
{
    const int fd = memfd_create("window", one_in(2) ? MFD_ALLOW_SEALING : 0);
    const size_t page = (size_t)getpagesize();
    uint8_t *guarded = zeroed(window->size + 2 * page);

    REQUIRE(fd >= 0 && ftruncate(fd, window->size) == 0, "simulator: cannot make a file");
    window->bytes = mmap(guarded + page, window->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0);
    REQUIRE(window->bytes != MAP_FAILED, "simulator: cannot map a file");
    MUST(peal_region_open(window->node->runtime,
                          PEAL_REGION_OPTIONS(.flags = RIGHTS | PEAL_SHARED | PEAL_WINDOWS, .file_fd = fd),
                          &window->region));
    window->is_shared = !(fcntl(fd, F_GET_SEALS) & F_SEAL_SEAL);
    close(fd);
    census->file_regions++;
}

/* Operations that cross from one extent to the next are split, or on mlx5 take an indirect key. */
static int register_in_extents(struct memory *window, uint8_t *bytes, uint32_t length)
{
    const uint32_t first = GUARD_BYTES + COUNTER_BYTES * between(1, 64);
    const struct peal_extent extents[] = {{.address = bytes, .length = first},
                                          {.address = bytes + first, .length = length - first}};

    census->joined_extents++;
    return peal_region_open(window->node->runtime, PEAL_REGION_OPTIONS(.extents = extents, .extent_count = 2),
                            &window->region);
}

struct memory *window_open(struct end *end, void *descriptor, int *length)
{
    struct peal_runtime *runtime = end->node->runtime;
    struct memory window = {end->node, end,
                            .size = world.long_odds  ? power_of_two_from(2 * world.longest)
                                    : world.is_dense ? 1 << 21
                                                     : 1 << 15,
                            .used = STREAMS * COUNTER_BYTES};
    const uint32_t kind = below(3);

    if (kind == 0 && one_in(2)) {
        share_file(&window);
    } else if (kind == 0) {
        void *address;
        MUST(peal_alloc(runtime, window.size, RIGHTS | PEAL_SHARED | PEAL_WINDOWS, &address, &window.region));
        /* A second mapping of the same pages, which outlasts the region. */
        window.bytes = mremap(address, 0, window.size, MREMAP_MAYMOVE);
        REQUIRE(window.bytes != MAP_FAILED, "simulator: cannot map a shared region again");
        window.is_shared = true;
    } else {
        uint8_t *whole = zeroed(window.size + 2 * GUARD_BYTES);
        window.bytes = whole + GUARD_BYTES;
        MUST(kind == 1
                 ? peal_register(runtime, window.bytes, window.size, RIGHTS | PEAL_WINDOWS, &window.region)
             : one_in(2) ? register_in_extents(&window, whole, window.size + 2 * GUARD_BYTES)
                         : peal_register(runtime, whole, window.size + 2 * GUARD_BYTES, 0, &window.region));
    }
    MUST(*length = kind == 2 ? peal_grant(runtime, peal_slice_of(window.region, GUARD_BYTES, window.size),
                                          RIGHTS, descriptor, PEAL_DESCRIPTOR_MAX, &window.grant)
                             : peal_export(runtime, window.region, descriptor, PEAL_DESCRIPTOR_MAX));
    if (kind != 2 && !has_rails) {
        MUST(peal_export_token(runtime, end->channel, peal_slice_of(window.region, 0, window.size),
                               &window.token));
    }
    if (kind != 2 && !world.has_cuts && !is_dc)
        MUST(peal_window_alloc(runtime, end->channel, &end->lens, 1));
    TRACE("end %u has a window that is %s", end->id,
          kind == 0   ? "shared"
          : kind == 1 ? "a region"
                      : "a grant");
    return add(window);
}

void arena_renew(struct node *node)
{
    struct memory arena = {node, .size = world.phase == PHASE_CHAOS ? power_of_two_from(2 * world.longest)
                                                                    : HEALING_ARENA_BYTES};
    uint32_t count = 0;

    for (EACH_MEMORY(memory))
        count += memory->node == node && !memory->owner && !memory->freed;
    if (count >= ARENAS_MAX && world.phase == PHASE_CHAOS)
        return;
    arena.bytes = zeroed(arena.size);
    MUST(peal_register(node->runtime, arena.bytes, arena.size, 0, &arena.region));
    node->arena = add(arena);
}

static void note_beginning(struct memory *memory)
{
    advance(&memory->stage, STAGE_ENDING);
    note_races(memory->node, memory, NULL, false);
    if (memory->owner && (memory->owner->stage != STAGE_ENDED || memory->owner->peer->stage != STAGE_ENDED))
        memory->owner->excuses |= EXCUSE_REVOKED;
}

/* From here on nothing may touch it, except through a mapping that a peer has of its own. */
static void note_end(struct memory *memory)
{
    const uint32_t length = memory->owner ? memory->size : memory->used;

    memory->stage = STAGE_ENDED;
    if (!memory->is_shared)
        memory->last_seen = memcpy(zeroed(memory->size), memory->bytes, length);
    if (!memory->owner)
        memset(memory->bytes, POISON, length);
}

/* A window that is a grant takes two calls that succeed. */
void memory_end(struct memory *memory, int64_t timeout_ns)
{
    struct peal_runtime *runtime = memory->node->runtime;
    const bool revokes = memory->grant.id && memory->stage != STAGE_ENDED;

    if (memory->in_call || memory->freed)
        return;
    if (memory->stage == STAGE_LIVE) {
        TRACE("region %td begins to end", memory - world.memories);
        note_beginning(memory);
    }
    memory->in_call = true;
    const int result = revokes ? peal_revoke(runtime, memory->grant, timeout_ns)
                               : peal_deregister(runtime, memory->region, timeout_ns);
    memory->in_call = false;
    REQUIRE(result == 0 || result == -ETIME, "grants: ending a region gave %d: %s", result, peal_error());
    advance(&memory->stage, STAGE_REFUSING);
    if (result < 0)
        return;

    TRACE("region %td has ended", memory - world.memories);
    if (memory->stage != STAGE_ENDED)
        note_end(memory);
    memory->freed = !revokes;
    ++*(revokes ? &census->revocations : &census->deregistrations);
    REQUIRE((revokes ? peal_revoke(runtime, memory->grant, 0)
                     : peal_deregister(runtime, memory->region, 0)) == -ESTALE,
            "stale handles: a region ended twice");
}
