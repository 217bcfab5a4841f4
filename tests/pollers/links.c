/* A shm link under strain: a peer that writes garbage into it, and more closes than its ring holds. */
#include "tests/verbs/lab.h"
#include "verbs/shm/format.h"

#include <stdlib.h>
#include <string.h>

enum {
    GUARD_BYTES = 4096,
    CROWD = 2 * SHM_RECORDS + 100,
};

static void forge(struct end *from, struct shm_record record)
{
    record.address = inside_peer_address(from->queue, from->channel);
    inside_forge_record(from->queue, from->channel, (const uint8_t *)&record + sizeof record.mark);
}

static void open_on_shm(struct pair *pair)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.a.flags = PEAL_SAME_HOST, .b.flags = PEAL_SAME_HOST));
    CHECK_DELIVERS(&pair->a);
}

Test(links, nothing_behind_a_broken_record_is_delivered)
{
    struct pair pair;

    open_on_shm(&pair);
    forge(&pair.a, (struct shm_record){.type = 99});
    forge(&pair.a, (struct shm_record){.type = RECORD_SEND, .length = 8});
    EXPECT(&pair.b, PEAL_CLOSED, -EPROTO);
    EXPECT(&pair.a, PEAL_CLOSED, -ECONNRESET);
    pair_close(&pair);
}

Test(links, a_pollers_broken_link_to_itself_is_replaced)
{
    const struct peal_channel_options *on_shm = PEAL_CHANNEL_OPTIONS(.flags = PEAL_SAME_HOST);
    struct pair pair;
    struct end near;
    struct end far;

    open_on_shm(&pair);
    near = far = pair.a;
    for (int round = 0; round < 2; round++) {
        const struct memory inbox = end_alloc(&far, 8, 0);
        OK(peal_prepare(near.runtime, on_shm, &near.channel));
        OK(peal_prepare(far.runtime, on_shm, &far.channel));
        end_handshake(&near, &far);
        const int64_t receive = OK(peal_receive(far.queue, far.channel, whole(inbox), 0, 0));
        DONE(&near, peal_send_copy(near.queue, near.channel, "hi", 2, 0, 0));
        CHECK_EQ(DONE(&far, receive).length, 2);
        forge(&near, (struct shm_record){.type = 99});
        CHECK_EQ(AWAIT_CLOSED(&near), -EPROTO);
        CHECK_EQ(AWAIT_CLOSED(&far), -EPROTO);
    }
    pair_close(&pair);
}

/* Mostly records that are nearly right, since pure noise would never get past the first check. */
static struct shm_record plausible_record(unsigned *seed, uint64_t key)
{
    static const uint64_t edges[] = {
        0, 1, 8, 16, 17, 32, 41, 128, GUARD_BYTES - 8, GUARD_BYTES, SHM_CHUNK_BYTES, UINT64_MAX - 7};
    struct shm_record record;

    pattern_fill(&record, sizeof record, (uint64_t)rand_r(seed));
    record.type = (uint8_t)(RECORD_SEND + rand_r(seed) % RECORD_HELLO);
    record.flags &= RECORD_MORE | RECORD_IMMEDIATE | RECORD_WANTS_ACK;
    record.length = (uint32_t)edges[rand_r(seed) % (COUNT_OF(edges) - 1)];
    record.count = COUNTER_ORIGIN + (uint32_t)rand_r(seed) % 3;
    record.key = rand_r(seed) % 8 ? key : record.key;
    record.offset = edges[rand_r(seed) % COUNT_OF(edges)];
    record.size = edges[rand_r(seed) % COUNT_OF(edges)];
    return record;
}

Test(links, a_peer_that_writes_garbage_touches_nothing_outside_its_rights)
{
    struct pair pair;
    unsigned seed = 1;
    int ended = 0;
    uint8_t *memory = aligned_alloc(GUARD_BYTES, 3 * GUARD_BYTES);
    struct peal_region open;

    open_on_shm(&pair);
    pattern_fill(memory, 3 * GUARD_BYTES, 1);
    OK(peal_register(pair.b.runtime, memory + GUARD_BYTES, GUARD_BYTES, REMOTE_ALL | PEAL_CPU_ATOMICS,
                     &open));
    const uint64_t key = inside_shm_key(pair.b.queue, open);

    for (int round = 0; round < 300; round++) {
        struct end a;
        struct end b;
        pair_add_channel(&pair,
                         PAIR_OPTIONS(.a.flags = PEAL_SAME_HOST, .b.flags = PEAL_SAME_HOST,
                                      .b.receive_size = 16, .b.receive_depth = 2),
                         &a, &b);
        for (int i = 0; i < 4; i++)
            forge(&a, plausible_record(&seed, key));
        end_step(&b);
        end_step(&b);
        ended += inside_has_stopped(b.queue, b.channel);

        struct peal_completion completion;
        while (OK(peal_reap(b.queue, &completion, 1, 0)) == 1)
            if (completion.kind == PEAL_MESSAGE) {
                CHECK(completion.flags & PEAL_WRITTEN || completion.length <= 16);
                OK(peal_release(b.queue, &completion));
            }
    }
    CHECK(ended > 100);

    uint8_t *expected = malloc(3 * GUARD_BYTES);
    pattern_fill(expected, 3 * GUARD_BYTES, 1);
    CHECK(memcmp(memory, expected, GUARD_BYTES) == 0);
    CHECK(memcmp(memory + GUARD_BYTES, expected + GUARD_BYTES, GUARD_BYTES) != 0);
    CHECK(memcmp(memory + 2 * GUARD_BYTES, expected + 2 * GUARD_BYTES, GUARD_BYTES) == 0);
    OK(peal_deregister(pair.b.runtime, open, PATIENCE_NS));
    pair_close(&pair);
    free(expected);
    free(memory);
}

Test(links, more_closes_than_the_ring_holds_all_arrive_and_spare_the_other_channels)
{
    static struct peal_channel crowd[CROWD];
    struct pair pair;

    open_on_shm(&pair);
    for (int i = 0; i < CROWD; i++) {
        const struct peal_channel_options small = {
            .flags = PEAL_SAME_HOST, .send_depth = 1, .receive_depth = 1, .receive_size = 8};
        struct end a;
        struct end b;
        pair_add_channel(&pair, PAIR_OPTIONS(.a = small, .b = small), &a, &b);
        end_step(&a);
        crowd[i] = a.channel;
    }
    for (int i = 0; i < CROWD; i++)
        OK(peal_disconnect(pair.a.runtime, crowd[i], 0));
    peal_flush(pair.a.queue);
    for (int i = 0; i < CROWD; i++)
        EXPECT(&pair.b, PEAL_CLOSED, -ESHUTDOWN);
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}
