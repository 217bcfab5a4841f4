/* What the NIC has seen and a test has yet to take: violations and executed WQEs. Any thread. */
#include "tests/lab/nic/model/model.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_VIOLATIONS = 64, /* any more are likely to be echoes of the first */
    MAX_LOGGED_WQES = 1 << 16,
};

struct logged_wqe {
    struct logged_wqe *next;
    struct nic_wqe wqe;
};

static char violations[MAX_VIOLATIONS][NIC_VIOLATION_BYTES];
static size_t violations_held;

static struct logged_wqe *wqe_log, **wqe_log_end = &wqe_log;
static size_t wqes_held;

/* The launcher finds them in a file, which outlasts a process that crashes or is killed. */
static void publish_violations(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/violations.%d", lab_directory(), getpid());
    if (!violations_held) {
        unlink(path);
        return;
    }

    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    for (size_t i = 0; i < violations_held; i++)
        dprintf(fd < 0 ? STDERR_FILENO : fd, "software NIC: process %d: %s\n", getpid(), violations[i]);
    if (fd >= 0)
        close(fd);
}

void violation(const char *format, ...)
{
    if (violations_held == MAX_VIOLATIONS)
        return;

    va_list arguments;
    va_start(arguments, format);
    vsnprintf(violations[violations_held++], NIC_VIOLATION_BYTES, format, arguments);
    va_end(arguments);
    publish_violations();
}

size_t violation_count(void)
{
    return violations_held;
}

bool violation_take(char text[NIC_VIOLATION_BYTES])
{
    if (!violations_held)
        return false;
    memcpy(text, violations[0], NIC_VIOLATION_BYTES);
    memmove(violations[0], violations[1], --violations_held * NIC_VIOLATION_BYTES);
    publish_violations();
    return true;
}

static void wqe_log_remove(struct logged_wqe **link)
{
    struct logged_wqe *entry = *link;
    *link = entry->next;
    if (!entry->next)
        wqe_log_end = link;
    wqes_held--;
    free(entry);
}

void wqe_log_add(const struct qp *qp, bool receive, const void *bytes, uint32_t length)
{
    if (!nic.settings.record_wqes)
        return;
    if (wqes_held == MAX_LOGGED_WQES)
        wqe_log_remove(&wqe_log);

    struct logged_wqe *entry = allocate(sizeof *entry);
    entry->wqe.qp_number = qp->number;
    entry->wqe.receive = receive;
    entry->wqe.length = length;
    memcpy(entry->wqe.bytes, bytes, length);
    *wqe_log_end = entry;
    wqe_log_end = &entry->next;
    wqes_held++;
}

bool wqe_log_take(uint32_t qp_number, struct nic_wqe *wqe)
{
    for (struct logged_wqe **link = &wqe_log; *link; link = &(*link)->next) {
        if (qp_number == NIC_ALL || (*link)->wqe.qp_number == qp_number) {
            *wqe = (*link)->wqe;
            wqe_log_remove(link);
            return true;
        }
    }
    return false;
}

void report_forget(void)
{
    violations_held = 0;
    while (wqe_log)
        wqe_log_remove(&wqe_log);
}
