/* A feed's address, and the frames by which a subscriber joins it. Any thread but a poller. */
#include "runtime/feed/joining.h"

#include <stdio.h>

#include "runtime/connect/handshake/address.h"
#include "verbs/base/error.h"
#include "verbs/net/users.h"

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

int feed_address_read(const char *text, const char *user, struct socket_address *address, uid_t *uid)
{
    struct address parsed;
    uid_t owner;

    if (text && !starts_with(text, "shm://"))
        return refuse(EINVAL, "\"%.200s\" is not a feed's address: use shm://NAME or mcast://GROUP:PORT",
                      text);

    int result = address_parse(&parsed, text);
    if (result < 0 || (user && (result = user_look_up(user, &parsed.user)) < 0) ||
        (result = user_outer_id(parsed.user, &owner)) < 0)
        return result;
    *address = socket_abstract_address("peal/feed/%u/%s", owner, parsed.name);
    *uid = parsed.user;
    return 0;
}

struct binding feed_binding(const struct socket_address *address)
{
    return (struct binding){&address->storage, address->length};
}

void join_request_fields(struct wire *wire, struct join_request *request)
{
    wire_u32(wire, &request->format);
    wire_u32(wire, &request->may_sleep);
    wire_u64(wire, &request->peer_timeout_ns);
}

void feed_shape_fields(struct wire *wire, struct feed_shape *shape)
{
    wire_u32(wire, &shape->history);
    wire_u32(wire, &shape->message_size);
}

int feed_shape_check(struct feed_shape shape)
{
    if (shape.history < 1 || shape.history > FEED_HISTORY_MAX)
        return refuse(EINVAL, "history is %u, and must be from 1 to %d", shape.history, FEED_HISTORY_MAX);
    if (shape.message_size < 1 || shape.message_size > FEED_MESSAGE_MAX)
        return refuse(EINVAL, "message_size is %u, and must be from 1 to %d", shape.message_size,
                      FEED_MESSAGE_MAX);
    return 0;
}
