/*
 * Stands in for the few C library calls through which libibverbs reaches the kernel. Any thread may be here,
 * even in a signal handler, so a call that is not for the NIC passes through without taking a lock.
 */
#include "tests/lab/nic/model/model.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>

/* The launcher's sysfs gives these nodes the device number of /dev/null, which libibverbs checks. */
#define NODE_DIRECTORY "/dev/infiniband/"
#define NODE_PREFIX NODE_DIRECTORY "uverbs-peal"

/* Naming the symbol by label keeps clear of the C library's own declarations and fortified wrappers. */
EXPORTED int hooked_stat(const char *path, struct stat *status) __asm__("stat");
EXPORTED int hooked_open(const char *path, int flags, ...) __asm__("open");
EXPORTED int hooked_close(int fd) __asm__("close");
EXPORTED int hooked_ioctl(int fd, unsigned long request, ...) __asm__("ioctl");
EXPORTED void *hooked_mmap(void *address, size_t length, int protection, int flags, int fd,
                           off_t offset) __asm__("mmap");
EXPORTED int hooked_socket(int domain, int type, int protocol) __asm__("socket");
EXPORTED int hooked_pthread_sigmask(int how, const sigset_t *set, sigset_t *old) __asm__("pthread_sigmask");
EXPORTED int hooked_uname(struct utsname *names) __asm__("uname");

/* Looked up at first use, since other libraries' constructors may run before this one's. */
#define NEXT(name) ((__typeof__(hooked_##name) *)next_definition(&next.name, #name))

static struct {
    void *stat, *open, *close, *ioctl, *mmap, *socket, *pthread_sigmask, *uname;
} next;

static void *next_definition(void **cache, const char *name)
{
    void *function = __atomic_load_n(cache, __ATOMIC_RELAXED);
    if (!function) {
        function = dlsym(RTLD_NEXT, name);
        __atomic_store_n(cache, function, __ATOMIC_RELAXED);
    }
    return function;
}

static atomic_bool intercepted[MAX_DESCRIPTORS];

void intercept(int fd, bool on)
{
    atomic_store_explicit(&intercepted[fd], on, memory_order_relaxed);
}

static bool is_intercepted(int fd)
{
    return fd >= 0 && fd < MAX_DESCRIPTORS && atomic_load_explicit(&intercepted[fd], memory_order_relaxed);
}

static int fail(int error)
{
    errno = error;
    return -1;
}

static bool is_device_node(const char *path)
{
    return path && strncmp(path, NODE_PREFIX, strlen(NODE_PREFIX)) == 0;
}

int hooked_stat(const char *path, struct stat *status)
{
    return NEXT(stat)(is_device_node(path) ? "/dev/null" : path, status);
}

int hooked_open(const char *path, int flags, ...)
{
    if (is_device_node(path)) {
        int fd = descriptor_open_device(path + strlen(NODE_DIRECTORY), flags);
        return fd < 0 ? fail(-fd) : fd;
    }

    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return NEXT(open)(path, flags, mode);
}

int hooked_close(int fd)
{
    if (is_intercepted(fd))
        descriptor_close(fd);
    return NEXT(close)(fd);
}

int hooked_ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);

    if (request != RDMA_VERBS_IOCTL || !is_intercepted(fd))
        return NEXT(ioctl)(fd, request, argument);
    int error = descriptor_command(fd, argument);
    return error ? fail(error) : 0;
}

void *hooked_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    if (flags & MAP_ANONYMOUS || !is_intercepted(fd))
        return NEXT(mmap)(address, length, protection, flags, fd, offset);
    return descriptor_map(fd, length, (uint64_t)offset);
}

/* Where the kernel lists RDMA devices over netlink, libibverbs never looks at the launcher's sysfs. */
int hooked_socket(int domain, int type, int protocol)
{
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
        return fail(EPROTONOSUPPORT);
    return NEXT(socket)(domain, type, protocol);
}

/* A trapped doorbell kills a thread that blocks SIGSEGV, as a library's own threads do with every signal. */
int hooked_pthread_sigmask(int how, const sigset_t *set, sigset_t *old)
{
    if (!set || how == SIG_UNBLOCK || !__atomic_load_n(&nic.settings.trap, __ATOMIC_RELAXED))
        return NEXT(pthread_sigmask)(how, set, old);

    sigset_t lenient = *set;
    sigdelset(&lenient, SIGSEGV);
    return NEXT(pthread_sigmask)(how, &lenient, old);
}

int hooked_uname(struct utsname *names)
{
    int result = NEXT(uname)(names);
    if (result == 0 && !nic.settings.copy_on_fork)
        strcpy(names->release, "5.11.0");
    return result;
}
