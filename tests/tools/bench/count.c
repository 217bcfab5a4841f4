/*
 * Makes 8-byte inline writes and 64-byte sends on the software NIC, for callgrind to count; counts.sh runs
 * it. Only what the counted_* functions do is collected. The NIC is paused, and works between them on this
 * same thread, so no poll comes up empty and every run is the same.
 */
#include "perf/bench/nic/loopback.h"
#include "perf/bench/nic/raw.h"
#include "tests/lab/nic/nic.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum {
    LEAST_CYCLES = 64,
    DC_INITIATORS = 24, /* that a poller uses while its peers answer */
    LEAST_OPS = 256,    /* enough for what happens once in a send queue's length */
};

static struct loopback loopback;
static struct raw raw;
static struct peal_remote remote;
static struct peal_channel sender;
static struct peal_queue *poller_queue; /* in ring mode, where loopback.queue has rings */

/* For the ways that write by a token, or from a slice. */
static struct peal_token token;
static struct peal_slice source;

static _Alignas(LINE_BYTES) char inbox[LINE_BYTES], outbox[LINE_BYTES];
static const struct buffers buffers = {LINE_BYTES, inbox, outbox};
static uint64_t sent;
static struct sequence sequence;

/* A pool's credits and DC's initiators go by the clock, which this stops for the library on the counting
 * thread. */
static _Thread_local bool is_time_stopped;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now)
{
    static _Thread_local struct timespec last;

    if (!is_time_stopped && syscall(SYS_clock_gettime, clock, &last) != 0)
        return -1;
    *now = last;
    return 0;
}

/* A pass of the poller, as its own thread would make. Stepping it here keeps the count the same in every run.
 */
static ALWAYS_INLINE bool pass(void)
{
    return peal_reap(poller_queue, NULL, 0, 0) == 0;
}

/* With `has_key`, each write makes its remote anew, as it would for a key that came in a message. */
static ALWAYS_INLINE bool write_batch(unsigned batch, bool has_key, bool has_slice)
{
    struct peal_queue *queue = loopback.queue;

    for (unsigned left = batch; left > 0; left--) {
        const struct peal_remote to = has_key ? peal_remote_of(sender, token.key) : remote;
        const uint64_t offset = has_key ? token.address : 0;
        if ((has_slice ? peal_write(queue, to, offset, source, 0, 0)
                       : peal_write_copy(queue, to, offset, &loopback.word, sizeof loopback.word, 0, 0)) < 0)
            return false;
    }
    peal_flush(queue);
    return true;
}

/* Both ways of sending have one completion for each batch. */
static ALWAYS_INLINE bool send_batch(unsigned batch)
{
    for (unsigned left = batch; left > 0; left--) {
        if (peal_send_copy(loopback.queue, sender, buffers_write(&buffers, 0, sent++), buffers.bytes, 0,
                           left > 1 ? PEAL_QUIET : 0) < 0)
            return false;
    }
    peal_flush(loopback.queue);
    return true;
}

static ALWAYS_INLINE bool raw_send_batch(unsigned batch)
{
    struct ibv_qp_ex *qp = raw.extended_qp;
    struct ibv_recv_wr *refused;

    if (ibv_post_recv(raw.qp, &raw.receives[BATCH - batch], &refused))
        return false;
    ibv_wr_start(qp);
    for (unsigned left = batch; left > 0; left--) {
        qp->wr_flags = left == 1 ? IBV_SEND_SIGNALED : 0;
        ibv_wr_send(qp);
        ibv_wr_set_inline_data(qp, buffers_write(&buffers, 0, sent++), buffers.bytes);
    }
    return ibv_wr_complete(qp) == 0;
}

/* Both ways of receiving take up to a batch and its completion. They return how many, or -1 for a failure. */
static ALWAYS_INLINE int receive_batch(unsigned batch)
{
    struct peal_completion events[BATCH + 1];
    const int count = peal_reap(loopback.queue, events, batch + 1, 0);

    for (int i = 0; i < count; i++) {
        if (events[i].status != 0)
            return -1;
        if (events[i].kind == PEAL_MESSAGE) {
            buffers_copy_out(&buffers, events[i].data, events[i].length);
            sequence_take_inbox(&sequence, &buffers);
            peal_release(loopback.queue, &events[i]);
        }
    }
    return count;
}

static ALWAYS_INLINE int raw_receive_batch(unsigned batch)
{
    struct ibv_cq_ex *cq = raw.extended_cq;
    unsigned count = 0;

    if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}))
        return 0;
    do {
        if (cq->status != IBV_WC_SUCCESS)
            return -1;
        if (cq->wr_id) {
            buffers_copy_out(&buffers, (void *)(uintptr_t)cq->wr_id, ibv_wc_read_byte_len(cq));
            sequence_take_inbox(&sequence, &buffers);
        }
    } while (++count <= batch && ibv_next_poll(cq) == 0);
    ibv_end_poll(cq);
    return (int)count;
}

/* The batch is a constant in each, so that little but the calls themselves is counted. */
/* clang-format off */
#define COUNTED(name, post, poll) \
    static __attribute__((noinline)) bool counted_post_##name(void) { return post; } \
    static __attribute__((noinline)) int counted_poll_##name(void) { return poll; }

COUNTED(peal_1, loopback_post(&loopback, remote, 1, 0), loopback_poll(&loopback, 1))
COUNTED(peal_16, loopback_post(&loopback, remote, BATCH, 0), loopback_poll(&loopback, BATCH))
COUNTED(quiet_16, loopback_post(&loopback, remote, BATCH, PEAL_QUIET), loopback_poll(&loopback, 1))
COUNTED(list_1, raw_post(&raw, 1) == 0, raw_poll(&raw))
COUNTED(list_16, raw_post(&raw, BATCH) == 0, raw_poll(&raw))
COUNTED(extended_1, raw_post_extended(&raw, 1) == 0, raw_poll_extended(&raw))
COUNTED(extended_16, raw_post_extended(&raw, BATCH) == 0, raw_poll_extended(&raw))
COUNTED(send_1, send_batch(1), receive_batch(1))
COUNTED(send_16, send_batch(BATCH), receive_batch(BATCH))
COUNTED(raw_send_1, raw_send_batch(1), raw_receive_batch(1))
COUNTED(raw_send_16, raw_send_batch(BATCH), raw_receive_batch(BATCH))
COUNTED(ring_1, loopback_post(&loopback, remote, 1, 0) && pass(), pass() ? loopback_poll(&loopback, 1) : -1)
COUNTED(ring_16, loopback_post(&loopback, remote, BATCH, 0) && pass(), pass() ? loopback_poll(&loopback, BATCH) : -1)
COUNTED(ring_send_1, send_batch(1) && pass(), pass() ? receive_batch(1) : -1)
COUNTED(ring_send_16, send_batch(BATCH) && pass(), pass() ? receive_batch(BATCH) : -1)
COUNTED(key_1, write_batch(1, true, false), loopback_poll(&loopback, 1))
COUNTED(key_16, write_batch(BATCH, true, false), loopback_poll(&loopback, BATCH))
COUNTED(slice_16, write_batch(BATCH, false, true), loopback_poll(&loopback, BATCH))
COUNTED(slice_key_16, write_batch(BATCH, true, true), loopback_poll(&loopback, BATCH))
COUNTED(ring_key_16, write_batch(BATCH, true, false) && pass(), pass() ? loopback_poll(&loopback, BATCH) : -1)
#define CALLS(name) counted_post_##name, counted_poll_##name

static const struct way {
    const char *name;
    uint32_t batch;
    bool (*post)(void);
    int (*poll)(void);
    enum peal_provider provider; /* none for hand-written verbs */
    bool completes_each;
    bool is_extended;
    bool sends;
    bool has_rings;
    bool has_key;
    bool has_slice;
    bool resumes;
    bool is_dc;
} ways[] = {
    {"mlx5", 1, CALLS(peal_1), PEAL_PROVIDER_MLX5, .completes_each = true},
    {"mlx5", BATCH, CALLS(peal_16), PEAL_PROVIDER_MLX5, .completes_each = true},
    {"mlx5-quiet", BATCH, CALLS(quiet_16), PEAL_PROVIDER_MLX5, .completes_each = false},
    {"verbs", 1, CALLS(peal_1), PEAL_PROVIDER_VERBS, .completes_each = true},
    {"verbs", BATCH, CALLS(peal_16), PEAL_PROVIDER_VERBS, .completes_each = true},
    {"ibv_post_send", 1, CALLS(list_1), .is_extended = false},
    {"ibv_post_send", BATCH, CALLS(list_16), .is_extended = false},
    {"ibv_wr", 1, CALLS(extended_1), .is_extended = true},
    {"ibv_wr", BATCH, CALLS(extended_16), .is_extended = true},
    {"mlx5-send", 1, CALLS(send_1), PEAL_PROVIDER_MLX5, .sends = true},
    {"mlx5-send", BATCH, CALLS(send_16), PEAL_PROVIDER_MLX5, .sends = true},
    {"mlx5-resume", 1, CALLS(send_1), PEAL_PROVIDER_MLX5, .sends = true, .resumes = true},
    {"mlx5-resume", BATCH, CALLS(send_16), PEAL_PROVIDER_MLX5, .sends = true, .resumes = true},
    {"verbs-send", BATCH, CALLS(send_16), PEAL_PROVIDER_VERBS, .sends = true},
    {"verbs-resume", BATCH, CALLS(send_16), PEAL_PROVIDER_VERBS, .sends = true, .resumes = true},
    {"ring-resume", BATCH, CALLS(ring_send_16), PEAL_PROVIDER_MLX5, .sends = true, .has_rings = true, .resumes = true},
    {"ibv_wr-send", 1, CALLS(raw_send_1), .sends = true},
    {"ibv_wr-send", BATCH, CALLS(raw_send_16), .sends = true},
    {"ring", 1, CALLS(ring_1), PEAL_PROVIDER_MLX5, .completes_each = true, .has_rings = true},
    {"ring", BATCH, CALLS(ring_16), PEAL_PROVIDER_MLX5, .completes_each = true, .has_rings = true},
    {"ring-send", 1, CALLS(ring_send_1), PEAL_PROVIDER_MLX5, .sends = true, .has_rings = true},
    {"ring-send", BATCH, CALLS(ring_send_16), PEAL_PROVIDER_MLX5, .sends = true, .has_rings = true},
    {"mlx5-key", 1, CALLS(key_1), PEAL_PROVIDER_MLX5, .completes_each = true, .has_key = true},
    {"mlx5-key", BATCH, CALLS(key_16), PEAL_PROVIDER_MLX5, .completes_each = true, .has_key = true},
    {"verbs-key", BATCH, CALLS(key_16), PEAL_PROVIDER_VERBS, .completes_each = true, .has_key = true},
    {"mlx5-slice", BATCH, CALLS(slice_16), PEAL_PROVIDER_MLX5, .completes_each = true, .has_slice = true},
    {"mlx5-slice-key", BATCH, CALLS(slice_key_16), PEAL_PROVIDER_MLX5, .completes_each = true, .has_key = true, .has_slice = true},
    {"ring-key", BATCH, CALLS(ring_key_16), PEAL_PROVIDER_MLX5, .completes_each = true, .has_rings = true, .has_key = true},
    {"dc", 1, CALLS(peal_1), PEAL_PROVIDER_MLX5, .completes_each = true, .is_dc = true},
    {"dc", BATCH, CALLS(peal_16), PEAL_PROVIDER_MLX5, .completes_each = true, .is_dc = true},
    {"dc-send", 1, CALLS(send_1), PEAL_PROVIDER_MLX5, .sends = true, .is_dc = true},
    {"dc-send", BATCH, CALLS(send_16), PEAL_PROVIDER_MLX5, .sends = true, .is_dc = true},
};
/* clang-format on */

/* Submits all that is to be outstanding, a batch to each channel in turn, and then takes every completion. */
static enum status run_cycle(const struct way *way, struct loopback_shape shape)
{
    static uint32_t turn;
    const bool has_backlog = shape.outstanding > shape.busy_channels * NIC_WINDOW ||
                             (way->is_dc && shape.outstanding > DC_INITIATORS * way->batch);
    int left = (int)(way->completes_each ? shape.outstanding : shape.outstanding / way->batch);

    left += way->sends ? (int)shape.outstanding : 0;
    for (uint32_t i = 0; i < shape.outstanding / way->batch; i++) {
        if (way->provider)
            remote = loopback.remotes[turn++ % shape.busy_channels];
        if (!way->post())
            return fail("an operation was refused: %s", peal_error());
    }
    nic_control()->settle();
    for (int count; left > 0; left -= count) {
        if ((count = way->poll()) <= 0)
            return fail(count < 0 ? "an operation failed"
                                  : "a poll found nothing, though the NIC had finished");
        if (has_backlog)
            nic_control()->settle();
    }
    return STATUS_OK;
}

static struct peal_slice allocate_word(uint32_t flags, uint64_t **word)
{
    struct peal_region region;
    void *address;

    must(peal_alloc(loopback.runtime, sizeof **word, flags, &address, &region));
    *word = address;
    return peal_slice_of(region, 0, sizeof **word);
}

/* Both ends are in one domain, so a token that was made for either works on both. */
static void open_key(void)
{
    struct peal_remote_info info = {.size = sizeof info};

    must(peal_remote_info(loopback.runtime, *loopback.remotes, &info));
    sender = info.channel;
    must(peal_export_token(loopback.runtime, sender, allocate_word(PEAL_REMOTE_WRITE, &loopback.landing),
                           &token));
}

/* Only a channel with an address can resume. Its two opening events are taken here. */
static void connect_resumably(struct peal_channel *channel)
{
    const struct peal_channel_options *options =
        PEAL_CHANNEL_OPTIONS(.queue = loopback.queue, .transport.resume_timeout_ns = PEAL_SECOND);
    struct peal_listener *listener;
    struct peal_completion event;

    must(peal_listen(loopback.runtime, "rdma://127.0.0.1:0", options, &listener));
    must(peal_connect_async(loopback.runtime, peal_listener_address(listener), options, channel));
    for (int left = 2; left > 0 && pass();
         left -= (int)must(peal_reap(loopback.queue, &event, 1, PEAL_MILLISECOND)))
        continue;
}

static void open_peal(const struct way *way, struct loopback_shape shape)
{
    struct peal_channel pair[2];

    /* No heartbeat is to fall among the instructions that are counted. */
    struct peal_config config =
        *PEAL_CONFIG(.provider = way->provider, .peer_timeout_ns = 3600 * PEAL_SECOND);
    if (way->is_dc) {
        config.receive_size = LINE_BYTES;
        config.pool_buffers = 2 * (shape.busy_channels + shape.idle_channels) + 1024;
        config.transport.qp_type = PEAL_QP_DC;
    }
    loopback = loopback_open(config, shape);
    is_time_stopped = way->is_dc;
    poller_queue = loopback.queue;
    if (way->has_rings)
        must(
            peal_queue_open(loopback.runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS), &loopback.queue));
    if (way->has_key)
        open_key();
    if (way->has_slice) {
        uint64_t *word;
        source = allocate_word(0, &word);
        *word = loopback.word;
    }
    if (!way->sends)
        return;
    const struct peal_channel_options *options = PEAL_CHANNEL_OPTIONS(.queue = loopback.queue);

    if (way->resumes)
        connect_resumably(pair);
    else
        connect_pair(loopback.runtime, options, loopback.runtime, options, pair);
    if (!pass())
        die("%s", peal_error());
    sender = pair[0];
    /* A pool lends a channel its credits as it becomes busy. */
    for (unsigned left = way->is_dc ? LEAST_OPS : 0; left > 0; left--) {
        if (!send_batch(1))
            die("%s", peal_error());
        for (int round = 0; round < 3; round++) {
            nic_control()->settle();
            receive_batch(1);
        }
    }
}

static void open_raw(const struct way *way)
{
    struct peal_device_choice device = {.size = sizeof device};

    must(peal_device_find(NULL, &device, 1));
    raw_open(&raw, &device,
             way->sends         ? RAW_EXTENDED_SENDS
             : way->is_extended ? RAW_EXTENDED_WRITES
                                : RAW_LISTED_WRITES);
}

/* Prints the number of operations that were counted. */
static enum status count(const struct way *way, struct loopback_shape shape)
{
    const uint32_t least_ops = way->batch == 1 ? LEAST_OPS : LEAST_CYCLES * BATCH;
    struct nic_counters before, after;
    uint64_t ops = 0;

    nic_control()->pause();
    if (way->provider)
        open_peal(way, shape);
    else
        open_raw(way);
    if (run_cycle(way, shape))
        return STATUS_FAILED;
    nic_control()->counters(NIC_ALL, &before);
    CALLGRIND_START_INSTRUMENTATION;
    for (; ops < least_ops; ops += shape.outstanding) {
        if (run_cycle(way, shape))
            return STATUS_FAILED;
    }
    CALLGRIND_STOP_INSTRUMENTATION;
    nic_control()->counters(NIC_ALL, &after);

    const uint64_t marks = way->is_dc ? 2 * ops / way->batch : 0; /* around each doorbell's writes */
    if (way->sends ? sequence.count != sent || sequence.wrong
                   : after.work_requests - before.work_requests != ops + marks ||
                         *(way->provider ? loopback.landing : raw.landing) != UINT64_MAX)
        return fail("the NIC did not carry out %" PRIu64 " operations", ops);
    printf("%" PRIu64 "\n", ops);
    return STATUS_OK;
}

static __attribute__((noinline)) bool counted_publish(struct peal_feed *feed)
{
    return peal_publish(feed, buffers_write(&buffers, 0, sent++), buffers.bytes) > 0;
}

/* The subscribers spin, and read only afterwards. */
static enum status count_publishing(uint32_t subscribers)
{
    char address[64];
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_feed *feed;
    struct peal_completion event;

    snprintf(address, sizeof address, "shm://peal-count-%d", getpid());
    must(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .direct_pollers = 1, .idle = PEAL_IDLE_SPIN),
                   &runtime));
    must(peal_queue_open(runtime, NULL, &queue));
    must(peal_feed_open(runtime, address, NULL, &feed));
    for (uint32_t i = 0; i < subscribers; i++)
        must(peal_subscribe(runtime, address, PEAL_SUBSCRIPTION_OPTIONS(.queue = queue), &sender));
    CALLGRIND_START_INSTRUMENTATION;
    while (sent < LEAST_OPS) {
        if (!counted_publish(feed))
            return fail_as_peal_did();
    }
    CALLGRIND_STOP_INSTRUMENTATION;
    for (uint64_t left = sent * subscribers; left > 0; left--) {
        if (peal_reap(queue, &event, 1, 20 * PEAL_SECOND) != 1 || event.kind != PEAL_MESSAGE)
            return fail("%" PRIu64 " messages did not reach their subscribers", left);
        peal_release(queue, &event);
    }
    printf("%" PRIu64 "\n", sent);
    return STATUS_OK;
}

static uint32_t number_in(const char *word)
{
    return (uint32_t)strtoul(word, NULL, 10);
}

static enum status run(int argc, char **argv)
{
    if (argc != 6 || !nic_control())
        return refuse(
            "usage: tests/lab/nic/run peal-count WAY BATCH OUTSTANDING BUSY_CHANNELS IDLE_CHANNELS");
    const struct loopback_shape shape = {number_in(argv[4]), number_in(argv[5]), number_in(argv[3]), 0};
    const uint32_t batch = number_in(argv[2]);

    if (batch < 1 || shape.busy_channels < 1 || shape.outstanding < 1 || shape.outstanding % batch != 0)
        return refuse("whole batches must be outstanding, on at least one channel");
    if (strcmp(argv[1], "publish") == 0)
        return count_publishing(shape.busy_channels);
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        if (strcmp(ways[i].name, argv[1]) == 0 && ways[i].batch == batch)
            return count(&ways[i], shape);
    }
    return refuse("no way is named '%s' and has batches of %s", argv[1], argv[2]);
}

int main(int argc, char **argv)
{
    return conclude("peal-count", run(argc, argv));
}
