/* Hosts that do what the kernel's never would: skip a step, send too little, or fall silent. */
#include "tests/interop/nvme-target/target.h"

#include <stdio.h>
#include <string.h>

struct capsule {
    struct nvme_command command;
    struct nvme_connect_data data;
};

static struct end host;
static struct memory outbox;
static uint64_t last_result;

static struct end dial(void)
{
    struct end end = host;

    OK(peal_connect(
        host.runtime, TARGET_ADDRESS,
        PEAL_CHANNEL_OPTIONS(.flags = PEAL_PLAIN_PEER, .queue = host.queue, .timeout_ns = PATIENCE_NS),
        &end.channel));
    return end;
}

static uint16_t status_of(struct end *end, struct capsule capsule, size_t length)
{
    struct nvme_completion answer;

    memcpy(outbox.bytes, &capsule, sizeof capsule);
    DONE(end, peal_send(end->queue, end->channel, slice(outbox, 0, length), 0, 0));

    const struct peal_completion message = EXPECT(end, PEAL_MESSAGE, 0);
    CHECK_EQ(message.length, sizeof answer);
    memcpy(&answer, message.data, sizeof answer);
    OK(peal_release(end->queue, &message));
    last_result = answer.result;
    return answer.status;
}

#define STATUS_OF(end, ...) \
    status_of((end), (struct capsule){.command = {.opcode = __VA_ARGS__}}, sizeof(struct nvme_command))

static struct capsule connect_command(uint16_t queue, uint16_t controller, uint32_t keep_alive_ms)
{
    return (struct capsule){{NVME_FABRICS, .fabrics_type = NVME_CONNECT,
                             .sgl = {.length = sizeof(struct nvme_connect_data), .type = NVME_SGL_IN_CAPSULE},
                             .connect = {.queue = queue, .size = 7, .keep_alive_ms = keep_alive_ms}},
                            {.controller = controller, .subsystem = NVME_EXAMPLE_SUBSYSTEM}};
}

static void try_bad_commands(void)
{
    struct end end = dial();
    const struct capsule connect = connect_command(0, NVME_ANY_CONTROLLER, 0);

    CHECK_EQ(STATUS_OF(&end, NVME_KEEP_ALIVE), NVME_BAD_SEQUENCE);
    CHECK_EQ(status_of(&end, connect_command(1, 999, 0), sizeof connect), NVME_BAD_CONNECT);
    CHECK_EQ(status_of(&end, connect, sizeof connect - 1), NVME_BAD_SGL_LENGTH);
    CHECK_EQ(status_of(&end, connect, sizeof connect), NVME_SUCCESS);
    CHECK_EQ(status_of(&end, connect, sizeof connect), NVME_BAD_SEQUENCE);
    CHECK_EQ(STATUS_OF(&end, NVME_IDENTIFY, .sgl = {.length = 1 << 20, .type = NVME_SGL_KEYED}),
             NVME_BAD_SGL_LENGTH);
    CHECK_EQ(STATUS_OF(&end, NVME_IDENTIFY, .sgl = {.length = 4096, .type = NVME_SGL_IN_CAPSULE}),
             NVME_BAD_SGL_TYPE);
    OK(peal_send_copy(end.queue, end.channel, "short", 5, 0, PEAL_QUIET));
    CHECK_EQ(NEXT(&end).kind, PEAL_CLOSED);
    puts("ok: a command that is out of turn or malformed is refused");
}

/* More hosts than the target has places for come and go, so each must have given its places back. */
static void try_silence(void)
{
    for (int i = 0; i < 9; i++) {
        struct end admin = dial(), io = dial();
        const struct capsule connect = connect_command(0, NVME_ANY_CONTROLLER, 0);

        CHECK_EQ(status_of(&admin, connect, sizeof connect), NVME_SUCCESS);
        CHECK_EQ(status_of(&io, connect_command(1, (uint16_t)last_result, 0), sizeof connect), NVME_SUCCESS);
        CHECK_EQ(STATUS_OF(&io, NVME_FLUSH, .namespace_id = 2), NVME_BAD_NAMESPACE);
        OK(peal_disconnect(host.runtime, admin.channel, 0));
        end_drop_until_closed(&host, 2);
    }
    puts("ok: a controller's I/O queues end with its admin queue, and their places are reused");

    struct end admin = dial();
    CHECK_EQ(status_of(&admin, connect_command(0, NVME_ANY_CONTROLLER, 2000), sizeof(struct capsule)),
             NVME_SUCCESS);
    test_sleep(10 * GLANCE_NS);
    const int64_t last_word_ns = test_now_ns();
    CHECK_EQ(STATUS_OF(&admin, NVME_KEEP_ALIVE), NVME_SUCCESS);
    CHECK_EQ(NEXT(&admin).kind, PEAL_CLOSED);
    CHECK(test_now_ns() - last_word_ns >= 2 * PEAL_SECOND);
    puts("ok: a host is dropped once its keep-alive time has passed since its last keep-alive");
}

void try_odd_hosts(void)
{
    host = END();
    outbox = end_alloc(&host, sizeof(struct capsule), 0);
    try_bad_commands();
    try_silence();
    peal_close(host.runtime);
}
