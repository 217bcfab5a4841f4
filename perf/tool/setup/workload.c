/* Sizes a test's windows, queues and buffers, and makes and checks its payloads. */
#include "perf/tool/setup/workload.h"

#include "perf/common/harness/scramble.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    THREAD_WINDOW = 256,
    BUFFER_BUDGET_BYTES = 8 << 20, /* large messages get fewer buffers, so that they stay in the cache */
    MAX_DEVICE_DEPTH = 1024,
    MIN_QUEUE_DEPTH = 1024,
    MAX_OUTSTANDING = 1 << 20,
    FEED_HISTORY = 4096,
    FEED_MESSAGE_BYTES = 1 << 20, /* the library's limit */
    CHANNEL_SHARES = 4,           /* a channel may fill a quarter of a queue */
};

static uint64_t clamp(uint64_t value, uint64_t least, uint64_t most)
{
    return MAX(least, MIN(value, most));
}

static uint64_t choose_window(const struct settings *settings, const struct workload *workload)
{
    if (settings->test == TEST_LATENCY && settings->rate == 0)
        return settings->batch;
    if (settings->window)
        return settings->window;
    const uint64_t share = THREAD_WINDOW / howmany(workload->flows, workload->threads);

    return clamp(BUFFER_BUDGET_BYTES / workload->stride / workload->flows, 2 * settings->batch,
                 MAX(share, 2 * settings->batch));
}

static enum status choose_depths(const struct settings *settings, struct workload *workload)
{
    const uint64_t on_channel = workload->window * workload->sharers * (workload->announces_writes ? 2 : 1);
    const uint64_t send_depth = settings->file.send_depth
                                    ? settings->file.send_depth
                                    : clamp(on_channel, MAX(16, 128 / workload->channels), MAX_DEVICE_DEPTH);
    const uint64_t buffers = BUFFER_BUDGET_BYTES / workload->stride / workload->channels;
    /* An echo keeps its place in the target's queue until its CQE, which may come after it has arrived. */
    const uint64_t in_queue = on_channel + (workload->echoes ? send_depth : 0);
    const uint64_t needed = in_queue * MAX(CHANNEL_SHARES, workload->channels);

    if (needed > MAX_OUTSTANDING)
        return refuse("too many operations would be outstanding; lower --window, --batch or --channels");
    workload->send_depth = (uint32_t)send_depth;
    /* Twice the window, so that a batch seldom has to be split for want of credits. */
    workload->receive_depth = (uint32_t)clamp(MAX(64, 2 * on_channel), 2, MIN(buffers, MAX_DEVICE_DEPTH));
    for (workload->queue_depth = MIN_QUEUE_DEPTH; workload->queue_depth < needed;)
        workload->queue_depth *= 2;
    return STATUS_OK;
}

static enum status check_memory(const struct workload *workload, uint64_t evict_bytes)
{
    const double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    const uint64_t receives = workload->op == OP_SEND ? workload->channels * workload->receive_depth : 0;
    const uint64_t slots = workload->flows * (workload->local_slots + workload->remote_slots);
    const double needed = (double)workload->stride * (double)(2 + 2 * receives + slots) +
                          (double)(evict_bytes * workload->threads);

    if (needed > installed / 2)
        return refuse("the buffers would take %s, over half of this machine's memory; lower --size, "
                      "--channels or --batch",
                      format_bytes(needed).text);
    return STATUS_OK;
}

enum status workload_make(const struct settings *settings, struct workload *workload)
{
    const uint64_t channels = settings->channels ? settings->channels : settings->threads;
    struct mix mix = mix_of_one(settings->size);

    if (settings->mix && mix_parse(settings->mix, &mix))
        return STATUS_USAGE;
    *workload = (struct workload){
        .op = settings->op,
        .verify = settings->verify,
        .served = settings->served,
        .traced = settings->breakdown,
        .echoes = !op_is_one_sided(settings->op) && settings->test == TEST_LATENCY,
        .announces_writes = settings->op == OP_WRITE && settings->verify,
        .mix = mix,
        .size = mix_largest(&mix),
        .stride = howmany(MAX(mix_largest(&mix), 1), WORKLOAD_LINE_BYTES) * WORKLOAD_LINE_BYTES,
        .batch = settings->batch,
        .threads = settings->threads,
        .channels = channels,
        .flows = MAX(settings->threads, channels),
        .sharers = howmany(settings->threads, channels),
        .subscribers = settings->op == OP_PUBLISH ? MAX(settings->subscribers, 1) : 0,
    };
    if (workload->op == OP_PUBLISH && workload->size >= FEED_MESSAGE_BYTES)
        return refuse("--op publish takes sizes below 1M");
    workload->window = choose_window(settings, workload);
    if (choose_depths(settings, workload))
        return STATUS_USAGE;
    if (workload->op == OP_READ || (workload->echoes && workload_is_shared(workload)))
        workload->local_slots = workload->verify ? workload->window : 1;
    /*
     * The send that announces a write needs a credit, and holds back later writes. So the target is never
     * more than its receive depth behind, and one more slot keeps a write off any that it has yet to check.
     */
    if (op_is_one_sided(workload->op) && workload->op != OP_READ)
        workload->remote_slots = workload->announces_writes ? workload->receive_depth + 1 : 1;
    return check_memory(workload, settings->evict_bytes);
}

struct text workload_feed_address(struct peal_runtime *runtime, uint64_t test_id, bool is_reply)
{
    struct peal_runtime_info info = {.size = sizeof info};

    /* The groups are of RFC 2365's local scope. */
    if (peal_runtime_info(runtime, &info) == 0 && info.provider != PEAL_PROVIDER_SHM)
        return text_of("mcast://239.255.%d.%u:%u", 76 + is_reply, (uint8_t)test_id,
                       (uint16_t)(test_id >> 8) | 1U);
    return text_of("shm://peal-perf-%s-%016" PRIx64, is_reply ? "replies" : "feed", test_id);
}

/* The history holds a window and a fence, so that no message which awaits an echo is lost. */
enum status workload_open_feed(const struct workload *workload, struct peal_runtime *runtime,
                               uint64_t test_id, bool is_reply, struct peal_feed **feed)
{
    const uint64_t history =
        MAX(MIN(BUFFER_BUDGET_BYTES / workload->stride, FEED_HISTORY), workload->window + 1);
    const struct peal_feed_options *options =
        PEAL_FEED_OPTIONS(.history = (uint32_t)history,
                          .message_size = (uint32_t)MAX(workload->size + 1, sizeof(uint64_t)));

    return peal_feed_open(runtime, workload_feed_address(runtime, test_id, is_reply).text, options, feed) < 0
               ? fail_as_peal_did()
               : STATUS_OK;
}

uint64_t workload_remote_offset(const struct workload *workload, uint64_t flow, uint64_t sequence)
{
    /* All threads add to one word, which tests atomicity. Compare-swaps need a word for each flow. */
    if (workload->op == OP_FETCH_ADD || workload->remote_slots == 0)
        return 0;
    return (flow * workload->remote_slots + sequence % workload->remote_slots) * workload->stride;
}

enum status pattern_make(struct peal_runtime *runtime, const struct workload *workload, uint32_t region_flags,
                         struct pattern *pattern)
{
    const uint64_t length = workload->stride + MIX_PERIOD;
    void *memory;

    if (peal_alloc(runtime, length, region_flags, &memory, &pattern->region) < 0)
        return fail_as_peal_did();
    uint8_t *bytes = memory;

    for (uint64_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)(scramble(i / 8) >> i % 8 * 8);
    pattern->bytes = bytes;
    return STATUS_OK;
}

void pattern_attach(const struct pattern *pattern, const struct peal_slice *payload, struct peal_op *op)
{
    if (payload->length <= PEAL_COPY_MAX) {
        op->data = pattern->bytes + payload->offset;
        op->length = payload->length;
    } else {
        op->slices = payload;
        op->slice_count = 1;
    }
}

enum status pattern_check(const struct pattern *pattern, const struct workload *workload, uint64_t offset,
                          const void *data, uint64_t length)
{
    if (offset >= MIX_PERIOD)
        return fail("no payload starts at %" PRIu64, offset);
    if (length != mix_size(&workload->mix, offset))
        return fail("%" PRIu64 " bytes arrived in place of %" PRIu64, length,
                    mix_size(&workload->mix, offset));
    const uint8_t *expected = pattern->bytes + offset, *found = data;
    uint64_t wrong = 0;

    if (length == 0 || memcmp(found, expected, length) == 0)
        return STATUS_OK;
    while (wrong < length - 1 && found[wrong] == expected[wrong])
        wrong++;
    return fail("byte %" PRIu64 " of %" PRIu64 " is 0x%02x, not 0x%02x", wrong, length, found[wrong],
                expected[wrong]);
}
