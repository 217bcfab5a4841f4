/* Starts a foreign benchmark's server and client, and finds the client's result. In a trial's process. */
#include "perf/bench/trial/program.h"

#include "perf/bench/trial/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_WORDS = 32,
    CONNECT_ATTEMPTS = 200,
    RETRY_US = 50000,
    NOT_INSTALLED = 127, /* an exit status, as the shell's */
};

static void enter_own_network(void)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};

    if ((unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) ||
        ioctl(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &loopback) != 0)
        trial_absent(text_of("it needs a network namespace: %s", strerror(errno)).text);
}

static pid_t start(const struct program *program, bool is_server, int output)
{
    const pid_t child = fork();

    if (child < 0)
        die("cannot start a process: %s", strerror(errno));
    if (child > 0)
        return child;
    struct text path = text_of("%s", program->path), line = is_server ? program->server : program->client;
    char *words[MAX_WORDS + 1] = {path.text}, *rest = line.text;

    for (size_t i = 1; rest && i < MAX_WORDS; i++)
        words[i] = strsep(&rest, " ");
    if (cores_pin(&trial.setup->cores, is_server))
        exit_failed();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execvp(path.text, words);
    _exit(NOT_INSTALLED);
}

/* Says whether the client gave a result. If not, `result` is its last line. */
static bool run_client(const struct program *program, struct text *result)
{
    FILE *output = tmpfile();
    bool is_found = false;
    int status = -1;

    if (!output)
        die("cannot make a temporary file: %s", strerror(errno));
    waitpid(start(program, false, fileno(output)), &status, 0);
    if (WIFEXITED(status) && WEXITSTATUS(status) == NOT_INSTALLED)
        trial_absent(text_of("run make bench-peers, or install %s", program->path).text);
    rewind(output);
    for (char line[REASON_BYTES]; fgets(line, sizeof line, output);) {
        const char *marked = status == 0 ? strstr(line, program->marker) : NULL;

        line[strcspn(line, "\n")] = '\0';
        if (marked || !is_found)
            *result = text_of("%s", marked ? marked : line);
        is_found |= marked != NULL;
    }
    fclose(output);
    return is_found;
}

struct text program_run(const struct program *program)
{
    struct text result = {""};

    enter_own_network();
    const pid_t server = start(program, true, open("/dev/null", O_WRONLY | O_CLOEXEC));

    for (int attempts = 1; usleep(RETRY_US), !run_client(program, &result); attempts++) {
        if (attempts == CONNECT_ATTEMPTS || waitpid(server, NULL, WNOHANG) != 0)
            die("it did not run: %s", result.text);
    }
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    return result;
}
