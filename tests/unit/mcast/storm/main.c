/*
 * Publishes 64-byte messages on the fabric in memory, for tests/tools/bench/counts.sh: calmly, with a secret,
 * or while eight hosts ask for the newest messages again and again. Outside callgrind it gives the time.
 */
#include "tests/support/concurrent.h"
#include "tests/support/secret.h"

#include <time.h>
#include <valgrind/callgrind.h>

#include "tests/unit/mcast/fabric.h"

enum {
    HOSTS = 8,
    BURST = 1024,
    LEAST_REPAIRS = 4000,
};

static struct peal_feed *feed;
static struct packet request = {PACKET_REQUEST, .port = 7000};
static struct ud_source repairer;
static _Atomic uint64_t published;
static _Atomic bool is_over;

void keep_membership(struct membership *membership) __asm__("__wrap_membership_renew");
void keep_membership(struct membership *membership)
{
    (void)membership;
}

static void storm(void *unused)
{
    struct ud *qps[HOSTS];

    (void)unused;
    memset(request.wanted, 0xff, sizeof request.wanted);
    for (int i = 0; i < HOSTS; i++) {
        fabric_host++;
        qps[i] = fabric_open(false);
    }
    for (; !is_over; test_sleep(PEAL_MILLISECOND / 20)) {
        request.number = published + 1 - MIN(published, PACKET_WANTED_MAX);
        for (int i = 0; i < 16 * HOSTS; i++, request.serial++)
            fabric_send(qps[i % HOSTS], &repairer, &request);
    }
}

static __attribute__((noinline)) void counted_burst(void)
{
    static const uint8_t tick[64];

    for (int i = 0; i < BURST; i++)
        if (peal_publish(feed, tick, sizeof tick) < 0)
            FAIL("%s", peal_error());
}

static double thread_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(int count, char **words)
{
    CHECK(count >= 2);

    const bool has_storm = strcmp(words[1], "mcast-storm") == 0;
    const char *secret = strcmp(words[1], "mcast-secret") == 0 ? SECRET : NULL;
    const uint64_t least = RUNNING_ON_VALGRIND ? 4 * BURST : secret ? 1 << 20 : 1 << 24;
    struct peal_runtime *runtime = RUNTIME(.direct_pollers = 1, .secret_file = secret_file_with(secret));
    struct worker worker;
    char address[48];

    snprintf(address, sizeof address, "mcast://239.0.%d.%d:7000", getpid() >> 8 & 255, getpid() & 255);
    OK(peal_feed_open(runtime, address, PEAL_FEED_OPTIONS(.message_size = 64), &feed));
    if (has_storm) {
        struct ud *witness = fabric_open(true);
        struct packet beat;
        AWAIT(fabric_receive(witness, &beat, &repairer), continue);
        fabric_close(witness);
        request.run = beat.run;
        worker_start(&worker, storm, NULL);
        AWAIT(peal_feed_subscribers(feed) == HOSTS, continue);
    }

    const double start_ns = thread_ns();
    CALLGRIND_START_INSTRUMENTATION;
    /* Valgrind runs one thread at a time. */
    AWAIT(published >= least && (!has_storm || fabric_counts.repairs >= LEAST_REPAIRS), {
        for (int i = RUNNING_ON_VALGRIND ? 1 : 1024; i > 0; i--, published += BURST)
            counted_burst();
    });
    CALLGRIND_STOP_INSTRUMENTATION;
    printf("%lu\n", (unsigned long)published);
    if (!RUNNING_ON_VALGRIND)
        printf("%.1f ns of the publishing thread for each, beside %lu repairs\n",
               (thread_ns() - start_ns) / (double)published, (unsigned long)fabric_counts.repairs);
    is_over = true;
    if (has_storm)
        worker_join(&worker, NULL);
    return 0;
}
