/*
 * Sixteen writers write and read an NVMe over Fabrics disk, through a reset of its controller and a restart
 * of its target. Each has its own part of the disk, which starts as zeroes, and one I/O in flight. One
 * thread.
 *
 * RESTART is a shell command. IMAGE gets what the disk must hold in the end.
 */
#include "tests/interop/nvme-initiator/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    WRITERS = SLOTS - 1,
    PART_BYTES = 2 * SLOT_BYTES, /* small, so that reads keep meeting earlier writes */
    IOS_PER_PHASE = 20 * WRITERS,
    POISON = 0xee,
};

static struct host host;
static uint8_t image[WRITERS * PART_BYTES];
static uint64_t ios_done;
static unsigned seed = 1;

static uint32_t draw(uint32_t bound)
{
    return (uint32_t)rand_r(&seed) % bound;
}

static uint32_t length_of(const struct slot *slot)
{
    return (slot->command.io.blocks + 1U) << host.block_shift;
}

static uint8_t *place_of(const struct slot *slot)
{
    return image + (slot->command.io.first_block << host.block_shift);
}

/* The target closes half of the windows, and the host the others. */
static void start(struct slot *slot)
{
    if (slot->command.opcode == NVME_READ)
        memset(slot->bytes, POISON, SLOT_BYTES);
    host_start(&host, slot, length_of(slot), draw(2) ? NVME_SGL_KEYED_INVALIDATE : NVME_SGL_KEYED);
}

static void start_io(struct slot *slot, enum nvme_opcode opcode, uint32_t offset, uint32_t length)
{
    const size_t writer = (size_t)(slot - host.slots);

    slot->queue = (uint16_t)(ADMIN_QUEUE + 1 + writer % (QUEUES - 1));
    slot->command =
        (struct nvme_command){.opcode = (uint8_t)opcode,
                              .namespace_id = NAMESPACE,
                              .io = {.first_block = (writer * PART_BYTES + offset) >> host.block_shift,
                                     .blocks = (uint16_t)((length >> host.block_shift) - 1)}};
    if (opcode == NVME_WRITE) {
        pattern_fill(slot->bytes, length, draw(UINT32_MAX));
        memcpy(place_of(slot), slot->bytes, length);
    }
    start(slot);
}

static void start_any_io(struct slot *slot)
{
    const uint32_t length = (1 + draw(SLOT_BYTES >> host.block_shift)) << host.block_shift;
    const uint32_t offset = draw(((PART_BYTES - length) >> host.block_shift) + 1) << host.block_shift;

    start_io(slot, draw(2) ? NVME_WRITE : NVME_READ, offset, length);
}

static void check_io(const struct slot *slot)
{
    CHECK_EQ(slot->answer.status, NVME_SUCCESS);
    CHECK(memcmp(slot->bytes, place_of(slot), length_of(slot)) == 0);
    if (slot->command.opcode == NVME_READ && length_of(slot) < SLOT_BYTES)
        CHECK_EQ(slot->bytes[length_of(slot)], POISON);
    ios_done++;
}

/* Returns a slot whose I/O has finished rightly, with the controller still there. */
static struct slot *await_io(void)
{
    struct slot *slot = NULL;

    while (!slot) {
        CHECK(host_is_connected(&host));
        slot = host_step(&host);
    }
    check_io(slot);
    return slot;
}

static void keep_writing(void)
{
    for (int i = 0; i < IOS_PER_PHASE; i++)
        start_any_io(await_io());
}

/* Every writer has an I/O in flight, which it starts again on the new controller. */
static void reconnect(void)
{
    host_connect(&host);
    for (struct slot *slot = host.slots; slot < host.slots + WRITERS; slot++) {
        CHECK(slot->is_busy);
        start(slot);
    }
}

static void reset_controller(void)
{
    peal_flush(host.end.queue);
    host_disconnect(&host);
    reconnect();
}

/* The writers go on until the target drops them. An I/O that it fails on its way down is left for later. */
static void restart_target(const char *command)
{
    FILE *restarter = popen(command, "w"); /* NOLINT(cert-env33-c): the test's own script */
    const int64_t deadline_ns = test_now_ns() + 3 * PATIENCE_NS;

    CHECK(restarter);
    while (host_is_connected(&host)) {
        struct slot *slot = host_step(&host);
        if (slot && slot->answer.status == NVME_SUCCESS) {
            check_io(slot);
            start_any_io(slot);
        } else if (slot) {
            slot->is_busy = true;
        }
        CHECK(test_now_ns() < deadline_ns);
    }
    host_disconnect(&host);
    CHECK_EQ(pclose(restarter), 0);
    reconnect();
}

static void await_all(void)
{
    for (int i = 0; i < WRITERS; i++)
        await_io();
}

static void read_everything(void)
{
    for (uint32_t offset = 0; offset < PART_BYTES; offset += SLOT_BYTES) {
        for (int i = 0; i < WRITERS; i++)
            start_io(&host.slots[i], NVME_READ, offset, SLOT_BYTES);
        await_all();
    }
}

/* The target's write fails, so it drops the controller. */
static void check_closed_window(enum nvme_sgl_type sgl_type)
{
    struct slot *slot = host.slots;

    host_start(&host, slot, length_of(slot), sgl_type);
    await_io();
    memset(slot->bytes, POISON, SLOT_BYTES);
    host_repeat(&host, slot);
    while (host_is_connected(&host))
        CHECK(!host_step(&host));
    host_disconnect(&host);
    for (size_t i = 0; i < SLOT_BYTES; i++)
        CHECK_EQ(slot->bytes[i], POISON);
}

static void report(const char *what)
{
    printf("ok: %s (%llu I/Os so far)\n", what, (unsigned long long)ios_done);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        fprintf(stderr, "usage: %s ADDRESS SUBSYSTEM RESTART IMAGE\n", argv[0]);
        return 2;
    }
    host_open(&host, argv[1], argv[2]);
    host_connect(&host);
    CHECK(host.block_shift <= 12 && host.blocks << host.block_shift >= sizeof image);
    for (int i = 0; i < WRITERS; i++)
        start_any_io(&host.slots[i]);
    keep_writing();
    CHECK(host.closed_by_host > 0 && host.closed_by_target > WRITERS);
    report("16 writers use the kernel's target, with a window for each I/O");

    reset_controller();
    keep_writing();
    report("they go on through a controller reset");

    restart_target(argv[3]);
    keep_writing();
    await_all();
    read_everything();
    report("they go on through a restart of the target, and read back every byte");

    check_closed_window(NVME_SGL_KEYED);
    host_connect(&host);
    check_closed_window(NVME_SGL_KEYED_INVALIDATE);
    report("the target cannot write through a window that either end has closed");

    FILE *file = fopen(argv[4], "w");
    CHECK(file && fwrite(image, sizeof image, 1, file) == 1 && fclose(file) == 0);
    OK(peal_deregister(host.end.runtime, host.buffers.region, PATIENCE_NS));
    peal_close(host.end.runtime);
    return 0;
}
