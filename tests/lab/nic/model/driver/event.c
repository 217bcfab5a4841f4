/* Completion channels and asynchronous events, each queue a pipe that libibverbs reads. Any thread. */
#include "tests/lab/nic/model/driver/command.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    LARGEST_PIPE_BYTES = 1 << 20
};

static LIST_HEAD(, event_queue) queues;

static struct event_queue *create_queue(size_t event_bytes)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return NULL;

    /* An end that reads too can take events back, raises no SIGPIPE, and has flags of its own. */
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[1]);
    int device_fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    close(ends[1]);
    if (device_fd < 0 || ends[0] >= MAX_DESCRIPTORS) {
        close(device_fd);
        close(ends[0]);
        return NULL;
    }

    struct event_queue *queue = allocate(sizeof *queue);
    queue->application_fd = ends[0];
    queue->device_fd = device_fd;
    queue->event_bytes = event_bytes;
    queue->references = 1;
    LIST_INSERT_HEAD(&queues, queue, link);
    intercept(ends[0], true);
    return queue;
}

int event_create_async_queue(const struct command *command)
{
    if (command->context->async_events)
        return EBUSY;
    struct event_queue *queue = create_queue(sizeof(struct ib_uverbs_async_event_desc));
    if (!queue)
        return EMFILE;

    queue->references++;
    command->context->async_events = queue;
    command_return_handle(command, UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE, (uint64_t)queue->application_fd);
    return 0;
}

int event_create_channel(const struct command *command)
{
    const struct event_queue *queue = create_queue(sizeof(struct ib_uverbs_comp_event_desc));
    if (!queue)
        return EMFILE;

    struct ib_uverbs_create_comp_channel_resp response = {.fd = (uint32_t)queue->application_fd};
    COMMAND_WRITE(command, UVERBS_ATTR_CORE_OUT, response);
    return 0;
}

struct event_queue *event_queue_find(int application_fd)
{
    for (struct event_queue *queue = LIST_FIRST(&queues); queue; queue = LIST_NEXT(queue, link))
        if (queue->application_fd == application_fd)
            return queue;
    return NULL;
}

void event_queue_release(struct event_queue *queue)
{
    if (!queue || --queue->references)
        return;
    close(queue->device_fd);
    LIST_REMOVE(queue, link);
    free(queue);
}

void event_queue_push(struct event_queue *queue, const void *event)
{
    if (write(queue->device_fd, event, queue->event_bytes) >= 0)
        return;
    /* Thousands of queue pairs may fail in one pass. */
    fcntl(queue->device_fd, F_SETPIPE_SZ, LARGEST_PIPE_BYTES);
    if (write(queue->device_fd, event, queue->event_bytes) < 0)
        violation("an event was lost, because thousands before it were never read");
}

static size_t unread_bytes(const struct event_queue *queue)
{
    int bytes = 0;
    ioctl(queue->device_fd, FIONREAD, &bytes);
    return (size_t)bytes;
}

bool event_queue_is_empty(const struct event_queue *queue)
{
    return unread_bytes(queue) == 0;
}

/*
 * Removes an object's unread events and counts them. Destroying it then waits only for events that were read,
 * and no later read yields a pointer to freed memory. Either kind of event begins with the user handle.
 */
uint32_t event_queue_withdraw(struct event_queue *queue, uint64_t user_handle)
{
    size_t bytes = queue ? unread_bytes(queue) : 0;
    if (!bytes)
        return 0;

    uint32_t withdrawn = 0;
    size_t kept = 0;
    uint8_t *events = allocate(bytes);
    ssize_t taken = read(queue->device_fd, events, bytes);
    for (ssize_t offset = 0; offset < taken; offset += (ssize_t)queue->event_bytes) {
        if (memcmp(events + offset, &user_handle, sizeof user_handle) == 0) {
            withdrawn++;
        } else {
            memmove(events + kept, events + offset, queue->event_bytes);
            kept += queue->event_bytes;
        }
    }
    if (write(queue->device_fd, events, kept) != (ssize_t)kept)
        violation("unread events were lost");
    free(events);
    return withdrawn;
}

void event_raise(const struct context *context, enum ibv_event_type type, uint64_t element)
{
    struct ib_uverbs_async_event_desc event = {.element = element, .event_type = type};
    if (context->async_events)
        event_queue_push(context->async_events, &event);
}
