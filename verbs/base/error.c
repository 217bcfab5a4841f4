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
    static const char *const texts[] = {
        [0] = "success",
        [ECANCELED] = "the channel ended before the operation finished",
        [EACCES] = "a key was refused: the region or window is gone, or lacks the right or the range",
        [ENOLINK] =
            "the connection was lost with this atomic in flight, so it may or may not have been applied",
        [EMSGSIZE] = "a message was larger than the receive posted for it",
        [EREMOTEIO] = "the peer could not carry the request out; its receive may have been too small",
        [EOPNOTSUPP] =
            ("this end's device refused a request of the peer's, such as a send with invalidate whose "
             "key is no open window's"),
        [ETIMEDOUT] =
            ("the peer did not answer: its device is down or unreachable, its queue pair is not ready, "
             "or the handshake ran out of time"),
        [ECONNREFUSED] = "nobody listens at the address, or the listener refused",
        [EHOSTUNREACH] = "there is no route to the address through the channel's device",
        [ENETUNREACH] = "there is no route to the address through the channel's device",
        [EMFILE] = "the process is out of descriptors; raise RLIMIT_NOFILE (ulimit -n)",
        [ENFILE] = "the host is out of descriptors",
        [ENOMEM] = "the process or its device ran out of memory",
        [EBADMSG] = "the peer is not peal, or is of another version",
        [EPROTONOSUPPORT] = "the peer is not peal, or is of another version",
        [ESTALE] = "a region or remote was given up during the submit",
        [ESHUTDOWN] = "the peer closed the channel",
        [EPIPE] = "the peer closed the channel before it had taken every send",
        [ECONNRESET] =
            "the peer failed, or went away without closing the channel, or closed it with work unfinished",
        [ECONNABORTED] = "the device ended the queue pair, as it does after refusing a peer's request",
        [EHOSTDOWN] = "the peer's process showed no life for peer_timeout: it is frozen, or its host is down",
        [ENETDOWN] = "the port went down",
        [EADDRNOTAVAIL] = "the port lost the address (GID) that the channel used",
        [ENODEV] = "the device had a fatal error, or was removed",
        [EPROTO] = "the peer broke the protocol",
        [EOVERFLOW] = "a plain peer on a shared pool had more than receive_depth messages unreleased",
        [ENOBUFS] = "the peer had no receive posted",
        [EFAULT] = "the device could not reach a local buffer",
        [EIO] = "the device failed the request, or the channel's completion queue",
    };
    const unsigned code = 0U - (unsigned)status;

    return code < ARRAY_LENGTH(texts) && texts[code]
               ? texts[code]
               : "not a status of a completion or a channel; see peal_error()";
}

const char *peal_provider_name(enum peal_provider provider)
{
    static const char *const names[] = {"auto", "shm", "verbs", "mlx5", "tcp", "efa"};

    return (size_t)provider < ARRAY_LENGTH(names) ? names[provider] : "unknown";
}
