/*
 * Keeps a forked child from holding the descriptors by which peers and restarts learn that this process has
 * gone. FD_CLOEXEC does that only for a child that executes a program. It also keeps a fork from parting this
 * process and its NICs. Any thread but a poller.
 */
#pragma once

/* Makes fork() wait, while the caller opens one descriptor. */
void forks_hold(void);
/* Lets it go on, and has every child close `fd`, which may be -1. Returns `fd`, and leaves errno alone. */
int forks_release(int fd);

/*
 * Before Linux 5.12, a process that writes a pinned page after a fork can get a copy, and its NIC keeps the
 * original. That holds for CQs and work queues too. libibverbs can leave such pages out of every child,
 * but that changes the whole process, so it is for the application to ask.
 *
 * Returns 0 if the kernel needs no help; 1 if the pages are left out; or a negative errno, with the error
 * text set.
 */
int forks_check_pinned_pages(void);
