/*
 * The records of a stream, given in pieces to a live channel on tcp that has every kind of request under way.
 * No byte lands outside what the peer may write, each operation completes once, every region is let go, and
 * all that the channel sends in return decodes.
 *
 * An input is a struct shape, and then the stream.
 */
#include <stdlib.h>

#include "runtime/control/state.h"
#include "tests/unit/fuzz/common/fuzz.h"
#include "verbs/soft/stream.h"

#define PATIENCE_NS (20 * PEAL_SECOND)

enum {
    INPUT_BYTES = 10000,
    REGION_BYTES = 3 * STREAM_BUFFERED_BYTES,
    RECEIVES = 3,
    RECEIVE_BYTES = 100,
    FILLER = 0x55, /* finishes a long payload, so that an input need not hold it */
    PEER_ADDRESS = 1,
};

/* An input's keys are these numbers, since the real ones differ from run to run. */
enum key_name {
    OPEN_REGION,
    READ_ONLY_REGION,
    KEY_NAMES
};

struct shape {
    uint8_t flags;    /* of the channel: 1 for its own receives, 2 for the shared pool */
    uint8_t requests; /* a bit for each that it submits */
    uint8_t piece_in; /* the most that one call moves; 0 for no limit */
    uint8_t piece_out;
};

struct area {
    uint8_t *bytes;
    struct peal_region region;
};

static struct peal_runtime *runtime;
static struct peal_queue *queue;
static struct shape shape;
static struct area open_area, read_only_area, local_area;

static struct {
    uint8_t bytes[INPUT_BYTES];
    size_t length, taken, filled;
} input;

static struct {
    uint8_t header[STREAM_HEADER_MAX];
    size_t header_bytes, payload_left;
} output;

static ssize_t give_input(struct stream *stream, const struct iovec *iovs, uint32_t count)
{
    const bool fills = input.taken == input.length;
    const size_t left = fills ? MIN(stream->left, REGION_BYTES - input.filled) : input.length - input.taken;
    const size_t most = shape.piece_in && !fills ? MIN(left, shape.piece_in) : left;
    size_t given = 0;

    for (const struct iovec *iov = iovs; iov < iovs + count; iov++) {
        const size_t length = MIN(iov->iov_len, most - given);
        /* All of it must be the stream's to write, however little comes. */
        memset(iov->iov_base, FILLER, iov->iov_len);
        if (!fills)
            memcpy(iov->iov_base, input.bytes + input.taken + given, length);
        given += length;
    }
    *(fills ? &input.filled : &input.taken) += given;
    return given > 0 ? (ssize_t)given : -ECONNRESET;
}

static void check_output(uint8_t byte)
{
    struct stream_record record;

    if (output.payload_left > 0) {
        output.payload_left--;
        return;
    }
    output.header[output.header_bytes++] = byte;

    const int result = stream_record_decode(&record, output.header, output.header_bytes);
    REQUIRE(result >= 0);
    if (result > 0) {
        REQUIRE(record.type != STREAM_BEAT && record.address == PEER_ADDRESS);
        output.header_bytes = 0;
        output.payload_left = record.length;
    }
}

static ssize_t take_output(struct stream *stream, const struct iovec *iovs, uint32_t count)
{
    const size_t most = shape.piece_out ? 16 * (size_t)shape.piece_out : SIZE_MAX;
    size_t taken = 0;

    (void)stream;
    for (const struct iovec *iov = iovs; iov < iovs + count; iov++)
        for (size_t i = 0; i < iov->iov_len && taken < most; i++, taken++)
            check_output(((const uint8_t *)iov->iov_base)[i]);
    return (ssize_t)taken;
}

static void ignore(struct stream *stream)
{
    (void)stream;
}

static const struct stream_carrier carrier = {
    .send = take_output, .receive = give_input, .await_room = ignore, .failed = ignore};

static void close_runtime(void)
{
    peal_close(runtime);
}

static void add_seed(struct shape seed_shape, const struct stream_record *records, size_t count)
{
    static uint8_t bytes[INPUT_BYTES];
    size_t length = sizeof seed_shape;

    memset(bytes, 0, sizeof bytes);
    memcpy(bytes, &seed_shape, length);
    for (const struct stream_record *record = records; record < records + count; record++)
        length += stream_record_encode(*record, bytes + length) +
                  (record->length <= STREAM_BUFFERED_BYTES ? record->length : 0);
    fuzz_seed(bytes, length);
}

void fuzz_start(void)
{
    static const struct stream_record requests[] = {
        {STREAM_SEND, .length = 8, .credits = RECEIVES},
        {STREAM_SEND, STREAM_MORE, .length = 8},
        {STREAM_SEND, STREAM_IMMEDIATE, .length = 8},
        {STREAM_WRITE, STREAM_MORE, .length = 8, .details.size = 16},
        {STREAM_WRITE, STREAM_IMMEDIATE, .length = 8, .details.offset = 8, .details.size = 8,
         .details.whole = 16},
        {STREAM_READ, .details.key = READ_ONLY_REGION, .details.size = 3000},
        {STREAM_FETCH_ADD, .details.operand = 1},
        {STREAM_COMPARE_SWAP, .details.offset = 8},
        {STREAM_MASKED_FETCH_ADD, .length = sizeof(struct masked_operands), .details.size = 8},
        {STREAM_WRITE, .length = REGION_BYTES, .details.size = REGION_BYTES},
    };
    static const struct stream_record answers[] = {
        {STREAM_STATUS, .credits = RECEIVES, .acks = 1, .immediate = 1},
        {STREAM_DATA, .length = 8, .credits = RECEIVES, .acks = 1},
        {STREAM_DATA, STREAM_MORE, .length = 4, .credits = RECEIVES, .acks = 2},
        {STREAM_DATA, .length = 4, .credits = RECEIVES, .acks = 2, .position = 1},
        {STREAM_DATA, .length = REGION_BYTES / 2, .credits = RECEIVES, .acks = 3},
    };

    REQUIRE(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_TCP, .device = "lo", .direct_pollers = 1,
                                  .receive_size = RECEIVE_BYTES),
                      &runtime) == 0);
    REQUIRE(atexit(close_runtime) == 0);
    REQUIRE(peal_queue_open(runtime, NULL, &queue) == 0);
    for (uint8_t flags = 0; flags < 3; flags++) {
        add_seed((struct shape){flags, 0, flags * 7, flags}, requests, ARRAY_LENGTH(requests));
        add_seed((struct shape){flags, UINT8_MAX, flags * 7, 0}, answers, ARRAY_LENGTH(answers));
    }
    for (uint32_t reason = CLOSE_ORDERLY; reason <= CLOSE_TOO_LONG; reason++)
        add_seed((struct shape){.requests = UINT8_MAX},
                 &(struct stream_record){STREAM_CLOSE, .immediate = reason}, 1);
}

/* From the heap, so that the sanitizer sees an overrun. Returns its key. */
static uint64_t area_open(struct area *area, uint32_t rights)
{
    static struct descriptor descriptor;
    uint8_t bytes[PEAL_DESCRIPTOR_MAX];

    REQUIRE((area->bytes = calloc(1, REGION_BYTES)));
    REQUIRE(peal_register(runtime, area->bytes, REGION_BYTES, rights, &area->region) == 0);
    if (!rights)
        return 0;
    REQUIRE(descriptor_decode(&descriptor, bytes,
                              (size_t)peal_export(runtime, area->region, bytes, sizeof bytes)) == 0);
    return descriptor.shm_key;
}

static void area_close(const struct area *area)
{
    REQUIRE(peal_deregister(runtime, area->region, PATIENCE_NS) == 0);
    free(area->bytes);
}

/* An input counts from 0, and names the channel by 0. */
static void translate(uint32_t address, const uint64_t keys[KEY_NAMES])
{
    struct stream_record record;

    for (size_t at = 0; at < input.length;) {
        const int header_bytes = stream_record_decode(&record, input.bytes + at, input.length - at);
        if (header_bytes <= 0)
            return;
        if (record.type != STREAM_BEAT) {
            record.address ^= address;
            record.credits += COUNTER_ORIGIN;
            record.acks += COUNTER_ORIGIN;
            if (header_bytes == STREAM_HEADER_MAX && record.details.key < KEY_NAMES)
                record.details.key = keys[record.details.key];
            (void)stream_record_encode(record, input.bytes + at);
        }
        at += (size_t)header_bytes + (record.type == STREAM_BEAT ? 0 : record.length);
    }
}

/* The peer has the greater id, so it is the one to dial, and this runtime calls nobody. */
static struct connection *join(struct stream *stream, struct peal_channel channel)
{
    struct connection *connection = &channel_at(&runtime->set, channel.id)->connection;
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    struct endpoint endpoint;

    REQUIRE(endpoint_decode(&endpoint, bytes, (size_t)peal_endpoint(runtime, channel, bytes, sizeof bytes)) ==
            0);
    memset(&endpoint.runtime, 0xff, sizeof endpoint.runtime);
    endpoint.address = PEER_ADDRESS;
    stream_init(stream, &carrier, streams_of(connection->source));
    stream_attach(stream);
    stream_bind(stream, connection->address, &(struct stream_peer){endpoint.runtime, PEER_ADDRESS}, true);
    REQUIRE(peal_handshake(runtime, channel, bytes,
                           (size_t)endpoint_encode(&endpoint, bytes, sizeof bytes)) == 0);
    return connection;
}

static struct peal_slice local(uint64_t offset, uint64_t length)
{
    return peal_slice_of(local_area.region, offset, length);
}

/* Returns how many completions are owed. Each buffer that the peer fills ends where the area does. */
static uint32_t submit(struct peal_channel channel)
{
    const struct peal_remote remote = peal_remote_of(channel, 1);
    const struct peal_slice halves[] = {local(0, REGION_BYTES / 4),
                                        local(3 * REGION_BYTES / 4, REGION_BYTES / 4)};
    const struct peal_slice last_word = local(REGION_BYTES - 8, 8);
    const struct peal_op ops[] = {
        {PEAL_WRITE, .remote = remote, .slices = halves, .slice_count = 2},
        {PEAL_FETCH_ADD, .remote = remote},
        {PEAL_READ, .remote = remote, .slices = &last_word, .slice_count = 1},
        {PEAL_READ, .remote = remote, .slices = halves, .slice_count = 2},
        {PEAL_SEND, PEAL_FENCE, .channel = channel, .slices = &last_word, .slice_count = 1},
    };
    uint32_t owed = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(ops); i++) {
        if (shape.requests & 1U << i) {
            REQUIRE(peal_submit(queue, &ops[i], 1, NULL) > 0);
            owed++;
        }
    }
    for (uint32_t i = 0; shape.flags % 3 == 1 && i < RECEIVES; i++, owed++)
        REQUIRE(peal_receive(queue, channel, i == 0 ? last_word : local(0, REGION_BYTES), 0, 0) > 0);
    return owed;
}

static void play(struct stream *stream, uint32_t owed)
{
    for (bool is_closed = false; !is_closed || owed > 0;) {
        struct peal_completion event;

        stream_has_room(stream);
        stream_has_input(stream);
        if (peal_reap(queue, &event, 1, 0) == 0)
            continue;
        if (event.kind == PEAL_MESSAGE) {
            REQUIRE(!is_closed && (event.flags & PEAL_WRITTEN || event.length <= RECEIVE_BYTES));
            REQUIRE(peal_release(queue, &event) == 0);
        } else if (event.kind == PEAL_CLOSED) {
            REQUIRE(!is_closed && event.status < 0);
            is_closed = true;
        } else {
            REQUIRE(owed-- > 0 && (event.flags & PEAL_WRITTEN || event.length <= REGION_BYTES));
        }
    }
}

void fuzz_one(const uint8_t *bytes, size_t length)
{
    static const uint32_t channel_flags[] = {0, PEAL_OWN_RECEIVES, PEAL_SHARED_POOL};
    static const uint8_t zeroes[REGION_BYTES];
    static struct stream the_stream;
    struct peal_channel channel;

    if (length < sizeof shape || length > INPUT_BYTES)
        return;
    memcpy(&shape, bytes, sizeof shape);
    input.length = length - sizeof shape;
    input.taken = input.filled = output.header_bytes = output.payload_left = 0;
    memcpy(input.bytes, bytes + sizeof shape, input.length);

    const uint64_t keys[KEY_NAMES] = {
        area_open(&open_area, PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC | PEAL_CPU_ATOMICS),
        area_open(&read_only_area, PEAL_REMOTE_READ)};
    struct stream *stream = memset(&the_stream, 0, offsetof(struct stream, stage));
    (void)area_open(&local_area, 0);
    REQUIRE(peal_prepare(runtime,
                         PEAL_CHANNEL_OPTIONS(.queue = queue, .flags = channel_flags[shape.flags % 3],
                                              .receive_depth = RECEIVES, .timeout_ns = PEAL_MILLISECOND),
                         &channel) == 0);
    translate(join(stream, channel)->address, keys);
    play(stream, submit(channel));
    REQUIRE(memcmp(read_only_area.bytes, zeroes, REGION_BYTES) == 0);
    /* The stream outlives a channel that has failed, and may still have that channel's replies to send. */
    area_close(&open_area);
    area_close(&read_only_area);
    area_close(&local_area);
    stream_fail(stream, -ECONNRESET);
    stream_destroy(stream);
}
