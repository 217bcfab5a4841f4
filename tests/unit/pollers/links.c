/* A shm link under strain: a peer that writes garbage into it, and more closes than its ring holds. */
#include "tests/unit/support/lab.h"
#include "verbs/shm/format.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    GUARD_BYTES = 4096,
    SLICE_BYTES = 512,
    MAPPINGS = 4, /* a link has an area each way, and both ends map both */
    LINES = SHM_RING_BYTES / RING_LINE_BYTES,
    FLOOD = SHM_RING_BYTES / PEAL_COPY_MAX, /* more copies than a ring holds */
    CROWD = 2200, /* each close takes a line: twice as many as a stalled transfer leaves */
};

static void forge(struct end *from, struct shm_record record)
{
    record.address = inside_peer_address(from->queue, from->channel);
    inside_forge_record(from->queue, from->channel, &record);
}

static void open_on_shm(struct pair *pair)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.a.flags = PEAL_SAME_HOST, .b.flags = PEAL_SAME_HOST));
    CHECK_DELIVERS(&pair->a);
}

/* Each lap fills the ring before the receiver reads any of it. */
Test(links, long_payloads_arrive_whole_as_the_rings_position_wraps)
{
    enum {
        BYTES = 3000,
        PER_LAP = SHM_RING_BYTES / BYTES + 20,
    };
    struct pair pair;
    struct end *a = &pair.a, *b = &pair.b;

    pair_open(&pair, DIRECT,
              PAIR_OPTIONS(.a = {.flags = PEAL_SAME_HOST, .send_depth = PER_LAP},
                           .b = {.flags = PEAL_SAME_HOST, .receive_depth = PER_LAP}));
    CHECK_DELIVERS(a);
    const struct memory source = end_alloc(a, PER_LAP * BYTES, 0);
    for (uint64_t lap = 0; lap < 3 + -RING_ORIGIN / SHM_RING_BYTES; lap++) {
        for (uint64_t i = 0; i < PER_LAP; i++) {
            pattern_fill(source.bytes + i * BYTES, BYTES, lap * PER_LAP + i);
            OK(peal_send(a->queue, a->channel, slice(source, i * BYTES, BYTES), 0, PEAL_QUIET));
        }
        while (inside_step(a->queue))
            continue;
        for (uint64_t i = 0; i < PER_LAP; i++) {
            const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
            CHECK_PATTERN(message.data, BYTES, lap * PER_LAP + i);
            OK(peal_release(b->queue, &message));
        }
        end_settle(a);
    }
    pair_close(&pair);
}

Test(links, a_write_cut_off_between_two_chunks_may_arrive_and_the_next_was_never_sent)
{
    struct pair pair;
    struct end *b = &pair.b;

    open_on_shm(&pair);
    const struct memory source = end_alloc(&pair.a, 2 * SHM_RING_BYTES, 0);
    const struct memory target = end_alloc(b, source.length, PEAL_REMOTE_WRITE);
    const struct peal_remote remote = end_import(&pair.a, target);
    struct end writer = pair.a;

    /* From here on the target's poller runs only when told, so the write cannot finish. */
    writer.peer = NULL;
    memset(source.bytes, 1, source.length);
    OK(peal_write(writer.queue, remote, 0, whole(source), 0, 0));
    OK(peal_write(writer.queue, remote, 0, whole(source), 0, 0));
    peal_flush(writer.queue);
    AWAIT(target.bytes[0] == 1, inside_step(b->queue));
    OK(peal_disconnect(writer.runtime, writer.channel, 0));
    CHECK_EQ(EXPECT(&writer, PEAL_WRITE, -ECANCELED).flags, PEAL_MAY_ARRIVE);
    CHECK_EQ(EXPECT(&writer, PEAL_WRITE, -ECANCELED).flags, PEAL_NEVER_SENT);
    pair_close(&pair);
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

Test(links, a_message_beyond_its_buffer_or_its_credits_ends_only_its_channel)
{
    enum {
        CREDITS = 4,
        BUFFER_BYTES = 16,
    };
    struct pair pair;

    open_on_shm(&pair);
    for (int i = 0; i < 4; i++) {
        const uint8_t type = i % 2 ? RECORD_SEND : RECORD_MESSAGE;
        const bool too_long = i / 2;
        struct end a, b;

        pair_add_channel(&pair,
                         PAIR_OPTIONS(.a.flags = PEAL_SAME_HOST, .b.flags = PEAL_SAME_HOST,
                                      .b.receive_depth = CREDITS, .b.receive_size = BUFFER_BYTES),
                         &a, &b);
        end_settle(&a);
        for (int sent = 0; sent < (too_long ? 1 : CREDITS + 1); sent++)
            forge(&a, (struct shm_record){.type = type, .length = BUFFER_BYTES + too_long});
        for (int credits = too_long ? 0 : CREDITS; credits > 0; credits--)
            CHECK_EQ(EXPECT(&b, PEAL_MESSAGE, 0).length, BUFFER_BYTES);
        EXPECT(&b, PEAL_CLOSED, too_long ? -EMSGSIZE : -EPROTO);
        EXPECT(&a, PEAL_CLOSED, -ECONNRESET);
    }
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

Test(links, a_record_longer_than_a_chunk_breaks_the_link)
{
    for (int type = RECORD_MESSAGE; type <= RECORD_MOVE; type++) {
        struct pair pair;

        open_on_shm(&pair);
        forge(&pair.a, (struct shm_record){.type = (uint8_t)type, .length = SHM_CHUNK_BYTES + 1});
        EXPECT(&pair.b, PEAL_CLOSED, -EPROTO);
        EXPECT(&pair.a, PEAL_CLOSED, -ECONNRESET);
        pair_close(&pair);
    }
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
    record.type = (uint8_t)(RECORD_MESSAGE + rand_r(seed) % RECORD_MOVE);
    record.flags &= RECORD_NUMBERED | RECORD_MORE | RECORD_IMMEDIATE | RECORD_WANTS_ACK;
    record.length = (uint16_t)edges[rand_r(seed) % (COUNT_OF(edges) - 1)];
    record.count = COUNTER_ORIGIN + (uint32_t)rand_r(seed) % 3;
    record.details.key = rand_r(seed) % 8 ? key : record.details.key;
    record.details.offset = edges[rand_r(seed) % COUNT_OF(edges)];
    record.details.size = edges[rand_r(seed) % COUNT_OF(edges)];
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

/* A victim with every kind of operation unanswered, and a second channel that is on another link. */
struct siege {
    struct pair pair; /* b is the victim */
    struct end near, far;
    struct shm_area *areas[MAPPINGS];
    struct memory local; /* only its odd slices are given to operations that write */
    struct peal_remote remote;
    uint32_t submitted;
};

/* As a peer would, with no help from the library. The only memfds so far are the link's. */
static void find_areas(struct siege *siege)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512];
    size_t count = 0;

    CHECK(maps);
    while (fgets(line, sizeof line, maps)) {
        if (strstr(line, "/memfd:peal")) {
            CHECK(count < MAPPINGS);
            siege->areas[count++] = (struct shm_area *)strtoul(line, NULL, 16);
        }
    }
    fclose(maps);
    CHECK_EQ(count, MAPPINGS);
}

static struct ring_mark *mark_of(struct shm_area *area, uint32_t line)
{
    return ring_mark_at(shm_area_ring(area), SHM_RING_BYTES - 1, line * RING_LINE_BYTES);
}

static void submit_each_kind(struct siege *siege)
{
    const struct end *b = &siege->pair.b;

    OK(peal_read(b->queue, siege->remote, 0, slice(siege->local, SLICE_BYTES, SLICE_BYTES),
                 siege->submitted++, 0));
    OK(peal_fetch_add(b->queue, siege->remote, 0, 1, siege->submitted++, 0));
    OK(peal_write(b->queue, siege->remote, 0, slice(siege->local, 0, SLICE_BYTES), siege->submitted++, 0));
    OK(peal_send_copy(b->queue, b->channel, "short", 5, siege->submitted++, 0));
    OK(peal_read(b->queue, siege->remote, 0, slice(siege->local, 3 * SLICE_BYTES, 8), siege->submitted++, 0));
    peal_flush(b->queue);
}

static void begin_siege(struct siege *siege)
{
    const struct peal_channel_options small = {
        .send_depth = 2 * FLOOD, .receive_depth = 4, .receive_size = 64};
    struct pair *pair = &siege->pair;

    /* An adaptive peer's sleep flag is read too. */
    unsetenv("PEAL_TEST_PROVIDER");
    pair_open(pair, DIRECT_ADAPTIVE,
              PAIR_OPTIONS(.config.queue_depth = 2 * FLOOD, .queue.channel_cap = 2 * FLOOD, .a = small,
                           .b = small));
    CHECK_DELIVERS(&pair->a);
    CHECK_DELIVERS(&pair->b);
    find_areas(siege);
    siege->local = end_alloc(&pair->b, 5 * SLICE_BYTES, 0);
    siege->remote = end_import(&pair->b, end_alloc(&pair->a, SLICE_BYTES, REMOTE_ALL | PEAL_CPU_ATOMICS));
    siege->submitted = 0;

    siege->near = siege->far = pair->b;
    siege->near.peer = &siege->far;
    siege->far.peer = &siege->near;
    OK(peal_prepare(pair->b.runtime, NULL, &siege->near.channel));
    OK(peal_prepare(pair->b.runtime, NULL, &siege->far.channel));
    end_handshake(&siege->near, &siege->far);
    submit_each_kind(siege);
}

/* Gives the status with which the channel closed. The peer is not stepped again, so it helps with nothing. */
static int outlast_siege(struct siege *siege)
{
    struct end victim = siege->pair.b;
    uint32_t completed = 0;
    int status = 1;

    victim.peer = NULL;
    for (int i = 0; i < 16; i++)
        end_step(&victim);
    (void)peal_disconnect(victim.runtime, victim.channel, 0);
    while (status > 0 || completed < siege->submitted) {
        const struct peal_completion completion = NEXT(&victim);
        if (completion.kind == PEAL_CLOSED) {
            status = completion.status;
        } else if (completion.kind == PEAL_MESSAGE) {
            CHECK(completion.flags & PEAL_WRITTEN || completion.length <= 64);
            OK(peal_release(victim.queue, &completion));
        } else {
            CHECK_EQ(completion.tag, completed++);
        }
    }
    CHECK_FILLED(siege->local.bytes, SLICE_BYTES, 0);
    CHECK_FILLED(siege->local.bytes + 2 * SLICE_BYTES, SLICE_BYTES, 0);
    CHECK_FILLED(siege->local.bytes + 3 * SLICE_BYTES + 8, 2 * SLICE_BYTES - 8, 0);

    const int64_t receive =
        OK(peal_receive(victim.queue, siege->far.channel, slice(siege->local, 0, 8), 0, 0));
    DONE(&siege->near, peal_send_copy(victim.queue, siege->near.channel, "alive", 5, 0, 0));
    CHECK_EQ(DONE(&siege->far, receive).length, 5);
    CHECK_EQ(OK(peal_reap(victim.queue, &(struct peal_completion){0}, 1, 0)), 0);
    pair_close(&siege->pair);
    return status;
}

/* Near to what it should be, where an off-by-one would hide, or anything at all. */
static uint32_t spoiled(unsigned *seed, uint32_t word)
{
    static const uint32_t steps[] = {
        1,       2, RING_ALIGNMENT, RING_LINE_BYTES, SHM_RING_BYTES - 1, SHM_RING_BYTES, SHM_RING_BYTES + 1,
        1U << 31};
    const uint32_t step = steps[rand_r(seed) % COUNT_OF(steps)];
    const int choice = rand_r(seed) % 3;

    return choice == 0 ? word + step : choice == 1 ? word - step : (uint32_t)rand_r(seed) * 2654435761U;
}

static void spoil(unsigned *seed, _Atomic uint32_t *word)
{
    store_relaxed(word, spoiled(seed, load_relaxed(word)));
}

/* So much that the victim has to ask how much of the ring is free. */
static void flood(struct siege *siege, unsigned *seed)
{
    const struct end *b = &siege->pair.b;
    const struct memory source = end_alloc(&siege->pair.b, 2 * SHM_RING_BYTES, 0);
    const struct peal_remote wide =
        end_import(&siege->pair.b, end_alloc(&siege->pair.a, source.length, PEAL_REMOTE_WRITE));

    for (int i = 0; i < MAPPINGS; i++) {
        spoil(seed, &siege->areas[i]->reader_asleep);
        spoil(seed, &siege->areas[i]->beats);
        spoil(seed, &shm_area_ring(siege->areas[i])->consumed);
    }
    if (rand_r(seed) % 2)
        OK(peal_write(b->queue, wide, 0, whole(source), siege->submitted++, 0));
    for (int i = 0; i < FLOOD; i++)
        OK(peal_write_copy(b->queue, wide, 0, source.bytes, PEAL_COPY_MAX, siege->submitted++, 0));
}

Test(links, false_counts_of_room_sleep_and_life_harm_only_their_own_link)
{
    struct siege siege;

    for (unsigned round = 0, seed = 1; round < 20; round++) {
        begin_siege(&siege);
        flood(&siege, &seed);
        outlast_siege(&siege);
    }
}

/* A mark that cannot be a batch's reads as an empty ring, and so as a peer with nothing to say. */
Test(links, false_marks_harm_only_their_own_link)
{
    struct siege siege;

    for (unsigned round = 0, seed = 1; round < 20; round++) {
        begin_siege(&siege);
        for (int i = 0; i < MAPPINGS; i++)
            for (uint32_t line = 0; line < LINES; line++)
                spoil(&seed, &mark_of(siege.areas[i], line)->batch_end);
        outlast_siege(&siege);
    }
}

static void check_closes_by_itself(struct siege *siege)
{
    AWAIT(end_info(&siege->pair.b).state != PEAL_CHANNEL_CONNECTED, inside_step(siege->pair.b.queue));
    CHECK_EQ(outlast_siege(siege), -EPROTO);
}

Test(links, a_mark_over_records_that_were_never_written_closes_the_channel)
{
    struct siege siege;

    begin_siege(&siege);
    for (int i = 0; i < MAPPINGS; i++)
        for (uint32_t line = 0; line < LINES; line++)
            store_relaxed(&mark_of(siege.areas[i], line)->batch_end, RING_ORIGIN + SHM_RING_BYTES);
    check_closes_by_itself(&siege);
}

Test(links, noise_over_a_whole_link_closes_its_channel)
{
    struct siege siege;

    for (unsigned seed = 1; seed <= 10; seed++) {
        begin_siege(&siege);
        forge(&siege.pair.a, (struct shm_record){0});
        for (int i = 0; i < MAPPINGS; i++) {
            pattern_fill(siege.areas[i], sizeof(struct shm_area) + sizeof(struct ring), seed);
            for (uint32_t line = 0; line < LINES; line++)
                pattern_fill(mark_of(siege.areas[i], line) + 1, RING_LINE_BYTES - sizeof(struct ring_mark),
                             seed * LINES + line);
        }
        check_closes_by_itself(&siege);
    }
}

Test(links, false_answers_complete_each_operation_once_and_fill_only_its_slice)
{
    static const uint16_t lengths[] = {
        0, 7, 8, 9, SLICE_BYTES - 8, SLICE_BYTES, SLICE_BYTES, SLICE_BYTES + 1};
    struct siege siege;
    int broken = 0;

    for (unsigned round = 0, seed = 1; round < 60; round++) {
        begin_siege(&siege);
        for (uint32_t i = 0; i < 6; i++) {
            struct shm_record record = plausible_record(&seed, 0);
            record.type = rand_r(&seed) % 2 ? RECORD_DATA : RECORD_ACK + rand_r(&seed) % 3;
            record.length = lengths[rand_r(&seed) % COUNT_OF(lengths)];
            record.count = COUNTER_ORIGIN + (uint32_t)rand_r(&seed) % (i + 1) + (rand_r(&seed) % 8 == 0);
            record.details.immediate = (uint32_t)rand_r(&seed) % (CLOSE_TOO_LONG + 2);
            forge(&siege.pair.a, record);
        }
        broken += outlast_siege(&siege) == -EPROTO;
    }
    CHECK(broken > 0);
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

    const struct memory source = end_alloc(&pair.a, 2 * SHM_RING_BYTES, 0);
    const struct peal_remote remote =
        end_import(&pair.a, end_alloc(&pair.b, source.length, PEAL_REMOTE_WRITE));
    OK(peal_write(pair.a.queue, remote, 0, whole(source), 0, PEAL_QUIET));
    while (inside_step(pair.a.queue))
        continue;
    for (int i = 0; i < CROWD; i++)
        OK(peal_disconnect(pair.a.runtime, crowd[i], 0));
    AWAIT(inside_goodbyes(pair.a.queue, pair.a.channel) > CROWD / 2, inside_step(pair.a.queue));
    for (int i = 0; i < CROWD; i++)
        EXPECT(&pair.b, PEAL_CLOSED, -ESHUTDOWN);
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}
