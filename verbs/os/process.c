/* Checks how the application has set its process up. Any thread. */
#include "verbs/os/process.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "verbs/base/error.h"

int process_check_counter(void)
{
    int mode = PR_TSC_ENABLE;

    if (prctl(PR_GET_TSC, &mode) == 0 && mode == PR_TSC_SIGSEGV)
        return refuse(EPERM, "this thread may not read the time-stamp counter, by which pollers time "
                             "themselves; allow it with prctl(PR_SET_TSC, PR_TSC_ENABLE)");
    return 0;
}

/* The filler is an epoll set, which needs no file system. Another thread may fill the gap first. */
void process_fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        const int filler = fcntl(fd, F_GETFD) < 0 ? epoll_create1(EPOLL_CLOEXEC) : -1;
        if (filler > STDERR_FILENO)
            close(filler);
    }
}
