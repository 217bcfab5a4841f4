/*
 * Runs UCX's own benchmark as a trial, to show that the drivers here do UCX justice. Its server listens on
 * every address, so the trial's process first moves to a network of its own.
 */
#include "perf/bench/peers/ucx.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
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

/* In ucx_perftest's last line of CSV. */
enum column {
    COLUMN_ONE_WAY_P50_US = 1,
    COLUMN_MESSAGES_PER_S = 7,
};

static void enter_own_network(void)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};

    if ((unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) ||
        ioctl(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &loopback) != 0)
        trial_absent(text_of("it needs a network namespace: %s", strerror(errno)).text);
}

/* Finds the ucx_perftest that belongs to the library which the other drivers use. */
static struct text find_program(void)
{
    static const char *const ways_up[] = {"..", "../..", "../../usr"};
    Dl_info library;

    dladdr(ucp_get_version_string(), &library);
    for (size_t i = 0; i < COUNT_OF(ways_up); i++) {
        const struct text path =
            text_of("%.*s/%s/bin/ucx_perftest", (int)(strrchr(library.dli_fname, '/') - library.dli_fname),
                    library.dli_fname, ways_up[i]);

        if (access(path.text, X_OK) == 0)
            return path;
    }
    trial_absent("UCX is installed without it; Debian has it in ucx-utils");
}

static pid_t start(char *program, bool is_server, int output)
{
    const cpu_set_t core = (is_server ? cores_highest : cores_lowest)(&trial.setup->cores, 1);
    char *words[MAX_WORDS + 1] = {program};
    const pid_t child = fork();

    if (child < 0)
        die("cannot start a process: %s", strerror(errno));
    if (child > 0)
        return child;
    struct text line = text_of("%s-c %.8s -s 8 -f -v %s", is_server ? "" : "127.0.0.1 ",
                               cores_list(&core).text, trial.contender->test);
    char *rest = line.text;

    for (size_t i = 1; rest && i < MAX_WORDS; i++)
        words[i] = strsep(&rest, " ");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execv(program, words);
    _exit(STATUS_FAILED);
}

/* Leaves the client's last line of output, and says whether it succeeded. */
static bool run_client(char *program, char last[static REASON_BYTES])
{
    FILE *output = tmpfile();
    int result = -1;

    if (!output)
        die("cannot make a temporary file: %s", strerror(errno));
    waitpid(start(program, false, fileno(output)), &result, 0);
    rewind(output);
    while (fgets(last, REASON_BYTES, output))
        last[strcspn(last, "\n")] = '\0';
    fclose(output);
    return result == 0;
}

static double read_column(const char *line, enum column column)
{
    const char *field = line;

    for (unsigned i = 0; field && i < column; i++)
        field = strchr(field + 1, ',');
    const double value = field ? strtod(field + 1, NULL) : 0;

    if (!(value > 0))
        die("cannot make sense of its result: %s", line);
    return value;
}

static void initiate(void)
{
    struct measurement *measurement = &trial.shared->measurement;
    struct text program = find_program();
    char last[REASON_BYTES] = "";
    int attempts = 0;

    ucx_label();

    enter_own_network();
    const pid_t server = start(program.text, true, open("/dev/null", O_WRONLY | O_CLOEXEC));

    do {
        if (attempts++ == CONNECT_ATTEMPTS || waitpid(server, NULL, WNOHANG) != 0)
            die("it did not run: %s", last);
        usleep(RETRY_US);
    } while (!run_client(program.text, last));
    waitpid(server, NULL, 0);
    if (strstr(trial.contender->test, "_lat"))
        histogram_record(&measurement->round_trip,
                         (uint64_t)(2e3 * read_column(last, COLUMN_ONE_WAY_P50_US)));
    else
        measurement->ops_per_s = read_column(last, COLUMN_MESSAGES_PER_S);
}

const struct driver perftest = {initiate, NULL};
