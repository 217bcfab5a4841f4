/* Runs each way of harming a shm peer, with the victim in both roles. `calls` and `traffic` suit any. */
#include "tests/faults/shm/survivor.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

enum {
    STRIKES = 24,
};

static void await_rounds(struct survivor *survivor, const struct stream *stream, enum role role,
                         uint64_t count)
{
    const struct flow_queue *flows = &survivor->flows;
    const uint64_t goal = (role == TARGET ? stream->answered : flow_queue_heard(flows)) + count * ROUND;

    UNTIL((role == TARGET ? stream->answered : flow_queue_heard(flows)) >= goal, survivor_serve(survivor));
}

/* Here the operations are long, and a ring poller is at work as the signal comes. */
void strike_under_traffic(enum role role)
{
    struct survivor survivor;

    survivor_open(&survivor, (struct peal_config){0}, LONGEST_OPERATION);
    for (uint32_t i = 0; i < STRIKES; i++) {
        const struct victim victim =
            survivor_victim(&survivor, (struct plan){role, .direct = i % 2, .shares = i % 3 == 0});
        struct stream stream = {0};
        int status;

        victim_grant(victim, MAY_CONNECT);
        if (role == TARGET)
            OK(flow_queue_connect(&survivor.flows, victim.board->plan.address, &stream));
        stream.limit = ENDLESS;
        await_rounds(&survivor, &stream, role, 1 + i % 5);
        CHECK_EQ(kill(victim.pid, SIGSTOP), 0);
        CHECK_EQ(waitpid(victim.pid, &status, WUNTRACED), victim.pid);
        survivor_serve(&survivor);
        CHECK_EQ(kill(victim.pid, SIGCONT), 0);
        await_rounds(&survivor, &stream, role, WINDOW / ROUND + 1);
        victim_kill(victim);
        survivor_mourn(&survivor, victim, &stream);
    }
    survivor_close(&survivor);
    printf("ok: %s: %d times\n", check_context, STRIKES);
}

static const struct {
    const char *key;
    const char *name;
    void (*run)(enum role role);
} tests[] = {
    {"instructions", "stopped after each instruction", stop_after_each_instruction},
    {"stores", "killed after each store to shared memory", kill_after_each_store},
    {"calls", "struck at each system call of its handshake", strike_at_each_system_call},
    {"traffic", "stopped, continued and killed under traffic", strike_under_traffic},
};

static bool run(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(tests); i++) {
        if (strcmp(key, tests[i].key) != 0)
            continue;
        for (enum role role = INITIATOR; role <= TARGET; role++) {
            static char context[100];

            snprintf(context, sizeof context, "%s is %s", role == TARGET ? "a target" : "an initiator",
                     tests[i].name);
            check_context = context;
            tests[i].run(role);
            fflush(stdout);
        }
        return true;
    }
    return false;
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "--victim") == 0)
        victim_main(argv[2]);
    if (argc == 2 && run(argv[1]))
        return 0;
    fprintf(stderr, "usage: %s instructions|stores|calls|traffic\n", argv[0]);
    return 2;
}
