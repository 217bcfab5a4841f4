/*
 * An NVMe over Fabrics target that serves one file. A handler takes each command and starts its disk I/O, and
 * a task reaps that from io_uring and answers. Both run on one pinned poller, so nothing here takes a lock.
 *
 *     begin() ─▶ peal_read() of the host's data ─▶ execute() ─▶ io_uring ─▶ answer() ─▶ finish()
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* for O_DIRECT */
#endif
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../common.h"
#include "nvme.h"

enum {
    BLOCK_SHIFT = 12,
    BLOCK_BYTES = 1 << BLOCK_SHIFT, /* also the most data that may follow a command in its message */
    TRANSFER_SHIFT = 4,
    TRANSFER_BYTES = 4096 << TRANSFER_SHIFT,
    QUEUES = 16, /* of all hosts together */
    IO_QUEUES_PER_HOST = 4,
    QUEUE_DEPTH = 32,
    VERSION = 0x10300,
    CONNECT_WITHIN_MS = 10000,
};

struct request {
    struct queue *queue; /* NULL while it is free */
    struct peal_completion message;
    struct nvme_command command;
    struct peal_slice buffer; /* the request's own, cut to the command's length */
    uint8_t *data;            /* that buffer, or the rest of the message */
    uint64_t result;
};

/* One of a host's submission queues, and its channel. An admin queue stands for the host's controller too. */
struct queue {
    struct peal_channel channel; /* 0 once it has closed */
    uint16_t number;
    uint16_t size;
    uint16_t head;
    uint16_t controller; /* 0 until the host's connect command */
    uint32_t configuration;
    uint32_t keep_alive_ms;
    struct peal_task keep_alive;
    uint32_t requests_in_use;
    struct request requests[QUEUE_DEPTH];
};

static struct peal_runtime *runtime;
static struct queue queues[QUEUES];
static uint16_t last_controller;
static struct peal_region buffer_region;
static uint8_t *buffers;
static struct io_uring disk;
static int file;
static uint64_t file_blocks;

static int hang_up(struct peal_queue *local, void *queue)
{
    (void)local;
    peal_disconnect(runtime, ((struct queue *)queue)->channel, 0);
    return 0;
}

/* A plain peer has no heartbeat, so a host that falls silent is found by this timer. */
static void expect_life(struct queue *queue, uint32_t within_ms)
{
    peal_task_stop(runtime, queue->keep_alive, 0);
    if (within_ms > 0)
        peal_task_start(runtime,
                        PEAL_TASK_OPTIONS(.function = hang_up, .context = queue,
                                          .delay_ns = within_ms * PEAL_MILLISECOND),
                        &queue->keep_alive);
}

/* The low bits of an opcode say which way the data goes. */
static uint8_t direction_of(const struct nvme_command *command)
{
    return (command->opcode == NVME_FABRICS ? command->fabrics_type : command->opcode) & 3;
}

static uint64_t tag_of(const struct request *request)
{
    return request->buffer.offset / TRANSFER_BYTES;
}

static struct request *request_of(uint64_t tag)
{
    return &queues[tag / QUEUE_DEPTH].requests[tag % QUEUE_DEPTH];
}

static void finish(struct request *request)
{
    request->queue->requests_in_use--;
    request->queue = NULL;
}

/* Writes the data, if any, and sends the completion right behind it. The request ends with that send. */
static void answer(struct peal_queue *local, struct request *request, uint16_t status)
{
    struct queue *queue = request->queue;
    const struct nvme_sgl *sgl = &request->command.sgl;
    const struct nvme_completion completion = {request->result, queue->head, queue->number,
                                               request->command.id, status};
    const bool has_data = status == NVME_SUCCESS && direction_of(&request->command) == NVME_TO_HOST;
    const bool invalidates = sgl->type == NVME_SGL_KEYED_INVALIDATE;
    const struct peal_op ops[] = {
        {.kind = PEAL_WRITE,
         .flags = PEAL_QUIET,
         .remote = peal_remote_of(queue->channel, sgl->key),
         .offset = sgl->address,
         .slices = &request->buffer,
         .slice_count = 1},
        {.kind = PEAL_SEND,
         .flags = invalidates ? PEAL_INVALIDATE : 0,
         .tag = tag_of(request),
         .channel = queue->channel,
         .data = &completion,
         .length = sizeof completion,
         .immediate = invalidates ? sgl->key : 0},
    };

    peal_release(local, &request->message);
    if (peal_submit(local, has_data ? ops : ops + 1, has_data ? 2 : 1, NULL) < 0) {
        hang_up(local, queue);
        finish(request);
    }
}

/* The poller's task. All that the pass's handlers have begun goes to the kernel in one system call. */
static int run_disk(struct peal_queue *local, void *context)
{
    const bool has_new = io_uring_sq_ready(&disk) > 0;
    struct io_uring_cqe *cqe;
    unsigned head;
    unsigned count = 0;

    (void)context;
    if (has_new)
        io_uring_submit(&disk); /* what it cannot take now is left for the next pass */
    io_uring_for_each_cqe(&disk, head, cqe)
    {
        struct request *request = io_uring_cqe_get_data(cqe);
        const uint8_t opcode = request->command.opcode;
        const int expected = opcode == NVME_READ || opcode == NVME_WRITE ? (int)request->buffer.length : 0;
        answer(local, request, cqe->res == expected ? NVME_SUCCESS : NVME_INTERNAL_ERROR);
        count++;
    }
    io_uring_cq_advance(&disk, count);
    return has_new || count > 0;
}

/* These carry a command out. Each returns its status, or AT_DISK if run_disk() is to answer. */
enum {
    AT_DISK = 1
};

static uint16_t do_io(struct request *request)
{
    const struct nvme_command *command = &request->command;
    const uint64_t first = command->io.first_block;
    const uint32_t blocks = command->io.blocks + 1u;

    if (command->opcode > NVME_READ)
        return NVME_BAD_OPCODE;
    if (command->namespace_id != 1)
        return NVME_BAD_NAMESPACE;
    if (command->opcode != NVME_FLUSH && (first > file_blocks || blocks > file_blocks - first))
        return NVME_OUT_OF_RANGE;
    if (command->opcode != NVME_FLUSH && blocks * BLOCK_BYTES != request->buffer.length)
        return NVME_BAD_SGL_LENGTH;

    struct io_uring_sqe *sqe = io_uring_get_sqe(&disk);
    if (command->opcode == NVME_FLUSH)
        io_uring_prep_fsync(sqe, file, IORING_FSYNC_DATASYNC);
    else if (command->opcode == NVME_READ)
        io_uring_prep_read(sqe, file, request->data, blocks * BLOCK_BYTES, first * BLOCK_BYTES);
    else
        io_uring_prep_write(sqe, file, request->data, blocks * BLOCK_BYTES, first * BLOCK_BYTES);
    if (command->opcode == NVME_WRITE && command->io.control & NVME_FORCE_UNIT_ACCESS)
        sqe->rw_flags = RWF_DSYNC;
    io_uring_sqe_set_data(sqe, request);
    return AT_DISK;
}

static bool has_controller(uint16_t controller)
{
    for (const struct queue *queue = queues; queue < queues + QUEUES; queue++)
        if (queue->channel.id && queue->number == 0 && queue->controller == controller)
            return controller != 0;
    return false;
}

static uint16_t do_connect(struct request *request)
{
    const struct nvme_connect_data *data = (const void *)request->data;
    const struct nvme_command *command = &request->command;
    const bool is_admin = command->connect.queue == 0;
    struct queue *queue = request->queue;

    if (queue->controller)
        return NVME_BAD_SEQUENCE;
    if (request->buffer.length != sizeof *data)
        return NVME_BAD_SGL_LENGTH;
    if (strncmp(data->subsystem, NVME_EXAMPLE_SUBSYSTEM, sizeof data->subsystem) != 0 ||
        command->connect.size >= QUEUE_DEPTH || !(is_admin || has_controller(data->controller)))
        return NVME_BAD_CONNECT;
    if (is_admin)
        do
            last_controller = (uint16_t)(last_controller % NVME_LAST_CONTROLLER + 1);
        while (has_controller(last_controller));
    queue->number = command->connect.queue;
    queue->size = (uint16_t)(command->connect.size + 1);
    request->result = queue->controller = is_admin ? last_controller : data->controller;
    queue->keep_alive_ms = is_admin ? command->connect.keep_alive_ms : 0;
    expect_life(queue, queue->keep_alive_ms);

    /* A host that has reconnected repeats its writes. The old ones must not land on top of newer data. */
    struct io_uring_sqe *sqe = io_uring_get_sqe(&disk);
    io_uring_prep_nop(sqe);
    io_uring_sqe_set_flags(sqe, IOSQE_IO_DRAIN);
    io_uring_sqe_set_data(sqe, request);
    return AT_DISK;
}

static uint16_t do_property(struct request *request)
{
    const struct nvme_command *command = &request->command;
    const uint32_t offset = command->property.offset;
    uint32_t *configuration = &request->queue->configuration;

    if (command->fabrics_type == NVME_PROPERTY_SET && offset == NVME_CONFIGURATION) {
        *configuration = (uint32_t)command->property.value;
        if (!(*configuration & NVME_CONFIGURATION_SHUTDOWN))
            return NVME_SUCCESS;

        struct io_uring_sqe *sqe = io_uring_get_sqe(&disk);
        io_uring_prep_fsync(sqe, file, IORING_FSYNC_DATASYNC);
        io_uring_sqe_set_data(sqe, request);
        return AT_DISK;
    }
    if (command->fabrics_type != NVME_PROPERTY_GET)
        return NVME_BAD_FIELD;
    if (offset == NVME_CAPABILITIES)
        request->result = NVME_CAPABLE_OF_IO | NVME_READY_WITHIN_15_S | (QUEUE_DEPTH - 1);
    else if (offset == NVME_VERSION)
        request->result = VERSION;
    else if (offset == NVME_CONFIGURATION)
        request->result = *configuration;
    else if (offset == NVME_STATUS)
        request->result = (*configuration & NVME_CONFIGURATION_ENABLE ? NVME_STATUS_READY : 0) |
                          (*configuration & NVME_CONFIGURATION_SHUTDOWN ? NVME_STATUS_SHUT_DOWN : 0);
    else
        return NVME_BAD_FIELD;
    return NVME_SUCCESS;
}

static uint16_t do_identify(struct request *request)
{
    const uint32_t namespace_id = request->command.namespace_id;
    void *data = request->data;

    if (request->buffer.length != sizeof(struct nvme_controller_identity))
        return NVME_BAD_SGL_LENGTH;
    memset(data, 0, request->buffer.length);
    switch (request->command.dwords[0] & 0xff) {
    case NVME_IDENTIFY_CONTROLLER:
        *(struct nvme_controller_identity *)data = (struct nvme_controller_identity){
            .serial = "1",
            .model = "peal example",
            .firmware = PEAL_VERSION,
            .max_transfer = TRANSFER_SHIFT,
            .controller = request->queue->controller,
            .version = VERSION,
            .keep_alive_step = 1,
            .command_sizes = 0x66,
            .completion_sizes = 0x44,
            .max_commands = QUEUE_DEPTH,
            .namespaces = 1,
            .has_write_cache = 1,
            .sgl_support = NVME_SUPPORTS_SGLS | NVME_SUPPORTS_KEYED_SGLS | NVME_SUPPORTS_IN_CAPSULE_SGLS,
            .subsystem = NVME_EXAMPLE_SUBSYSTEM,
            .command_capsule = (sizeof(struct nvme_command) + BLOCK_BYTES) / 16,
            .completion_capsule = sizeof(struct nvme_completion) / 16,
            .max_sgls = 1};
        return NVME_SUCCESS;
    case NVME_IDENTIFY_NAMESPACE:
        *(struct nvme_namespace_identity *)data = (struct nvme_namespace_identity){
            .blocks = file_blocks, .capacity = file_blocks, .used = file_blocks, .block_shift = BLOCK_SHIFT};
        return namespace_id == 1 ? NVME_SUCCESS : NVME_BAD_NAMESPACE;
    case NVME_IDENTIFY_NAMESPACE_LIST: /* those above the one that is named */
        *(uint32_t *)data = namespace_id == 0;
        return NVME_SUCCESS;
    case NVME_IDENTIFY_NAMESPACE_IDS: /* it has none */
        return namespace_id == 1 ? NVME_SUCCESS : NVME_BAD_NAMESPACE;
    default:
        return NVME_BAD_FIELD;
    }
}

static uint16_t do_admin(struct request *request)
{
    switch (request->command.opcode) {
    case NVME_FABRICS:
        return do_property(request);
    case NVME_IDENTIFY:
        return do_identify(request);
    case NVME_SET_FEATURES:
        request->result = (IO_QUEUES_PER_HOST - 1) << 16 | (IO_QUEUES_PER_HOST - 1);
        return (request->command.dwords[0] & 0xff) == NVME_FEATURE_QUEUE_COUNT ? NVME_SUCCESS
                                                                               : NVME_BAD_FIELD;
    case NVME_KEEP_ALIVE:
        expect_life(request->queue, request->queue->keep_alive_ms);
        return NVME_SUCCESS;
    default:
        return NVME_BAD_OPCODE;
    }
}

/* The host's data, if the command has any, is here. */
static void execute(struct peal_queue *local, struct request *request)
{
    const struct nvme_command *command = &request->command;
    uint16_t status = NVME_BAD_SEQUENCE;

    if (command->opcode == NVME_FABRICS && command->fabrics_type == NVME_CONNECT)
        status = do_connect(request);
    else if (request->queue->controller)
        status = request->queue->number == 0 ? do_admin(request) : do_io(request);
    if (status != AT_DISK)
        answer(local, request, status);
}

/* Gives up a request that cannot be answered. */
static void drop(struct peal_queue *local, struct request *request)
{
    hang_up(local, request->queue);
    peal_release(local, &request->message);
    finish(request);
}

/* Finds the command's data, which may take a read of the host's memory. */
static void fetch(struct peal_queue *local, struct request *request)
{
    const struct nvme_sgl *sgl = &request->command.sgl;
    const bool is_from_host = direction_of(&request->command) == NVME_FROM_HOST;
    const bool is_in_capsule = sgl->type == NVME_SGL_IN_CAPSULE && is_from_host;

    request->buffer.length = sgl->length;
    request->data = is_in_capsule ? (uint8_t *)request->message.data + sizeof request->command
                                  : buffers + request->buffer.offset;
    if (sgl->length > 0 && !is_in_capsule && sgl->type != NVME_SGL_KEYED &&
        sgl->type != NVME_SGL_KEYED_INVALIDATE)
        answer(local, request, NVME_BAD_SGL_TYPE);
    else if (is_in_capsule
                 ? sgl->address != 0 || sizeof request->command + sgl->length > request->message.length
                 : sgl->length > TRANSFER_BYTES)
        answer(local, request, NVME_BAD_SGL_LENGTH);
    else if (is_in_capsule || !is_from_host || sgl->length == 0)
        execute(local, request);
    else if (peal_read(local, peal_remote_of(request->queue->channel, sgl->key), sgl->address,
                       request->buffer, tag_of(request), 0) < 0)
        drop(local, request);
}

static void begin(struct peal_queue *local, struct queue *queue, const struct peal_completion *message)
{
    struct request *request = queue->requests;

    if (!message->data || message->length < sizeof request->command) {
        hang_up(local, queue);
        return;
    }
    /* The host can have an answer, and send another command, before that answer's completion is here. */
    if (queue->requests_in_use == QUEUE_DEPTH) {
        peal_postpone(local, message);
        return;
    }
    while (request->queue)
        request++;
    queue->requests_in_use++;
    queue->head = (uint16_t)((queue->head + 1) % queue->size);

    const uint64_t tag = (uint64_t)((queue - queues) * QUEUE_DEPTH + (request - queue->requests));
    *request = (struct request){.queue = queue,
                                .message = *message,
                                .command = *(const struct nvme_command *)message->data,
                                .buffer = peal_slice_of(buffer_region, tag * TRANSFER_BYTES, 0)};
    peal_keep(local, message);
    fetch(local, request);
}

/* A closed queue's place is free once the disk has given its requests back. */
static void open_queue(struct peal_channel channel)
{
    for (struct queue *queue = queues; queue < queues + QUEUES; queue++) {
        if (!queue->channel.id && queue->requests_in_use == 0) {
            *queue = (struct queue){.channel = channel, .size = QUEUE_DEPTH};
            expect_life(queue, CONNECT_WITHIN_MS);
            return;
        }
    }
    peal_disconnect(runtime, channel, 0);
}

/* A controller's I/O queues end with its admin queue. */
static void close_queue(struct peal_queue *local, struct queue *closed)
{
    expect_life(closed, 0);
    closed->channel.id = 0;
    for (struct queue *queue = queues; queue < queues + QUEUES; queue++)
        if (closed->number == 0 && closed->controller && queue->controller == closed->controller)
            hang_up(local, queue);
}

static void on_event(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct queue *queue = queues;

    (void)context;
    while (queue < queues + QUEUES && queue->channel.id != event->channel.id)
        queue++;
    if (event->kind == PEAL_ACCEPTED)
        open_queue(event->channel);
    else if (event->kind == PEAL_MESSAGE && queue < queues + QUEUES)
        begin(local, queue, event);
    else if (event->kind == PEAL_READ)
        (event->status == 0 ? execute : drop)(local, request_of(event->tag));
    else if (event->kind == PEAL_SEND)
        finish(request_of(event->tag));
    else if (event->kind == PEAL_CLOSED && queue < queues + QUEUES)
        close_queue(local, queue);
}

static void open_file(const char *path)
{
    file = open(path, O_RDWR | O_DIRECT);
    if (file < 0 && errno == EINVAL) /* its file system has only the page cache */
        file = open(path, O_RDWR);

    const off_t bytes = file < 0 ? -1 : lseek(file, 0, SEEK_END);
    if (bytes < 0)
        err(1, "%s", path);
    if (bytes < BLOCK_BYTES)
        errx(1, "%s holds no block of %d bytes; give it a size, as with truncate -s 1G", path, BLOCK_BYTES);
    file_blocks = (uint64_t)bytes / BLOCK_BYTES;
    /* Each request has an entry of its own, so io_uring_get_sqe() cannot fail. */
    if ((errno = -io_uring_queue_init(QUEUES * QUEUE_DEPTH, &disk, 0)) != 0)
        err(1, "cannot set up io_uring");
}

int main(int argc, char **argv)
{
    const struct nvme_rdma_reply reply = {.receive_size = QUEUE_DEPTH};
    void *memory;

    if (argc != 3)
        errx(2, "usage: nvme-target cm://HOST:PORT FILE");
    open_file(argv[2]);
    /* There is room for a write and a send of every request, so no submit is refused as full. */
    runtime =
        open_runtime(PEAL_CONFIG(.channel_cap = 2 * QUEUE_DEPTH, .queue_depth = QUEUES * 2 * QUEUE_DEPTH));
    check(peal_alloc(runtime, (size_t)QUEUES * QUEUE_DEPTH * TRANSFER_BYTES, 0, &memory, &buffer_region));
    buffers = memory;
    check(peal_task_start(runtime,
                          PEAL_TASK_OPTIONS(.flags = PEAL_EVERY_PASS | PEAL_WHEN_READABLE, .fd = disk.ring_fd,
                                            .function = run_disk, .poller = 1),
                          NULL));
    /* Data that follows a command is aligned, and goes to the disk from where it arrived. */
    check(peal_listen(runtime, argv[1],
                      PEAL_CHANNEL_OPTIONS(.flags = PEAL_PLAIN_PEER, .handler = on_event, .poller = 1,
                                           .receive_depth = QUEUE_DEPTH,
                                           .receive_size = sizeof(struct nvme_command) + BLOCK_BYTES,
                                           .receive_header = sizeof(struct nvme_command),
                                           .receive_alignment = BLOCK_BYTES, .private_data = &reply,
                                           .private_length = sizeof reply),
                      NULL));
    printf("serving %s as " NVME_EXAMPLE_SUBSYSTEM "\n", argv[2]);
    fflush(stdout);
    pause();
}
