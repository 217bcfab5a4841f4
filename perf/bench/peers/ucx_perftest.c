/*
 * Runs UCX's own benchmark as a turn, to show that the plays here do UCX justice. Its server listens on every
 * address, so the turn's process first moves to a network of its own.
 */
#include "perf/bench/peers/ucx.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <net/if.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_WORDS = 32,
    CONNECT_ATTEMPTS = 200,
    RETRY_US = 50000,
};

/* Of its last line of CSV. */
enum column {
    COLUMN_ONE_WAY_P50_US = 1,
    COLUMN_MESSAGES_PER_S = 7,
};

static void enter_own_network(const struct trial *trial)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};

    if ((unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) ||
        ioctl(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &loopback) != 0)
        trial_absent(trial, "it needs a network namespace: %s", strerror(errno));
}

/* The one that belongs to the library which the other plays use. */
static void find_program(const struct trial *trial, char path[static PATH_MAX])
{
    static const char *const ways_up[] = {"..", "../..", "../../usr"};
    Dl_info library;

    dladdr(ucp_get_version_string(), &library);
    for (size_t i = 0; i < COUNT_OF(ways_up); i++) {
        snprintf(path, PATH_MAX, "%.*s/%s/bin/ucx_perftest",
                 (int)(strrchr(library.dli_fname, '/') - library.dli_fname), library.dli_fname, ways_up[i]);
        if (access(path, X_OK) == 0)
            return;
    }
    trial_absent(trial, "UCX is installed without it; Debian has it in ucx-utils");
}

static pid_t start(const struct trial *trial, char *program, bool is_server, int output)
{
    const cpu_set_t core = (is_server ? cores_highest : cores_lowest)(&trial->setup->cores, 1);
    char line[REASON_BYTES], *words[MAX_WORDS + 1] = {program};
    const pid_t child = fork();

    if (child < 0)
        trial_fail(trial, "cannot start a process: %s", strerror(errno));
    if (child > 0)
        return child;
    snprintf(line, sizeof line, "%s-c %.8s -s 8 -f -v %s", is_server ? "" : "127.0.0.1 ",
             cores_list(&core).text, trial->contender->test);
    char *rest = line;

    for (size_t i = 1; rest && i < MAX_WORDS; i++)
        words[i] = strsep(&rest, " ");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execv(program, words);
    _exit(STATUS_FAILED);
}

/* Leaves the client's last line of output, and says whether it succeeded. */
static bool run_client(const struct trial *trial, char *program, char last[static REASON_BYTES])
{
    FILE *output = tmpfile();
    int result = -1;

    if (!output)
        trial_fail(trial, "cannot make a temporary file: %s", strerror(errno));
    waitpid(start(trial, program, false, fileno(output)), &result, 0);
    rewind(output);
    while (fgets(last, REASON_BYTES, output))
        last[strcspn(last, "\n")] = '\0';
    fclose(output);
    return result == 0;
}

static double read_column(const struct trial *trial, const char *line, enum column column)
{
    const char *field = line;

    for (unsigned i = 0; field && i < column; i++)
        field = strchr(field + 1, ',');
    const double value = field ? strtod(field + 1, NULL) : 0;

    if (!(value > 0))
        trial_fail(trial, "cannot make sense of its result: %s", line);
    return value;
}

static void initiate(struct trial *trial)
{
    struct measurement *measurement = &trial->shared->measurement;
    char program[PATH_MAX], last[REASON_BYTES] = "";
    int attempts = 0;

    ucx_label(trial);
    find_program(trial, program);
    enter_own_network(trial);
    const pid_t server = start(trial, program, true, open("/dev/null", O_WRONLY | O_CLOEXEC));

    do {
        if (attempts++ == CONNECT_ATTEMPTS || waitpid(server, NULL, WNOHANG) != 0)
            trial_fail(trial, "it did not run: %s", last);
        usleep(RETRY_US);
    } while (!run_client(trial, program, last));
    waitpid(server, NULL, 0);
    if (strstr(trial->contender->test, "_lat"))
        histogram_record(&measurement->round_trip,
                         (uint64_t)(2e3 * read_column(trial, last, COLUMN_ONE_WAY_P50_US)));
    else
        measurement->ops_per_s = read_column(trial, last, COLUMN_MESSAGES_PER_S);
}

const struct driver perftest = {initiate, NULL};
