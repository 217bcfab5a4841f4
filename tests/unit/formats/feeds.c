/* The frames by which a subscriber joins a feed on shm. */
#include "tests/unit/formats/sample.h"

#include "runtime/feed/joining.h"

Test(feeds, subscribe)
{
    struct join_request request = {.format = 7, .may_sleep = 1, .peer_timeout_ns = 10 * PEAL_SECOND};
    struct wire wire;

    wire_start_encoding(&wire, WIRE_SUBSCRIBE);
    join_request_fields(&wire, &request);
    check_frame_sample(SAMPLES "feed-subscribe.hex", wire.bytes, wire_finish_encoding(&wire));
}

Test(feeds, shape)
{
    struct feed_shape shape = {.history = 4096, .message_size = 256};
    struct wire wire;

    wire_start_encoding(&wire, WIRE_FEED);
    feed_shape_fields(&wire, &shape);
    check_frame_sample(SAMPLES "feed-shape.hex", wire.bytes, wire_finish_encoding(&wire));
}
