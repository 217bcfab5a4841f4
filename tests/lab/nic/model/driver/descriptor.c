/*
 * The life of the descriptors that the application holds, on its own threads. The first open of the device
 * starts the NIC, the last close stops it, and a forked child begins with none.
 */
#include "tests/lab/nic/model/driver/command.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* A UAR could have this offset too, but the clock is mapped before a context has any. */
    CLOCK_PAGE = MLX5_IB_MMAP_CORE_CLOCK << 8
};

/* Orders starting and stopping, which cannot be done under the NIC's lock. Taken before that one. */
static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;

static struct context *find_context(int fd)
{
    for (struct context *context = LIST_FIRST(&nic.contexts); context; context = LIST_NEXT(context, link))
        if (context->fd == fd)
            return context;
    return NULL;
}

static void add_context(int fd, uint32_t device)
{
    struct context *context = allocate(sizeof *context);
    context->fd = fd;
    context->device = device;
    context->trapping = nic.settings.trap;
    context->blueflame_bytes = nic.settings.blueflame_bytes;
    if (context->trapping)
        trap_install();
    LIST_INSERT_HEAD(&nic.contexts, context, link);
    nic.counters.live_contexts++;
}

static void remove_context(struct context *context)
{
    objects_release_all(context);
    event_queue_release(context->async_events);
    clock_unmap(context);
    if (context->trapping)
        trap_remove();
    LIST_REMOVE(context, link);
    nic.counters.live_contexts--;
    free(context);
}

/* Sysfs says which device a node belongs to. Returns its number, or a negative errno. */
static int device_of_node(const char *name)
{
    char path[PATH_MAX], device_name[16] = "";
    snprintf(path, sizeof path, "%s/class/infiniband_verbs/%s/ibdev", lab_directory(), name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    bool was_read = read(fd, device_name, sizeof device_name - 1) > 0;
    close(fd);

    unsigned long device = strtoul(device_name + strcspn(device_name, "_") + 1, NULL, 10);
    return was_read && device < NIC_MAX_DEVICES ? (int)device : -ENODEV;
}

int descriptor_open_device(const char *name, int flags)
{
    int device = device_of_node(name);
    if (device < 0)
        return device;
    int fd = open("/dev/null", flags);
    if (fd < 0)
        return -errno;

    pthread_mutex_lock(&lifecycle);
    int error = fd < MAX_DESCRIPTORS ? 0 : EMFILE;
    if (!error && LIST_EMPTY(&nic.contexts))
        error = engine_start();
    if (!error) {
        nic_lock();
        add_context(fd, (uint32_t)device);
        intercept(fd, true);
        nic_unlock();
    }
    pthread_mutex_unlock(&lifecycle);

    if (error)
        close(fd);
    return error ? -error : fd;
}

void descriptor_close(int fd)
{
    pthread_mutex_lock(&lifecycle);
    nic_lock();
    intercept(fd, false);
    struct context *context = find_context(fd);
    struct event_queue *events = event_queue_find(fd);
    bool was_last = context && nic.counters.live_contexts == 1;
    if (context) {
        remove_context(context);
    } else if (events) {
        events->application_fd = -1;
        event_queue_release(events);
    }
    nic_unlock();

    if (was_last)
        engine_stop();
    pthread_mutex_unlock(&lifecycle);
}

int descriptor_command(int fd, void *command)
{
    nic_lock();
    struct context *context = find_context(fd);
    int error = context ? command_dispatch(&(struct command){context, command}) : ENOTTY;
    nic_unlock();
    return error;
}

void *descriptor_map(int fd, size_t length, uint64_t offset)
{
    void *page = MAP_FAILED;
    int error = EINVAL;

    nic_lock();
    struct context *context = find_context(fd);
    struct uar *uar = context ? object_find(context, OBJECT_UAR, offset / (unsigned)getpagesize()) : NULL;
    if (context && nic.settings.efa) {
        page = efa_map(context, length, offset);
        error = errno;
    } else if (uar) {
        int protection = context->trapping ? PROT_READ : PROT_READ | PROT_WRITE;
        /* Populated, because a device's page never faults and tests count the faults of a posting thread. */
        page = mmap(NULL, length, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        error = errno;
        uar->page = page == MAP_FAILED ? NULL : page;
    } else if (context && !context->clock_page && offset == (uint64_t)getpagesize() * CLOCK_PAGE) {
        page = clock_map(context);
        error = errno;
    }
    nic_unlock();

    if (page == MAP_FAILED)
        errno = error;
    return page;
}

static void before_fork(void)
{
    pthread_mutex_lock(&lifecycle);
    nic_lock_for_fork();
}

static void after_fork(void)
{
    nic_unlock_after_fork();
    pthread_mutex_unlock(&lifecycle);
}

/* The child must not keep the parent's sockets open, or peers would never see the parent die. */
static void after_fork_in_child(void)
{
    fabric_leave();
    for (struct context *context = LIST_FIRST(&nic.contexts), *next; context; context = next) {
        next = LIST_NEXT(context, link);
        intercept(context->fd, false);
        remove_context(context);
    }
    report_forget();
    nic.counters = (struct nic_counters){0};
    nic.fault = (struct fault){0};
    memset(nic.call_faults, 0, sizeof nic.call_faults);
    nic.holds = 0;
    nic.paused = false;
    after_fork();
}

__attribute__((constructor)) static void load(void)
{
    settings_load();
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}
