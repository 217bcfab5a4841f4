/*
 * Marks descriptors, and closes them in the child of a fork. The kernel keeps the mark with the open file, so
 * it ends when that does, and never passes to a later descriptor of the same number.
 */
#include "verbs/os/forks.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "ring/base/compiler.h"

enum {
    /* An F_SETSIG signal that the C library keeps from applications. Without O_ASYNC it is never sent. */
    MARK = 32,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int highest_marked = -1; /* under the lock */

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
    for (; highest_marked >= 0; highest_marked--)
        if (fcntl(highest_marked, F_GETSIG) == MARK)
            close(highest_marked);
    after_fork();
}

static void watch_for_forks(void)
{
    (void)pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

void forks_hold(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_for_forks);
    pthread_mutex_lock(&lock);
}

int forks_release(int fd)
{
    const int cause = errno;

    if (fd >= 0 && fcntl(fd, F_SETSIG, MARK) == 0)
        highest_marked = MAX(highest_marked, fd);
    pthread_mutex_unlock(&lock);
    errno = cause;
    return fd;
}
