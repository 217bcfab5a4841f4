/* Encodes and decodes the frames of connecting. */
#include "runtime/greeting.h"

#include <ctype.h>
#include <string.h>

#include "runtime/connection.h"
#include "verbs/error.h"

struct greeting {
    uint32_t refusal; /* an errno, or 0 */
    uint32_t length;
    char body[512]; /* an encoded endpoint, or a reason */
};

static void greeting_fields(struct wire *wire, struct greeting *greeting)
{
    wire_u32(wire, &greeting->refusal);
    wire_blob(wire, greeting->body, &greeting->length, sizeof greeting->body);
}

static int send_frame(int fd, enum wire_type type, struct greeting *greeting)
{
    struct wire wire;

    wire_start_encoding(&wire, type);
    greeting_fields(&wire, greeting);
    return frame_send(fd, &wire, -1);
}

int greeting_send(int fd, enum wire_type type, const struct endpoint *endpoint)
{
    struct greeting greeting = {0};
    const int length = endpoint ? endpoint_encode(endpoint, greeting.body, sizeof greeting.body) : 0;

    greeting.length = (uint32_t)length;
    return length < 0 ? length : send_frame(fd, type, &greeting);
}

void greeting_refuse(int fd, int cause)
{
    struct greeting greeting = {.refusal = (uint32_t)-cause,
                                .length = (uint32_t)strnlen(peal_error(), sizeof greeting.body)};

    memcpy(greeting.body, peal_error(), greeting.length);
    (void)send_frame(fd, WIRE_WELCOME, &greeting);
}

int greeting_read(int fd, struct frame_reader *reader, enum wire_type type, struct endpoint *endpoint)
{
    struct greeting greeting = {0};
    struct wire wire;
    int result = frame_read(fd, reader, type, &wire);

    if (result < 0)
        return result;
    greeting_fields(&wire, &greeting);
    if ((result = wire_finish_decoding(&wire)) < 0)
        return result;
    if (greeting.refusal == 0)
        return endpoint ? endpoint_decode(endpoint, greeting.body, greeting.length) : 0;

    /* The text is a stranger's, and may end up on a terminal. */
    for (uint32_t i = 0; i < greeting.length; i++)
        if (!isprint((unsigned char)greeting.body[i]))
            greeting.body[i] = '?';
    return refuse(ECONNREFUSED, "the listener refused: %.*s", (int)greeting.length, greeting.body);
}

int greeting_prepare(struct peal_runtime *runtime, const char *text, const struct peal_channel_options *given,
                     struct address *address, struct peal_channel_options *options,
                     const struct domain **domain)
{
    int result = runtime_check_may_block(runtime);

    if (result < 0 || (result = address_parse(address, text)) < 0 ||
        (result = channel_options_read(options, given, &runtime->config)) < 0)
        return result;
    if ((result = connection_domain(runtime, options, address->is_shm, domain)) < 0)
        return result;
    if (!address->is_shm && (*domain)->index == DOMAIN_SHM)
        return refuse(ENODEV, "%s needs an RDMA device, and this runtime has none: %s", text,
                      runtime->config.provider == PEAL_PROVIDER_SHM
                          ? "its provider is shm"
                          : "no device had an active port; on one host, use shm://NAME");
    if (!address->is_shm && options->flags & PEAL_SAME_HOST)
        return refuse(EINVAL, "PEAL_SAME_HOST asks for shm, and %s for a NIC", text);
    result = connection_check_options(runtime, options, *domain);
    return result < 0 ? result : address_resolve(address);
}
