/*
 * Cuts a channel's TCP connection again and again under checked traffic, and reports how long each cut holds
 * the traffic up. On a NIC that is the control socket, whose loss replaces the QP too.
 */
#include "tests/support/process/cut.h"
#include "tests/support/rig/server.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static int compare(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static void step(struct flow_queue *flows, const struct stream *stream)
{
    flow_queue_step(flows, PEAL_MILLISECOND);
    if (stream->closed)
        FAIL("the channel ended: %s", peal_status_text(stream->cause));
}

/* From the cut until the target has answered a round that was submitted after it. */
static int64_t cut_once(struct flow_queue *flows, struct stream *stream, const char *address)
{
    const uint64_t resumes = stream->resumes;
    const uint64_t until =
        stream->completed + (uint64_t)rand() % WINDOW; /* NOLINT(cert-msc30-c,cert-msc50-cpp) */

    AWAIT(stream->completed >= until, step(flows, stream));

    const uint64_t submitted = stream->account.submitted;
    const int64_t start_ns = test_now_ns();
    AWAIT(cut_connections_to(address) > 0, step(flows, stream));
    AWAIT(stream->resumes > resumes && stream->answered > submitted, step(flows, stream));
    return test_now_ns() - start_ns;
}

int main(int argc, char **argv)
{
    const size_t count = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    int64_t *pauses_ns = count > 0 ? calloc(count, sizeof *pauses_ns) : NULL;
    struct flow_queue flows;
    struct stream stream;

    if (!pauses_ns) {
        fprintf(stderr, "usage: PEAL_TEST_PROVIDER=NAME %s CUTS\n", argv[0]);
        return 2;
    }

    struct server server = {RUNTIME(.direct_pollers = 1, .receive_size = MESSAGE_BYTES), .poller = 1,
                            .resume_timeout_ns = PATIENCE_NS};
    server_start(&server);
    flow_queue_open(&flows, RUNTIME(.direct_pollers = 1, .receive_size = MESSAGE_BYTES), LONGEST_OPERATION);
    flows.options.transport.resume_timeout_ns = PATIENCE_NS;
    OK(flow_queue_connect(&flows, server.address, &stream));
    flow_queue_play(&flows, &stream, 1, NULL);
    stream.limit = ENDLESS;
    for (size_t i = 0; i < count; i++)
        pauses_ns[i] = cut_once(&flows, &stream, server.address);
    flow_queue_play(&flows, &stream, 1, NULL);
    CHECK(test_on_rc() || stream.account.unknown_atomics == 0);

    qsort(pauses_ns, count, sizeof *pauses_ns, compare);
    printf("ok: %zu cuts under %" PRIu64 " checked operations; %" PRIu64 " atomics got -ENOLINK; "
           "pause in us: median %" PRId64 ", p99 %" PRId64 ", longest %" PRId64 "\n",
           count, stream.completed, stream.account.unknown_atomics, pauses_ns[count / 2] / PEAL_MICROSECOND,
           pauses_ns[count * 99 / 100] / PEAL_MICROSECOND, pauses_ns[count - 1] / PEAL_MICROSECOND);
    free(pauses_ns);
    flow_queue_close(&flows);
    server_stop(&server);
    peal_close(flows.end.runtime);
    peal_close(server.runtime);
    return 0;
}
