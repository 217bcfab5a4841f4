/*
 * A replica: lets the newest leader write into its log, and stores each entry that it is notified of. One
 * thread does it all, from an epoll loop.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "../common.h"
#include "log.h"

static struct peal_runtime *runtime;
static struct peal_queue *queue;
static struct peal_listener *listener;

static int file; /* The log, and then the promise. */
static struct log *memory;
static struct peal_region region;

static struct claim promise; /* No older leader may write. */
static struct peal_channel leader;
static struct peal_grant grant;

static void load(void *bytes, size_t length, size_t offset)
{
    if (pread(file, bytes, length, (off_t)offset) != (ssize_t)length)
        err(1, "cannot read the log's file");
}

static void store(const void *bytes, size_t length, size_t offset)
{
    if (pwrite(file, bytes, length, (off_t)offset) != (ssize_t)length || fdatasync(file) < 0)
        err(1, "cannot write the log's file");
}

/* Accepts a request, and sends a descriptor as the first message. The id is 0 if the client has gone. */
static struct peal_channel welcome(const struct peal_request *request, const void *descriptor, int64_t length)
{
    struct peal_channel channel;

    if (peal_accept(listener, request, PEAL_CHANNEL_OPTIONS(.queue = queue), &channel) < 0)
        return (struct peal_channel){0};
    peal_send_copy(queue, channel, descriptor, (size_t)length, 0, PEAL_QUIET);
    return channel;
}

static void follow(const struct peal_request *request, struct claim claim)
{
    char descriptor[PEAL_DESCRIPTOR_MAX];

    promise = claim;
    store(&promise, sizeof promise, sizeof *memory);
    /* This needs nothing of the old leader, which may be frozen. Its next write fails. */
    if (grant.id)
        check(peal_revoke(runtime, grant, PEAL_FOREVER));
    load(memory, sizeof *memory, 0); /* What it wrote and was not stored is forgotten. */

    const int64_t length =
        check(peal_grant(runtime, peal_slice_of(region, 0, sizeof *memory),
                         PEAL_REMOTE_READ | PEAL_REMOTE_WRITE, descriptor, sizeof descriptor, &grant));
    leader = welcome(request, descriptor, length);
}

static void on_request(const struct peal_request *request)
{
    char descriptor[PEAL_DESCRIPTOR_MAX];
    struct claim claim;

    memcpy(&claim, request->private_data, sizeof claim);
    if (request->private_length != sizeof claim) /* A reader: the region's own keys allow only reading. */
        welcome(request, descriptor, check(peal_export(runtime, region, descriptor, sizeof descriptor)));
    else if (claim.term > promise.term || (claim.term == promise.term && claim.nonce == promise.nonce))
        follow(request, claim);
    else
        peal_reject(listener, request, &promise, sizeof promise);
}

/* A write's immediate data is its entry's index. By the time that it arrives, the whole entry has. */
static void on_notification(const struct peal_completion *event)
{
    const uint32_t index = event->immediate;
    const uint32_t stored = index + 1;

    if (event->channel.id != leader.id)
        return;
    if (!(event->flags & PEAL_WRITTEN) || index >= LOG_ENTRIES || !is_sound(memory, index)) {
        warnx("the leader wrote a bad entry");
        peal_disconnect(runtime, leader, 0);
        return;
    }
    store(&memory->entries[index], sizeof(struct entry), index * sizeof(struct entry));
    if (peal_send_copy(queue, leader, &stored, sizeof stored, 0, PEAL_QUIET) < 0)
        peal_disconnect(runtime, leader, 0);
}

static void watch(int epoll, int fd)
{
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN, .data.fd = fd}) < 0)
        err(1, "epoll");
}

static void serve_until_readable(int stop)
{
    const int epoll = epoll_create1(0);
    struct epoll_event ready = {.data.fd = -1};

    watch(epoll, stop);
    watch(epoll, (int)check(peal_listener_fd(listener)));
    watch(epoll, (int)check(peal_queue_fd(queue)));
    while (ready.data.fd != stop) {
        struct peal_request request = {.size = sizeof request};
        struct peal_completion events[32];

        while (peal_next_request(listener, &request, 0) == 0)
            on_request(&request);
        const int64_t count = check(peal_reap(queue, events, 32, 0));
        for (int i = 0; i < count; i++) {
            if (events[i].kind == PEAL_MESSAGE) {
                on_notification(&events[i]);
                check(peal_release(queue, &events[i]));
            }
        }
        epoll_wait(epoll, &ready, 1, check(peal_queue_arm(queue)) ? 0 : -1);
    }
    close(epoll);
}

int main(int argc, char **argv)
{
    sigset_t signals;
    void *address;

    if (argc != 3)
        errx(2, "usage: replica ADDRESS FILE");
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    runtime = open_runtime(NULL);
    check(peal_queue_open(runtime, NULL, &queue));
    check(peal_alloc(runtime, sizeof *memory, PEAL_REMOTE_READ, &address, &region));
    memory = address;

    file = open(argv[2], O_RDWR | O_CREAT, 0600);
    if (file < 0 || (errno = posix_fallocate(file, 0, sizeof *memory + sizeof promise)))
        err(1, "%s", argv[2]);
    load(memory, sizeof *memory, 0);
    load(&promise, sizeof promise, sizeof *memory);

    check(peal_listen(runtime, argv[1], NULL, &listener));
    serve_until_readable(signalfd(-1, &signals, 0));
    peal_close(runtime);
    return 0;
}
