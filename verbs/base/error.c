/* The calling thread's error text, and the meaning of each status. Any thread. */
#include "verbs/base/error.h"

#include <peal/base.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    MESSAGE_BYTES = 512,
};

static _Thread_local const char *message;
static _Thread_local char formatted[MESSAGE_BYTES];

void error_format(int append_errno, const char *format, ...)
{
    const int saved_errno = errno;
    char text[MESSAGE_BYTES]; /* the current text may be among the arguments */
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (append_errno) {
        char scratch[64];
        const size_t length = strlen(text);
        snprintf(text + length, sizeof text - length, ": %s%s",
                 strerror_r(append_errno, scratch, sizeof scratch),
                 append_errno == EMFILE ? "; raise RLIMIT_NOFILE (ulimit -n)" : "");
    }
    message = memcpy(formatted, text, sizeof text);
    errno = saved_errno;
}

void error_prepare(void)
{
    *(volatile char *)&formatted[MESSAGE_BYTES - 1] = '\0';
}

void error_set(const char *static_text)
{
    message = static_text;
}

const char *peal_error(void)
{
    return message ? message : "no call has failed on this thread";
}

const char *peal_status_text(int status)
{
    switch (status) {
    case 0:
        return "success";
    case -ECANCELED:
        return "the channel ended before the operation finished";
    case -EACCES:
        return "a key was refused: the region or window is gone, or lacks the right or the range";
    case -ENOLINK:
        return "the connection was lost with this atomic in flight, so it may or may not have been applied";
    case -EMSGSIZE:
        return "a message was larger than the receive posted for it";
    case -EREMOTEIO:
        return "the peer could not carry the request out; its receive may have been too small";
    case -EOPNOTSUPP:
        return "this end's device refused a request of the peer's, such as a send with invalidate whose "
               "key is no open window's";
    case -ETIMEDOUT:
        return "the peer did not answer: its device is down or unreachable, its queue pair is not ready, "
               "or the handshake ran out of time";
    case -ECONNREFUSED:
        return "nobody listens at the address, or the listener refused";
    case -EHOSTUNREACH:
    case -ENETUNREACH:
        return "there is no route to the address through the channel's device";
    case -EMFILE:
        return "the process is out of descriptors; raise RLIMIT_NOFILE (ulimit -n)";
    case -ENFILE:
        return "the host is out of descriptors";
    case -ENOMEM:
        return "the process or its device ran out of memory";
    case -EBADMSG:
    case -EPROTONOSUPPORT:
        return "the peer is not peal, or is of another version";
    case -ESTALE:
        return "a region or remote was given up during the submit";
    case -ESHUTDOWN:
        return "the peer closed the channel";
    case -EPIPE:
        return "the peer closed the channel before it had taken every send";
    case -ECONNRESET:
        return "the peer failed, or went away without closing the channel, or closed it with work unfinished";
    case -ECONNABORTED:
        return "the device ended the queue pair, as it does after refusing a peer's request";
    case -EHOSTDOWN:
        return "the peer's process showed no life for peer_timeout: it is frozen, or its host is down";
    case -ENETDOWN:
        return "the port went down";
    case -EADDRNOTAVAIL:
        return "the port lost the address (GID) that the channel used";
    case -ENODEV:
        return "the device had a fatal error, or was removed";
    case -EPROTO:
        return "the peer broke the protocol";
    case -EOVERFLOW:
        return "a plain peer on a shared pool had more than receive_depth messages unreleased";
    case -ENOBUFS:
        return "the peer had no receive posted";
    case -EFAULT:
        return "the device could not reach a local buffer";
    case -EIO:
        return "the device failed the request, or the channel's completion queue";
    default:
        return "not a status of a completion or a channel; see peal_error()";
    }
}

const char *peal_provider_name(enum peal_provider provider)
{
    static const char *const names[] = {"auto", "shm", "verbs", "mlx5", "tcp", "efa"};

    return (size_t)provider < ARRAY_LENGTH(names) ? names[provider] : "unknown";
}
