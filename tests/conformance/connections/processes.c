/* Channels between two processes. */
#include "tests/conformance/scene.h"
#include "tests/support/process/privileges.h"

#include <signal.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    REGION_BYTES = 300 * KIB
};

/* Offers a served and a shared region, then echoes until the client closes. */
static void echo(struct end *end)
{
    struct peal_completion event;

    for (uint32_t sharing = 0; sharing <= PEAL_SHARED; sharing += PEAL_SHARED) {
        const struct memory memory = end_alloc(end, REGION_BYTES, REMOTE_ALL | sharing);
        uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
        const size_t length = OK(peal_export(end->runtime, memory.region, descriptor, sizeof descriptor));

        DONE(end, peal_send_copy(end->queue, end->channel, descriptor, length, 0, 0));
    }
    while ((event = NEXT(end)).kind != PEAL_CLOSED) {
        if (event.kind != PEAL_MESSAGE)
            continue;
        OK(send_number(end, number_at(event.data), PEAL_QUIET));
        OK(peal_release(end->queue, &event));
    }
    CHECK_EQ(event.status, -ESHUTDOWN);
}

/* The served region is first. */
static void import_offers(struct end *end, struct peal_remote remotes[2])
{
    for (size_t i = 0; i < 2; i++) {
        const struct peal_completion offer = EXPECT(end, PEAL_MESSAGE, 0);
        OK(peal_import(end->runtime, end->channel, offer.data, offer.length, &remotes[i]));
        OK(peal_release(end->queue, &offer));
    }
}

static void use_every_operation(struct end *end, const pid_t *server)
{
    const struct memory local = end_alloc(end, 2 * REGION_BYTES, 0);
    struct peal_remote remotes[2];

    (void)server;
    import_offers(end, remotes);
    for (size_t i = 0; i < COUNT_OF(remotes); i++) {
        pattern_fill(local.bytes, REGION_BYTES, i);
        OK(peal_write(end->queue, remotes[i], 0, slice(local, 0, REGION_BYTES), 0, PEAL_QUIET));
        DONE(end, peal_read(end->queue, remotes[i], 0, slice(local, REGION_BYTES, REGION_BYTES), 0, 0));
        CHECK_PATTERN(local.bytes + REGION_BYTES, REGION_BYTES, i);

        if (test_has_atomics()) {
            const uint64_t word = number_at(local.bytes);
            CHECK_EQ(DONE(end, peal_fetch_add(end->queue, remotes[i], 0, 1, 0, 0)).value, word);
            CHECK_EQ(DONE(end, peal_compare_swap(end->queue, remotes[i], 0, word + 1, 0, 0, 0)).value,
                     word + 1);
        }
    }
    for (uint64_t i = 0; i < 200; i++)
        OK(send_number(end, i, PEAL_QUIET));
    for (uint64_t i = 0; i < 200; i++)
        EXPECT_NUMBER(end, i);
}

/* As Yama or a container would. */
static void deny_cross_memory_attach(void)
{
    refuse_call(SYS_process_vm_readv);
    refuse_call(SYS_process_vm_writev);
    CHECK(process_vm_readv(getpid(), NULL, 0, NULL, 0, 0) < 0 && errno == EPERM);
}

Test(processes, every_operation_works_without_cross_memory_attach)
{
    scene_play(
        (struct scene){.server = echo, .setup = deny_cross_memory_attach, .client = use_every_operation});
}

static void kill_under_load(struct end *end, const pid_t *server)
{
    const struct memory local = end_alloc(end, 16 * KIB, 0);
    struct peal_remote remotes[2];
    uint64_t accepted = 0;
    uint64_t completed = 0;
    int cause = 0;

    import_offers(end, remotes);
    while (!cause || completed < accepted) {
        while (accepted - completed < 64 &&
               peal_read(end->queue, remotes[0], 0, whole(local), accepted, 0) > 0)
            accepted++;

        const struct peal_completion completion = NEXT(end);
        if (completion.kind == PEAL_CLOSED) {
            CHECK(cause == 0 && completion.status != 0);
            cause = completion.status;
            continue;
        }
        CHECK_EQ(completion.tag, completed++);
        CHECK_EQ(completion.status != 0, (completion.flags & (PEAL_NEVER_SENT | PEAL_MAY_ARRIVE)) != 0);
        if (completed == 20)
            CHECK_EQ(kill(*server, SIGKILL), 0);
    }
    /*
     * A NIC may notice first: by silence, or because the dying process's region went before its queue pair.
     */
    CHECK(cause == -ECONNRESET || (test_on_nic() && (cause == -ETIMEDOUT || cause == -EACCES)));
    CHECK_EQ(send_number(end, 0, 0), -ENOTCONN);
    EXPECT_NOTHING(end);
}

Test(processes, a_killed_peer_completes_each_operation_once_and_gives_one_event)
{
    scene_play((struct scene){.server = echo, .client = kill_under_load, .server_status = -SIGKILL});
}

static void kill_while_idle(struct end *end, const pid_t *server)
{
    struct peal_remote remotes[2];

    import_offers(end, remotes);
    end_idle(end, GLANCE_NS);
    CHECK_EQ(kill(*server, SIGKILL), 0);
    EXPECT(end, PEAL_CLOSED, -ECONNRESET);
    CHECK_ENDED(peal_write_copy(end->queue, remotes[1], 0, "x", 1, 0, 0));
}

Test(processes, an_idle_channel_notices_that_its_peer_was_killed)
{
    scene_play((struct scene){.server = echo, .client = kill_while_idle, .server_status = -SIGKILL});
}

static void work_beside_a_stopped_peer(struct end *end, const pid_t *server)
{
    struct peal_remote remotes[2];
    struct end near = *end;
    struct end far = *end;

    import_offers(end, remotes);
    near.peer = &far;
    OK(peal_prepare(end->runtime, PEAL_CHANNEL_OPTIONS(.queue = end->queue), &near.channel));
    OK(peal_prepare(end->runtime, PEAL_CHANNEL_OPTIONS(.queue = end->queue), &far.channel));
    end_handshake(&near, &far);
    OK(send_number(end, 0, PEAL_QUIET));
    EXPECT_NUMBER(end, 0);

    CHECK_EQ(kill(*server, SIGSTOP), 0);
    /* Far more than a shm ring or a socket holds. The software NIC stops with its process, as a real one
     * would not. */
    if (!test_on_nic()) {
        const struct peal_slice source = whole(end_alloc(end, REGION_BYTES, 0));
        struct peal_remote_info info = {.size = sizeof info};

        /* A write to a region that is mapped here needs no step of its owner's. */
        OK(peal_remote_info(end->runtime, remotes[1], &info));
        if (info.flags & PEAL_SHARED)
            DONE(end, peal_write(end->queue, remotes[1], 0, source, 0, 0));
        for (int i = 0; i < 50; i++)
            OK(peal_write(end->queue, remotes[0], 0, source, 0, PEAL_QUIET));
    }
    for (uint64_t i = 0; i < 10; i++) {
        DONE(&near, send_number(&near, i, 0));
        EXPECT_NUMBER(&far, i);
    }
    CHECK_EQ(kill(*server, SIGCONT), 0);
    OK(send_number(end, 1, PEAL_QUIET));
    EXPECT_NUMBER(end, 1);
}

Test(processes, a_stopped_peer_delays_only_its_own_channel)
{
    scene_play((struct scene){.server = echo, .client = work_beside_a_stopped_peer});
}
