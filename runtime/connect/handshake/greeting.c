/* Encodes and decodes the frames of a handshake. Runs on the control thread. */
#include "runtime/connect/handshake/greeting.h"

#include <ctype.h>
#include <string.h>

#include "verbs/base/error.h"

enum {
    /* All of a frame but its body. */
    GREETING_OVERHEAD = WIRE_HEADER_BYTES + 4 * sizeof(uint32_t) + PEAL_PRIVATE_MAX,
};

struct greeting {
    uint32_t refusal; /* an errno, or 0 */
    uint32_t length;
    char body[512]; /* an encoded endpoint, or a reason */
    struct private_data data;
};

static void greeting_fields(struct wire *wire, struct greeting *greeting)
{
    wire_u32(wire, &greeting->refusal);
    wire_blob(wire, greeting->body, &greeting->length, sizeof greeting->body);
    wire_blob(wire, greeting->data.bytes, &greeting->data.length, PEAL_PRIVATE_MAX);
}

static void rails_fields(struct wire *wire, struct rails_greeting *rails)
{
    wire_u32(wire, &rails->count);
    wire_u32(wire, &rails->domain);
    wire_u16(wire, &rails->port_everywhere);
    for (uint32_t i = 0; i < MIN(rails->count, (uint32_t)RAILS_MAX); i++) {
        wire_u32(wire, &rails->ports[i].speed_mbps);
        wire_bytes(wire, rails->ports[i].gid, sizeof rails->ports[i].gid);
    }
}

static void resume_fields(struct wire *wire, struct resume_greeting *resume)
{
    struct tally *tally = &resume->tally;

    wire_u64(wire, &resume->token[0]);
    wire_u64(wire, &resume->token[1]);
    wire_u32(wire, &resume->attempt);
    wire_u32(wire, &resume->to);
    wire_u8(wire, &resume->is_early);
    wire_u32(wire, &tally->messages);
    wire_u32(wire, &tally->atomics);
    for (size_t i = 0; i < RESULTS_KEPT; i++)
        for (size_t word = 0; word < MASKED_WORDS_MAX; word++)
            wire_u64(wire, &tally->results[i][word]);
    rails_fields(wire, &resume->rails);
}

static void encode(struct wire *wire, enum wire_type type, struct greeting *greeting,
                   const struct private_data *data)
{
    if (data)
        greeting->data = *data;
    wire_start_encoding(wire, type);
    greeting_fields(wire, greeting);
}

void greeting_encode(struct wire *wire, enum wire_type type, const struct endpoint *endpoint,
                     const struct private_data *data)
{
    struct greeting greeting = {0};

    _Static_assert(sizeof greeting.body >= PEAL_ENDPOINT_MAX, "encoding cannot fail");
    if (endpoint)
        greeting.length = (uint32_t)endpoint_encode(endpoint, greeting.body, sizeof greeting.body);
    encode(wire, type, &greeting, data);
}

void greeting_encode_refusal(struct wire *wire, int cause, const struct private_data *data, size_t capacity)
{
    struct greeting greeting = {.refusal = (uint32_t)-cause};

    greeting.length =
        (uint32_t)strnlen(peal_error(), MIN(sizeof greeting.body, capacity - GREETING_OVERHEAD));
    memcpy(greeting.body, peal_error(), greeting.length);
    encode(wire, WIRE_WELCOME, &greeting, data);
}

int greeting_decode(struct wire *wire, struct endpoint *endpoint, struct private_data *data)
{
    struct greeting greeting = {0};

    greeting_fields(wire, &greeting);

    const int result = wire_finish_decoding(wire);
    if (result < 0)
        return result;
    *data = greeting.data;
    if (greeting.refusal == 0)
        return endpoint ? endpoint_decode(endpoint, greeting.body, greeting.length) : 0;

    /* The text comes from an unproven peer, and may end up on a terminal. */
    for (uint32_t i = 0; i < greeting.length; i++)
        if (!isprint((unsigned char)greeting.body[i]))
            greeting.body[i] = '?';

    const bool is_passed_on =
        greeting.refusal == EPROTONOSUPPORT || greeting.refusal == EACCES || greeting.refusal == ESTALE;
    return refuse(is_passed_on ? (int)greeting.refusal : ECONNREFUSED, "the listener refused: %.*s",
                  (int)greeting.length, greeting.body);
}

int greeting_take_open_refusal(struct wire *wire)
{
    struct private_data unproven;
    uint32_t refusal = 0;

    wire_u32(wire, &refusal);
    /* To a release without secrets, a challenge is no handshake. A true -ESTALE is sealed. */
    if (refusal == 0 || refusal == EBADMSG || refusal == ESTALE)
        return refuse(EACCES, "this runtime has a secret_file, and the listener proves no secret");
    wire->position = WIRE_HEADER_BYTES;
    return greeting_decode(wire, NULL, &unproven);
}

int greeting_check_answer(struct session *session, const struct secret *secret, struct binding binding,
                          struct wire *wire)
{
    if (wire->type == WIRE_WELCOME)
        return greeting_take_open_refusal(wire);

    const int result = wire_check_type(wire, WIRE_CHALLENGE);
    return result < 0 ? result : session_check_answer(session, secret, binding, wire);
}

int greeting_send(int fd, struct session *session, enum wire_type type, const struct endpoint *endpoint,
                  const struct private_data *data, const struct resume_greeting *resume)
{
    struct resume_greeting fields = resume ? *resume : (struct resume_greeting){0};
    struct wire wire;

    greeting_encode(&wire, type, endpoint, data);
    if (fields.token[0] != 0)
        resume_fields(&wire, &fields);
    return session_send(fd, session, &wire, -1);
}

int greeting_take(struct wire *wire, const struct session *session, enum wire_type type,
                  struct endpoint *endpoint, struct private_data *data, struct resume_greeting *resume)
{
    int result;

    *resume = (struct resume_greeting){0};
    if (!session || !session->is_open)
        result = type == WIRE_HELLO && wire->type == WIRE_CHALLENGE ? refuse_challenge()
                                                                    : wire_check_type(wire, type);
    else if (type == WIRE_WELCOME && wire->type == WIRE_WELCOME)
        return greeting_take_open_refusal(wire);
    else
        result = session_unseal(session, type, wire);
    if (result < 0 || (result = greeting_decode(wire, endpoint, data)) < 0 || wire->position == wire->end)
        return result;
    resume_fields(wire, resume);
    return wire_finish_decoding(wire);
}

int greeting_read(int fd, const struct session *session, struct frame_reader *reader, enum wire_type type,
                  struct endpoint *endpoint, struct private_data *data, struct resume_greeting *resume)
{
    struct wire wire;
    const int result = frame_read(fd, reader, WIRE_ANY, &wire);

    *data = (struct private_data){0};
    return result < 0 ? result : greeting_take(&wire, session, type, endpoint, data, resume);
}

int ready_send(int fd, bool has_control_socket)
{
    uint32_t field = has_control_socket;
    struct wire wire;

    greeting_encode(&wire, WIRE_READY, NULL, NULL);
    wire_u32(&wire, &field);
    return frame_send(fd, &wire, -1);
}

int ready_read(int fd, struct frame_reader *reader, bool *has_control_socket)
{
    uint32_t field = 0;
    struct wire wire;
    struct private_data none;
    int result = frame_read(fd, reader, WIRE_READY, &wire);

    if (result < 0 || (result = greeting_decode(&wire, NULL, &none)) < 0)
        return result;
    wire_u32(&wire, &field);
    *has_control_socket = field != 0;
    return wire_finish_decoding(&wire);
}
