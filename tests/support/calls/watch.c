/*
 * A seccomp filter has the kernel report each system call to a supervising thread, which counts it and lets
 * it through. The allocator's entry points are replaced for the whole process.
 */
#include "tests/support/calls/watch.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "tests/support/process/sanitizer.h"

static _Thread_local struct watch *watched;

static void count_allocation(void)
{
    if (watched)
        watched->allocations++;
}

#if ADDRESS_SANITIZED
/* The sanitizer owns the allocator, and calls this. */
void __sanitizer_malloc_hook(const volatile void *block, size_t bytes);
void __sanitizer_malloc_hook(const volatile void *block, size_t bytes)
{
    (void)block, (void)bytes;
    count_allocation();
}
#else
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size)
{
    count_allocation();
    return __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    count_allocation();
    return __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    count_allocation();
    return __libc_realloc(ptr, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    count_allocation();
    return __libc_memalign(alignment, size);
}

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    *memptr = aligned_alloc(alignment, size);
    return *memptr ? 0 : ENOMEM;
}
#endif

static void *supervise(void *argument)
{
    struct watch *watch = argument;

    AWAIT(watch->listener_fd > 0, continue);
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(watch->listener_fd, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) {
            /* The caller was interrupted, or has ended. */
            test_sleep(PEAL_MILLISECOND);
            continue;
        }
        if ((pid_t)call.pid == watch->thread_id) {
            watch->last_call = call.data.nr;
            watch->system_calls++;
        }
        ioctl(watch->listener_fd, SECCOMP_IOCTL_NOTIF_SEND,
              &(struct seccomp_notif_resp){.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
    }
    return NULL;
}

void watch_this_thread(struct watch *watch)
{
    struct sock_filter report_all = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);

    watch->thread_id = gettid();
    CHECK_EQ(pthread_create(&watch->supervisor, NULL, supervise, watch), 0);
    CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    watch->listener_fd = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                                      &(struct sock_fprog){1, &report_all});
    if (watch->listener_fd < 0)
        FAIL("cannot watch system calls with seccomp: %s", strerror(errno));
    watched = watch;
}

static uint64_t page_faults_of(pid_t thread_id)
{
    char text[1024];

    snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread_id);
    FILE *file = fopen(text, "re");
    CHECK(file && fgets(text, sizeof text, file));
    fclose(file);

    /* Minor faults are the eighth field after the name, and major ones the tenth. */
    const char *field = strrchr(text, ')');
    uint64_t faults = 0;
    for (int i = 1; i <= 10; i++) {
        CHECK(field && (field = strchr(field + 1, ' ')));
        faults += i == 8 || i == 10 ? strtoull(field, NULL, 10) : 0;
    }
    return faults;
}

struct tally watch_start(const struct watch *watch)
{
    const uint64_t page_faults = page_faults_of(watch->thread_id);

    return (struct tally){watch->system_calls, watch->allocations, page_faults, 0};
}

struct tally watch_stop(const struct watch *watch, struct tally start)
{
    struct tally tally = {watch->system_calls - start.system_calls, watch->allocations - start.allocations, 0,
                          watch->last_call};

    tally.page_faults = page_faults_of(watch->thread_id) - start.page_faults;
    return tally;
}
