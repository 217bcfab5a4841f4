/* Both ends of the orders. The second guest's first process has no runtime: it forks the target. */
#include "tests/faults/roce/peer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* It comes back with its result filled in. */
struct order {
    enum {
        START,
        KILL,
        JUDGE,
        RUN,
        COUNT,
        DISMISS
    } kind;
    char text[128];
    struct account account;
    struct verdict verdict;
    uint64_t count;
};

struct shared {
    struct ledger ledger;
    atomic_bool listening;
};

static const char *path_of(const char *name)
{
    static char path[256];
    const char *folder = getenv("LAB_SHARED");

    CHECK(folder != NULL);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void put(const char *name, const struct order *order)
{
    const int fd = open(path_of(name), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    CHECK_EQ(write(fd, order, sizeof *order), sizeof *order);
    close(fd);
}

/* The launcher's timeout bounds the wait, and it stops one guest when the other has failed. */
static void get(const char *name, struct order *order)
{
    for (ssize_t length = 0; length != sizeof *order;) {
        test_sleep(10 * PEAL_MILLISECOND);
        const int fd = open(path_of(name), O_RDONLY | O_CLOEXEC);
        if (fd >= 0) {
            length = read(fd, order, sizeof *order);
            close(fd);
        }
    }
    CHECK_EQ(unlink(path_of(name)), 0);
}

static void run(const char *command)
{
    char text[128];
    char *words[32] = {0};
    char *rest = text;
    pid_t child;

    snprintf(text, sizeof text, "%s", command);
    for (size_t i = 0; rest; i++)
        words[i] = strsep(&rest, " ");
    CHECK_EQ(posix_spawnp(&child, words[0], NULL, NULL, words, environ), 0);
    CHECK_EQ(child_join(child), 0);
}

static uint64_t count(const char *counter)
{
    char text[256];

    snprintf(text, sizeof text, "/sys/class/infiniband/rxe0/ports/1/hw_counters/%s", counter);
    FILE *file = fopen(text, "re");
    CHECK(file != NULL && fgets(text, sizeof text, file) != NULL);
    fclose(file);
    return strtoull(text, NULL, 10);
}

static void be_target(void *argument)
{
    struct shared *shared = argument;
    struct flow_queue flows;

    /* It never gives up, so that each fault is the initiator's to find. */
    flow_queue_open(&flows,
                    RUNTIME(.peer_timeout_ns = PEER_TIMEOUT_NS,
                            .transport = {.retry_count = 7, .ack_timeout_ns = 64 * PEAL_MILLISECOND}),
                    LONGEST_OPERATION);
    flows.ledger = &shared->ledger;
    flow_queue_listen(&flows, PEER_ADDRESS);
    flows.options.transport.resume_timeout_ns = PEER_TIMEOUT_NS;
    flow_queue_listen(&flows, PEER_RESUMING_ADDRESS);
    shared->listening = true;
    for (uint64_t ended = 0;; ended = flows.ended) {
        flow_queue_step(&flows, PEAL_FOREVER);
        if (flows.ended > ended)
            fprintf(stderr, "channel %" PRIu64 " ended: %s\n", flows.ended,
                    peal_status_text(flows.last_cause));
    }
}

static void obey(struct order *order, struct shared *shared, pid_t *target)
{
    switch (order->kind) {
    case START:
        shared->listening = false;
        *target = child_start(be_target, shared);
        /* It fetches its libraries from the host, which can be slow. */
        while (!shared->listening) {
            CHECK_EQ(waitpid(*target, NULL, WNOHANG), 0);
            test_sleep(GLANCE_NS);
        }
        break;
    case KILL:
        CHECK_EQ(kill(*target, SIGKILL), 0);
        CHECK_EQ(child_join(*target), -SIGKILL);
        *target = 0;
        break;
    case JUDGE:
        UNTIL(!*target || shared->ledger.closed, test_sleep(GLANCE_NS));
        order->verdict = ledger_judge(&shared->ledger, &order->account, *target != 0);
        break;
    case RUN:
        run(order->text);
        break;
    case COUNT:
        order->count = count(order->text);
        break;
    case DISMISS:
        break;
    }
}

void peer_serve(void)
{
    struct shared *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct order order;
    pid_t target = 0;

    CHECK(shared != MAP_FAILED);
    do {
        get("order", &order);
        obey(&order, shared, &target);
        put("answer", &order);
    } while (order.kind != DISMISS);
}

static struct order ask(struct order order, const char *text)
{
    snprintf(order.text, sizeof order.text, "%s", text);
    put("order", &order);
    get("answer", &order);
    return order;
}

void peer_dismiss(void)
{
    ask((struct order){.kind = DISMISS}, "");
}

void peer_start_target(void)
{
    ask((struct order){.kind = START}, "");
}

void peer_kill_target(void)
{
    ask((struct order){.kind = KILL}, "");
}

struct verdict peer_judge(const struct account *account)
{
    return ask((struct order){.kind = JUDGE, .account = *account}, "").verdict;
}

void hosts_run(enum host hosts, const char *command)
{
    if (hosts & THERE)
        ask((struct order){.kind = RUN}, command);
    if (hosts & HERE)
        run(command);
}

uint64_t hosts_count(enum host hosts, const char *counter)
{
    return (hosts & HERE ? count(counter) : 0) +
           (hosts & THERE ? ask((struct order){.kind = COUNT}, counter).count : 0);
}
