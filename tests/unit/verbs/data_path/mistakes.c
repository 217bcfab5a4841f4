/*
 * An application's mistakes, each of which an orderly NIC forgives. A disorderly one must expose each under
 * some seed, and must never spoil the same steps done right.
 */
#include <string.h>

#include "tests/unit/support/lab.h"

enum {
    SEEDS = 32,
    BYTES = 8,
};

struct scene {
    struct end *end;
    struct memory local, far; /* they start as "local.." and "far...." */
    struct peal_remote remote;
};

/* Says whether the right bytes ended up in the right place. */
typedef bool steps(const struct scene *scene, bool is_careful);

static void finish(struct end *end, int64_t ticket)
{
    AWAIT(peal_wait(end->queue, ticket, NULL, 0) == 0, nic->step(UINT32_MAX));
}

static bool overwrite_what_is_being_read(const struct scene *scene, bool is_careful)
{
    struct peal_queue *queue = scene->end->queue;

    OK(peal_read(queue, scene->remote, 0, whole(scene->local), 0, PEAL_QUIET));
    finish(scene->end,
           OK(peal_write_copy(queue, scene->remote, 0, "later..", BYTES, 0, is_careful ? PEAL_FENCE : 0)));
    return memcmp(scene->local.bytes, "far....", BYTES) == 0;
}

static bool write_what_is_being_fetched(const struct scene *scene, bool is_careful)
{
    struct peal_queue *queue = scene->end->queue;

    OK(peal_read(queue, scene->remote, 0, whole(scene->local), 0, PEAL_QUIET));
    finish(scene->end,
           OK(peal_write(queue, scene->remote, BYTES, whole(scene->local), 0, is_careful ? PEAL_FENCE : 0)));
    return memcmp(scene->far.bytes + BYTES, "far....", BYTES) == 0;
}

/* The careless way gives the NIC a turn, and takes that for a completion. */
static bool reuse_a_source(const struct scene *scene, bool is_careful)
{
    const int64_t ticket = OK(peal_write(scene->end->queue, scene->remote, 0, whole(scene->local), 0, 0));

    peal_flush(scene->end->queue);
    if (is_careful)
        finish(scene->end, ticket);
    else
        nic->step(UINT32_MAX);
    memcpy(scene->local.bytes, "reused.", BYTES);
    if (!is_careful)
        finish(scene->end, ticket);
    return memcmp(scene->far.bytes, "local..", BYTES) == 0;
}

static bool goes_right(const struct scene *scene, steps *run, bool is_careful, uint32_t seed)
{
    CONFIGURE(disorder, seed);
    memcpy(scene->local.bytes, "local..", BYTES);
    memcpy(scene->far.bytes, "far....\0.......", 2 * BYTES);
    return run(scene, is_careful);
}

static void check_is_exposed(struct pair *pair, steps *run)
{
    uint32_t exposures = 0;

    pair_open(pair, DIRECT, NULL);
    struct scene scene = {&pair->a, end_alloc(&pair->a, BYTES, 0),
                          .far = end_alloc(&pair->b, 2 * BYTES, REMOTE_ALL)};
    scene.remote = end_import(&pair->a, scene.far);
    end_settle(&pair->a);
    nic->pause();
    CHECK(goes_right(&scene, run, false, 0));
    for (uint32_t seed = 1; seed <= SEEDS; seed++) {
        CHECK(goes_right(&scene, run, true, seed));
        exposures += !goes_right(&scene, run, false, seed);
    }
    CHECK(exposures > 0);
}

NIC_TEST(mistakes, an_unfenced_write_to_bytes_that_are_being_read_is_exposed)
{
    check_is_exposed(pair, overwrite_what_is_being_read);
}

NIC_TEST(mistakes, an_unfenced_write_from_bytes_that_a_read_is_filling_is_exposed)
{
    check_is_exposed(pair, write_what_is_being_fetched);
}

NIC_TEST(mistakes, a_buffer_that_is_reused_before_its_completion_is_exposed)
{
    check_is_exposed(pair, reuse_a_source);
}
