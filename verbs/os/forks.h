/*
 * Keeps a forked child from holding the descriptors by which peers and restarts learn that this process has
 * gone. FD_CLOEXEC does that only for a child that executes a program. Any thread but a poller.
 */
#ifndef PEAL_VERBS_OS_FORKS_H
#define PEAL_VERBS_OS_FORKS_H

/* Makes fork() wait, while the caller opens one descriptor. */
void forks_hold(void);
/* Lets it go on, and has every child close `fd`, which may be -1. Returns `fd`, and leaves errno alone. */
int forks_release(int fd);

#endif
