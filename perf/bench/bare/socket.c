/* One TCP connection on loopback with nothing on top of it, and sockperf's. In a trial's processes. */
#include "perf/bench/trial/drivers.h"
#include "perf/bench/trial/loops.h"
#include "perf/bench/trial/program.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

struct side {
    int fd;
    int flags; /* of each call */
    struct buffers buffers;
    uint64_t sent;
    struct sequence sequence;
};

static int must_work(int result)
{
    if (result < 0)
        die("cannot connect on loopback: %s", strerror(errno));
    return result;
}

static struct side open_side(void)
{
    struct sockaddr_in ours = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}, theirs;
    const size_t bytes = trial.contender->bytes;
    int fd = must_work(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));

    if (trial.responds) {
        must_work(bind(fd, (struct sockaddr *)&ours, sizeof ours));
        must_work(listen(fd, 1));
        must_work(getsockname(fd, (struct sockaddr *)&ours, &(socklen_t){sizeof ours}));
    }
    trial_exchange(&ours, sizeof ours, &theirs, sizeof theirs);
    if (trial.responds)
        fd = must_work(accept4(fd, NULL, NULL, SOCK_CLOEXEC));
    else
        must_work(connect(fd, (struct sockaddr *)&theirs, sizeof theirs));
    must_work(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    must_work(setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &trial.contender->unsent_bytes, sizeof(int)));
    return (struct side){fd, MSG_NOSIGNAL | (trial.contender->blocks ? 0 : MSG_DONTWAIT),
                         .buffers = {bytes, allocate(1, bytes), allocate(1, bytes)}};
}

static ALWAYS_INLINE size_t moved(ssize_t result)
{
    if (result < 0 && errno != EAGAIN && errno != EINTR)
        die("the socket failed: %s", strerror(errno));
    return result < 0 ? 0 : (size_t)result;
}

static ALWAYS_INLINE void send_whole(const struct side *side, const char *message)
{
    for (size_t done = 0; done < side->buffers.bytes;)
        done += moved(send(side->fd, message + done, side->buffers.bytes - done, side->flags));
}

static ALWAYS_INLINE uint64_t send_next(struct side *side)
{
    send_whole(side, buffers_write(&side->buffers, 0, side->sent++));
    return 1;
}

/* Returns false if the other end has finished. */
static ALWAYS_INLINE bool receive_whole(struct side *side)
{
    for (size_t done = 0; done < side->buffers.bytes;) {
        const ssize_t result =
            recv(side->fd, side->buffers.inbox + done, side->buffers.bytes - done, side->flags);

        if (result == 0)
            return false;
        done += moved(result);
    }
    sequence_take_inbox(&side->sequence, &side->buffers);
    return true;
}

static void finish(const struct side *side)
{
    sequence_check(&side->sequence);
    trial.shared->sent = side->sent;
    shutdown(side->fd, SHUT_WR);
}

static ALWAYS_INLINE void respond(bool echoes)
{
    struct side side = open_side();

    for (trial_begin(); receive_whole(&side);) {
        if (echoes)
            send_whole(&side, side.buffers.inbox);
    }
    sequence_check(&side.sequence);
    if (side.sequence.count != trial.shared->sent)
        die("only %" PRIu64 " messages arrived", side.sequence.count);
}

static void call(void)
{
    struct side side = open_side();

    TIME_ROUND_TRIPS((send_next(&side), (void)receive_whole(&side)));
    finish(&side);
}

static void echo(void)
{
    respond(true);
}

static void stream(void)
{
    struct side side = open_side();

    TIME_STREAM(send_next(&side));
    finish(&side);
}

static void consume(void)
{
    respond(false);
}

/* sockperf measures for a second at least, whatever --turn says. */
static void run_sockperf(void)
{
    static const char marker[] = "percentile 50.000 =";
    const struct contender *contender = trial.contender;
    const struct text line = program_run(&(struct program){
        "sockperf", text_of("server %s", contender->test),
        text_of("ping-pong %s -m %" PRIu32 " -t 1 --full-rtt", contender->test, contender->bytes), marker});
    const double round_trip_us = strtod(line.text + strlen(marker), NULL);

    if (!(round_trip_us > 0))
        die("cannot make sense of its result: %s", line.text);
    histogram_record(&trial.shared->measurement.round_trip, (uint64_t)(1e3 * round_trip_us));
}

const struct driver socket_echo = {call, echo};
const struct driver socket_stream = {stream, consume};
const struct driver sockperf = {run_sockperf, NULL};
