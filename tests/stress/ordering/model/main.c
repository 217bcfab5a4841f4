/*
 * usage: ordering [SCENARIO]
 *
 * Runs every scenario on the code as it is. Then weakens each barrier in turn, and requires that a scenario
 * fails: that shows both that the barrier is needed and that its loss would be noticed.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/stress/ordering/model/barriers.h"
#include "tests/stress/ordering/model/checker.h"

enum {
    BARRIERS_MAX = 256,
};

/* One strength of one site in the source, which has a copy in each file that inlines it. */
struct barrier {
    const struct site *site;
    uint8_t strength;
    const struct scenario *needed_by;
};

extern const struct scenario *const __start_scenarios[], *const __stop_scenarios[];
extern struct site __start_sites[], __stop_sites[];

static struct barrier *barriers; /* shared with each scenario's process */
static size_t barrier_count;

static const char *file_of(const struct site *site)
{
    return strncmp(site->file, "./", 2) == 0 ? site->file + 2 : site->file;
}

static bool is_copy(const struct site *a, const struct site *b)
{
    return a->line == b->line && a->operation == b->operation && a->order == b->order &&
           strcmp(file_of(a), file_of(b)) == 0;
}

static bool is_checked(const struct site *site)
{
    for (const char *const *prefix = checked_files; *prefix; prefix++)
        if (strncmp(file_of(site), *prefix, strlen(*prefix)) == 0)
            return true;
    return false;
}

static void add_barrier(const struct site *site, uint8_t strength)
{
    for (size_t i = 0; i < barrier_count; i++)
        if (barriers[i].strength == strength && is_copy(barriers[i].site, site))
            return;
    CHECK(barrier_count < BARRIERS_MAX);
    barriers[barrier_count++] = (struct barrier){site, strength, NULL};
}

static void find_barriers(void)
{
    barriers = mmap(NULL, BARRIERS_MAX * sizeof *barriers, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                    -1, 0);
    CHECK(barriers != MAP_FAILED);
    for (const struct site *site = __start_sites; site < __stop_sites; site++) {
        /* C11 has no fence that is sequential and no more. */
        const uint8_t strengths =
            site_strength(site) & STRENGTH_SEQUENTIAL ? STRENGTH_SEQUENTIAL : site_strength(site);
        for (uint8_t strength = 1; strength <= strengths && is_checked(site); strength *= 2)
            if (strengths & strength)
                add_barrier(site, strength);
    }
    CHECK(barrier_count > 0);
}

/* Returns whether it has ordered anything so far. */
static bool weaken(const struct barrier *barrier, uint8_t dropped)
{
    uint8_t matters = 0;

    for (struct site *site = __start_sites; site < __stop_sites; site++) {
        if (is_copy(site, barrier->site)) {
            site->dropped = dropped;
            matters |= site->matters;
        }
    }
    return matters & barrier->strength;
}

static bool passes(const struct scenario *scenario)
{
    const struct verdict verdict = explore(scenario);

    if (scenario->races
            ? strstr(verdict.failure, "data race") != NULL
            : !verdict.failure[0] && verdict.executions && verdict.outcomes == scenario->outcomes) {
        printf("ok: %s, in %" PRIu64 " executions\n", scenario->name, verdict.executions);
        return true;
    }
    if (verdict.failure[0]) {
        printf("[FAIL] %s: %s\n", scenario->name, verdict.failure);
        trace_print();
    } else {
        printf("[FAIL] %s: %" PRIu64 " executions had no race and the outcomes %#" PRIx64 ", not %#" PRIx64
               "\n",
               scenario->name, verdict.executions, verdict.outcomes, scenario->outcomes);
    }
    return false;
}

static bool run_scenario(const struct scenario *scenario)
{
    if (scenario->set_up)
        scenario->set_up();
    if (!passes(scenario))
        return false;
    for (struct barrier *barrier = barriers; barrier < barriers + barrier_count; barrier++) {
        if (!barrier->needed_by && weaken(barrier, barrier->strength) && explore(scenario).failure[0])
            barrier->needed_by = scenario;
        weaken(barrier, 0);
    }
    return true;
}

static bool run_in_child(const struct scenario *scenario)
{
    const pid_t child = fork();
    int status;

    CHECK(child >= 0);
    if (child == 0)
        _exit(run_scenario(scenario) ? 0 : 3);
    CHECK_EQ(waitpid(child, &status, 0), child);
    if (status != 0 && WEXITSTATUS(status) != 3)
        printf("[FAIL] %s: its process ended with the wait status %#x\n", scenario->name, status);
    return status == 0;
}

static const char *name_of(uint8_t strength)
{
    return strength == STRENGTH_ACQUIRE ? "acquire" : strength == STRENGTH_RELEASE ? "release" : "seq_cst";
}

static const char *excuse_for(const struct barrier *barrier)
{
    for (const struct excuse *excuse = excuses; excuse->function; excuse++)
        if (strcmp(excuse->function, barrier->site->function) == 0 &&
            strcmp(excuse->order, name_of(barrier->strength)) == 0)
            return excuse->reason;
    return NULL;
}

static bool report(const struct barrier *barrier)
{
    const struct site *site = barrier->site;
    const char *excuse = excuse_for(barrier);
    const bool good = !barrier->needed_by != !excuse;

    printf("%s the %s in %s(), %s:%d, ", good ? "ok:" : "[FAIL]", name_of(barrier->strength), site->function,
           file_of(site), site->line);
    if (barrier->needed_by)
        printf("is needed by %s%s\n", barrier->needed_by->name, excuse ? ": remove its excuse" : "");
    else
        printf("is needed by no scenario: %s\n",
               excuse ? excuse : "add one, or an excuse to tests/stress/ordering/barriers.c");
    return good;
}

int main(int count, char **arguments)
{
    bool good = true;
    bool any = false;

    setvbuf(stdout, NULL, _IOLBF, 0);
    find_barriers();
    for (const struct scenario *const *entry = __start_scenarios; entry < __stop_scenarios; entry++) {
        if (count > 1 && strcmp(arguments[1], (*entry)->name) != 0)
            continue;
        good &= run_in_child(*entry);
        any = true;
    }
    if (!any)
        FAIL("there is no such scenario");
    if (!good || count > 1)
        return !good;
    for (size_t i = 0; i < barrier_count; i++)
        good &= report(&barriers[i]);
    return !good;
}
