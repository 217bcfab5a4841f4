/*
 * Takes each of two rails down and up, at each end, under checked traffic between two Soft-RoCE guests. The
 * listener is dialed at its address on the first rail, so the control socket is lost with that rail too.
 */
#include "tests/support/concurrent.h"
#include "tests/support/end.h"

#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LONG_BYTES = 300 << 10,
    BOTH_RAILS = PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(2),
};

/* It follows a long write, which the target checks before it answers. */
struct notice {
    uint64_t round;
    uint32_t rail; /* for the target to change while the next round runs; or 0 */
    uint32_t is_up;
};

static struct end end;
static struct memory memory;
static struct peal_remote remote;
static uint64_t rounds;

static pid_t start_setting_link(uint32_t rail, bool is_up)
{
    char name[] = {'r', 'a', 'i', 'l', (char)('0' + rail), 0};
    char *words[] = {"ip", "link", "set", name, is_up ? "up" : "down", NULL};
    pid_t child;

    CHECK_EQ(posix_spawnp(&child, words[0], NULL, NULL, words, environ), 0);
    return child;
}

static struct peal_completion next_but_outages(void)
{
    struct peal_completion completion;

    do
        completion = NEXT(&end);
    while (completion.kind == PEAL_INTERRUPTED || completion.kind == PEAL_RESUMED);
    return completion;
}

static void be_target(void)
{
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    const size_t length = OK(peal_export(end.runtime, memory.region, descriptor, sizeof descriptor));
    struct peal_completion message;
    pid_t child = 0;

    OK(peal_listen(end.runtime, "rdma://0.0.0.0:18520", PEAL_CHANNEL_OPTIONS(.queue = end.queue), NULL));
    CHECK_EQ(OK(peal_reap(end.queue, &message, 1, 10 * PATIENCE_NS)), 1);
    CHECK_EQ(message.kind, PEAL_ACCEPTED);
    end.channel = message.channel;
    OK(peal_send_copy(end.queue, end.channel, descriptor, length, 0, PEAL_QUIET));
    while ((message = next_but_outages()).kind == PEAL_MESSAGE) {
        struct notice notice;

        memcpy(&notice, message.data, sizeof notice);
        OK(peal_release(end.queue, &message));
        CHECK_EQ(notice.round, ++rounds);
        CHECK_PATTERN(memory.bytes, LONG_BYTES, rounds);
        if (notice.rail && child)
            CHECK_EQ(child_join(child), 0);
        if (notice.rail)
            child = start_setting_link(notice.rail, notice.is_up);
        OK(peal_send_copy(end.queue, end.channel, &rounds, sizeof rounds, 0, PEAL_QUIET));
    }
    CHECK_EQ(message.status, -ESHUTDOWN);
}

static void play_round(struct notice notice)
{
    const struct peal_slice slice = peal_slice_of(memory.region, 0, LONG_BYTES);

    notice.round = ++rounds;
    pattern_fill(memory.bytes, LONG_BYTES, rounds);
    const int64_t write = OK(peal_write(end.queue, remote, 0, slice, 0, 0));
    OK(peal_send_copy(end.queue, end.channel, &notice, sizeof notice, 0, PEAL_QUIET));
    DONE(&end, write);

    const struct peal_completion answer = next_but_outages();
    CHECK(answer.kind == PEAL_MESSAGE && memcmp(answer.data, &rounds, sizeof rounds) == 0);
    OK(peal_release(end.queue, &answer));
    memset(memory.bytes, 0, LONG_BYTES);
    DONE(&end, peal_read(end.queue, remote, 0, slice, 0, 0));
    CHECK_PATTERN(memory.bytes, LONG_BYTES, rounds);
}

static void change_link(uint32_t rail, bool is_up, bool is_there)
{
    const uint32_t expected = is_up ? BOTH_RAILS : BOTH_RAILS ^ PEAL_DOMAIN_BIT(rail);
    const pid_t child = is_there ? 0 : start_setting_link(rail, is_up);
    const int64_t deadline_ns = test_now_ns() + 3 * PATIENCE_NS;

    play_round((struct notice){.rail = is_there ? rail : 0, .is_up = is_up});
    while (end_info(&end).rails != expected) {
        play_round((struct notice){0});
        /* A rail takes a second to come back, and the emulated processors are dear. */
        test_sleep(is_up ? GLANCE_NS : 0);
        CHECK(test_now_ns() < deadline_ns);
    }
    if (child)
        CHECK_EQ(child_join(child), 0);
    play_round((struct notice){0});
}

static uint64_t packets_sent(uint32_t rail)
{
    char text[128];

    snprintf(text, sizeof text, "/sys/class/infiniband/rxe%u/ports/1/hw_counters/sent_pkts", rail);
    FILE *file = fopen(text, "re");
    CHECK(file != NULL && fgets(text, sizeof text, file) != NULL);
    fclose(file);
    return strtoull(text, NULL, 10);
}

static void be_initiator(void)
{
    const struct peal_channel_options *options = PEAL_CHANNEL_OPTIONS(.queue = end.queue);

    AWAIT(peal_connect(end.runtime, "rdma://198.51.100.2:18520", options, &end.channel) == 0,
          test_sleep(GLANCE_NS));

    const struct peal_completion offer = next_but_outages();
    OK(peal_import(end.runtime, end.channel, offer.data, offer.length, &remote));
    OK(peal_release(end.queue, &offer));
    AWAIT(end_info(&end).rails == BOTH_RAILS, test_sleep(GLANCE_NS));
    for (uint32_t turn = 0; turn < 4; turn++) {
        const uint32_t rail = 1 + turn % 2;
        const int64_t start_ns = test_now_ns();

        change_link(rail, false, turn >= 2);
        const int64_t lost_ns = test_now_ns() - start_ns;
        CHECK_EQ(end_info(&end).domain, 3 - rail);
        change_link(rail, true, turn >= 2);

        const uint64_t before = packets_sent(rail);
        play_round((struct notice){0});
        CHECK(packets_sent(rail) - before >= LONG_BYTES / 2 / end_info(&end).mtu);
        printf("ok: rail %u went down and up at the %s end, and was dropped in %" PRId64
               " ms; so far %" PRIu64 " checked rounds and %u resumes\n",
               rail, turn >= 2 ? "listener's" : "dialer's", lost_ns / PEAL_MILLISECOND, rounds,
               end_info(&end).resumes);
    }
    OK(peal_disconnect(end.runtime, end.channel, PATIENCE_NS));
    CHECK_EQ(next_but_outages().status, 0);
}

int main(int argc, char **argv)
{
    const char *guest = getenv("LAB_GUEST");

    if (!guest || argc > 1) {
        fprintf(stderr, "%s changes the network, so it runs only in the lab: use tests/faults/rails.sh\n",
                argv[0]);
        return 2;
    }

    /* The peer has its devices in the other order, so only their subnets tell which reaches which. */
    const bool is_target = strcmp(guest, "peer") == 0;
    OK(peal_open(PEAL_CONFIG(.device = is_target ? "rxe2,rxe1" : "rxe1,rxe2",
                             .peer_timeout_ns = 4 * PEAL_SECOND,
                             .transport = {.rails = 2,
                                           .resume_timeout_ns = 3 * PATIENCE_NS,
                                           .ack_timeout_ns = 250 * PEAL_MILLISECOND}),
                 &end.runtime));
    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    memory = end_alloc(&end, LONG_BYTES, PEAL_REMOTE_READ | PEAL_REMOTE_WRITE);
    (is_target ? be_target : be_initiator)();
    peal_close(end.runtime);
    return 0;
}
