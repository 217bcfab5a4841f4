/* Starts a turn's processes and collects their reading, on the main thread; and serves the plays in them. */
#include "perf/bench/trial/turn.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PATIENCE_S = 120,
    PARTS = 2,
};

/* The first to end the turn has the cause: the other part only fails for want of it. */
_Noreturn static void end_turn(const struct turn *turn, char *text, const char *format, va_list arguments)
{
    if (atomic_flag_test_and_set(&turn->stage->has_failed))
        _exit(STATUS_OK);
    vsnprintf(text, REASON_BYTES, format, arguments);
    _exit(STATUS_FAILED);
}

void turn_fail(const struct turn *turn, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    end_turn(turn, turn->stage->failure, format, arguments);
}

void turn_absent(const struct turn *turn, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    end_turn(turn, turn->stage->reading.absence, format, arguments);
}

void turn_label(const struct turn *turn, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (!turn->responds)
        vsnprintf(turn->stage->reading.label, sizeof turn->stage->reading.label, format, arguments);
    va_end(arguments);
}

size_t turn_exchange(const struct turn *turn, const void *ours, size_t length, void *theirs, size_t capacity)
{
    ssize_t received = -1;

    if (send(turn->socket, ours, length, MSG_NOSIGNAL) >= 0)
        received = recv(turn->socket, theirs, capacity, 0);
    if (received <= 0)
        turn_fail(turn, "one of its processes has gone");
    return (size_t)received;
}

void turn_meet(const struct turn *turn)
{
    char byte = 0;

    if (turn->socket >= 0)
        turn_exchange(turn, &byte, 1, &byte, 1);
}

/* Under a real-time policy, two spinning threads would keep a library's own from ever running. */
static void step_below_helpers(void)
{
    struct sched_param scheduling;

    if (sched_getparam(0, &scheduling) == 0 && scheduling.sched_priority > 1) {
        scheduling.sched_priority--;
        sched_setparam(0, &scheduling);
    }
}

void turn_begin(const struct turn *turn)
{
    step_below_helpers();
    if (cores_pin(&turn->arena->cores, turn->responds))
        turn_fail(turn, "%s", reason());
    turn_meet(turn);
}

static const struct play *load_play(const struct turn *turn)
{
    const struct peer *peer = turn->contender->peer;
    char program[PATH_MAX], path[2 * PATH_MAX];

    if (!realpath("/proc/self/exe", program))
        turn_fail(turn, "cannot find the program's own folder: %s", strerror(errno));
    snprintf(path, sizeof path, "%.*s/peers/%s.so", (int)(strrchr(program, '/') - program), program,
             peer->module);
    if (access(path, F_OK) != 0)
        turn_absent(turn, "%s", peer->advice);
    void *module = dlopen(path, RTLD_NOW);

    if (!module)
        turn_absent(turn, "%s; %s", dlerror(), peer->advice);
    const struct play *play = dlsym(module, turn->contender->symbol);

    if (!play)
        turn_fail(turn, "%s", dlerror());
    return play;
}

_Noreturn static void play_part(struct turn *turn)
{
    const struct contender *contender = turn->contender;
    char settings[REASON_BYTES];

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(PATIENCE_S);
    snprintf(settings, sizeof settings, "%s", contender->environment ? contender->environment : "");
    for (char *rest = settings; rest && *rest;)
        putenv(strsep(&rest, " "));
    const struct play *play = contender->peer ? load_play(turn) : contender->play;

    if (!play->respond)
        turn->socket = -1;
    if (!turn->responds)
        play->initiate(turn);
    else if (play->respond)
        play->respond(turn);
    turn_meet(turn); /* or the other might see its peer die */
    _exit(STATUS_OK);
}

/* A part would spin for good on one that has failed, so the first failure ends both. */
static int await_parts(pid_t *parts)
{
    int first_failure = 0, result;

    for (pid_t ended; (ended = wait(&result)) > 0;) {
        for (size_t i = 0; i < PARTS; i++) {
            if (parts[i] == ended)
                parts[i] = -1;
            else if (parts[i] > 0 && result != 0)
                kill(parts[i], SIGKILL);
        }
        first_failure = first_failure ? first_failure : result;
    }
    return first_failure;
}

static enum status play_parts(struct turn *turn, const int *sockets)
{
    pid_t parts[PARTS] = {-1, -1};

    for (size_t i = 0; i < PARTS; i++) {
        turn->responds = i == 1;
        turn->socket = sockets[i];
        if ((parts[i] = fork()) == 0)
            play_part(turn);
        if (parts[i] < 0)
            return fail("cannot start a process: %s", strerror(errno));
    }
    const int result = await_parts(parts);

    if (result == 0 || turn->stage->reading.absence[0])
        return STATUS_OK;
    if (WIFSIGNALED(result) && WTERMSIG(result) == SIGALRM)
        return fail("a turn did not end in %d seconds", PATIENCE_S);
    if (WIFSIGNALED(result))
        return fail("%s", strsignal(WTERMSIG(result)));
    return fail("%s", turn->stage->failure[0] ? turn->stage->failure : "one of its processes gave up");
}

enum status turn_play(const struct contender *contender, const struct arena *arena, struct reading *reading)
{
    struct stage *stage =
        mmap(NULL, sizeof *stage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    int sockets[PARTS];
    enum status status;

    if (stage == MAP_FAILED)
        return fail("cannot map memory for a turn: %s", strerror(errno));
    stage->sent = UINT64_MAX;
    fflush(stdout);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) == 0) {
        status = play_parts(&(struct turn){arena, contender, .stage = stage}, sockets);
        close(sockets[0]);
        close(sockets[1]);
    } else {
        status = fail("cannot make a socket pair: %s", strerror(errno));
    }
    *reading = stage->reading;
    munmap(stage, sizeof *stage);
    return status;
}
