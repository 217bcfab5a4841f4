/* Connects to a controller and carries its commands, on the main thread. The queues are plain cm:// channels.
 */
#include "tests/interop/nvme-initiator/host.h"

#include <stdio.h>
#include <string.h>

enum {
    QUEUE_DEPTH = 32,
};

void host_open(struct host *host, const char *address, const char *subsystem)
{
    struct peal_config config = test_config((struct peal_config){0});

    *host = (struct host){.address = address, .subsystem = subsystem};
    OK(peal_config_load_env(&config));
    OK(peal_open(&config, &host->end.runtime));
    OK(peal_queue_open(host->end.runtime, NULL, &host->end.queue));
    /* With no remote rights, the target can reach this only through windows. */
    host->buffers = end_alloc(&host->end, (size_t)SLOTS * SLOT_BYTES, PEAL_WINDOWS);
    for (size_t i = 0; i < SLOTS; i++)
        host->slots[i].bytes = host->buffers.bytes + i * SLOT_BYTES;
}

/* A channel that has ended refuses the operation, and PEAL_CLOSED is then on its way. */
static bool is_accepted(int64_t ticket)
{
    return ticket != -ENOTCONN && OK(ticket) > 0;
}

void host_repeat(struct host *host, struct slot *slot)
{
    slot->is_busy = true;
    is_accepted(peal_send_copy(host->end.queue, host->channels[slot->queue], &slot->command,
                               sizeof slot->command, 0, PEAL_QUIET));
}

void host_start(struct host *host, struct slot *slot, uint32_t length, enum nvme_sgl_type sgl_type)
{
    struct nvme_command *command = &slot->command;
    const uint16_t id = (uint16_t)(slot - host->slots);
    struct peal_window *window = &host->windows[slot->queue][id];
    /* The lowest bit of an opcode says that the data goes to the controller. */
    const bool is_outbound = (command->opcode == NVME_FABRICS ? command->fabrics_type : command->opcode) & 1;

    slot->is_busy = true;
    command->flags = NVME_USES_SGL;
    command->id = id;
    command->sgl = (struct nvme_sgl){.type = NVME_SGL_KEYED};
    if (length > 0) {
        if (!is_accepted(peal_window_open(
                host->end.queue, window, slice(host->buffers, (uint64_t)id * SLOT_BYTES, length),
                is_outbound ? PEAL_REMOTE_READ : PEAL_REMOTE_WRITE, id, PEAL_QUIET)))
            return;
        command->sgl = (struct nvme_sgl){window->token.address, length, window->token.key, sgl_type};
    }
    host_repeat(host, slot);
}

/* Returns the command's slot, unless its window has yet to be closed. */
static struct slot *take_answer(struct host *host, const struct peal_completion *message)
{
    struct nvme_completion answer;

    CHECK_EQ(message->length, sizeof answer);
    memcpy(&answer, message->data, sizeof answer);
    OK(peal_release(host->end.queue, message));
    CHECK(answer.id < SLOTS);

    struct slot *slot = &host->slots[answer.id];
    const struct nvme_sgl sgl = slot->command.sgl;
    CHECK(slot->is_busy && slot->queue == message->tag);
    slot->answer = answer;
    if (message->flags & PEAL_INVALIDATED) {
        CHECK(sgl.type == NVME_SGL_KEYED_INVALIDATE && message->immediate == sgl.key);
        host->closed_by_target++;
        return slot;
    }
    /* A target that refuses a command may not have read as far as its key. */
    CHECK(sgl.type == NVME_SGL_KEYED || answer.status != NVME_SUCCESS);
    if (sgl.length == 0)
        return slot;
    is_accepted(peal_window_close(host->end.queue, &host->windows[slot->queue][answer.id], answer.id, 0));
    return NULL;
}

struct slot *host_step(struct host *host)
{
    struct peal_completion completion;
    struct slot *slot = NULL;

    CHECK_EQ(peal_reap(host->end.queue, &completion, 1, PATIENCE_NS), 1);
    if (completion.kind == PEAL_MESSAGE) {
        slot = take_answer(host, &completion);
    } else if (completion.kind == PEAL_CLOSED) {
        host->channels[completion.tag].id = 0;
    } else if (completion.status == 0) { /* a failure ends its channel, so PEAL_CLOSED tells of that */
        CHECK_EQ(completion.kind, PEAL_WINDOW_CLOSE);
        slot = &host->slots[completion.tag];
        CHECK_EQ(completion.channel.id, host->windows[slot->queue][completion.tag].channel.id);
        host->closed_by_host++;
    }
    if (slot)
        slot->is_busy = false;
    return slot;
}

static struct slot *own_slot(struct host *host)
{
    return &host->slots[SLOTS - 1];
}

/* Runs a command while no other is in flight, and returns its result. */
static uint64_t execute(struct host *host, uint16_t queue, struct nvme_command command, uint32_t length)
{
    struct slot *slot = own_slot(host);

    slot->command = command;
    slot->queue = queue;
    host_start(host, slot, length, NVME_SGL_KEYED_INVALIDATE);
    while (slot->is_busy) {
        CHECK(host->channels[queue].id);
        host_step(host);
    }
    CHECK_EQ(slot->answer.status, NVME_SUCCESS);
    return slot->answer.result;
}

static uint32_t use_property(struct host *host, enum nvme_fabrics_type type, enum nvme_property property,
                             uint32_t value)
{
    return (uint32_t)execute(host, ADMIN_QUEUE,
                             (struct nvme_command){.opcode = NVME_FABRICS,
                                                   .fabrics_type = (uint8_t)type,
                                                   .property = {.offset = property, .value = value}},
                             0);
}

static void set_enabled(struct host *host, bool is_enabled)
{
    use_property(host, NVME_PROPERTY_SET, NVME_CONFIGURATION,
                 NVME_CONFIGURATION_ENTRY_SIZES | (is_enabled ? NVME_CONFIGURATION_ENABLE : 0));
    AWAIT((use_property(host, NVME_PROPERTY_GET, NVME_STATUS, 0) & NVME_STATUS_READY) == is_enabled,
          test_sleep(GLANCE_NS));
}

/* Returns the controller's number. */
static uint16_t connect_queue(struct host *host, uint16_t queue, uint16_t controller)
{
    const struct nvme_rdma_request request = {
        .queue = queue, .receive_size = QUEUE_DEPTH, .send_size = QUEUE_DEPTH - 1};
    struct nvme_connect_data data = {
        .host_id = {1}, .controller = controller, .host = "nqn.2026-12.org.peal:host"};

    OK(peal_connect(host->end.runtime, host->address,
                    PEAL_CHANNEL_OPTIONS(.flags = PEAL_PLAIN_PEER, .queue = host->end.queue, .tag = queue,
                                         .receive_size = 64, .private_data = &request,
                                         .private_length = sizeof request),
                    &host->channels[queue]));
    OK(peal_window_alloc(host->end.runtime, host->channels[queue], host->windows[queue], SLOTS));
    snprintf(data.subsystem, sizeof data.subsystem, "%s", host->subsystem);
    memcpy(own_slot(host)->bytes, &data, sizeof data);
    return (uint16_t)execute(host, queue,
                             (struct nvme_command){.opcode = NVME_FABRICS,
                                                   .fabrics_type = NVME_CONNECT,
                                                   .connect = {.queue = queue, .size = QUEUE_DEPTH - 1}},
                             sizeof data);
}

void host_connect(struct host *host)
{
    const uint16_t controller = connect_queue(host, ADMIN_QUEUE, NVME_ANY_CONTROLLER);
    const struct nvme_namespace_identity *identity = (const void *)own_slot(host)->bytes;

    set_enabled(host, true);
    execute(host, ADMIN_QUEUE,
            (struct nvme_command){
                .opcode = NVME_IDENTIFY, .namespace_id = NAMESPACE, .dwords = {NVME_IDENTIFY_NAMESPACE}},
            sizeof *identity);
    host->block_shift = identity->block_shift;
    host->blocks = identity->blocks;
    for (size_t queue = ADMIN_QUEUE + 1; queue < QUEUES; queue++)
        CHECK_EQ(connect_queue(host, (uint16_t)queue, controller), controller);
}

bool host_is_connected(const struct host *host)
{
    for (size_t queue = 0; queue < QUEUES; queue++)
        if (!host->channels[queue].id)
            return false;
    return true;
}

/* A command that is answered meanwhile stays busy, like those that are not. */
static void drop_queues(struct host *host, size_t first, size_t end)
{
    for (size_t queue = first; queue < end; queue++)
        (void)peal_disconnect(host->end.runtime, host->channels[queue], 0);
    for (size_t queue = first; queue < end; queue++) {
        while (host->channels[queue].id) {
            struct slot *slot = host_step(host);
            if (slot)
                slot->is_busy = true;
        }
    }
}

void host_disconnect(struct host *host)
{
    const bool was_connected = host_is_connected(host);

    drop_queues(host, ADMIN_QUEUE + 1, QUEUES);
    if (was_connected)
        set_enabled(host, false);
    drop_queues(host, ADMIN_QUEUE, ADMIN_QUEUE + 1);
}
