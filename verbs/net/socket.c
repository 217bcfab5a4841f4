/* The socket calls behind connecting. Any thread but a poller. */
#include "verbs/net/socket.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "verbs/base/error.h"
#include "verbs/os/forks.h"

union passed_fd_space {
    struct cmsghdr aligned;
    uint8_t bytes[CMSG_SPACE(sizeof(int))];
};

struct socket_address socket_abstract_address(const char *format, ...)
{
    const size_t start = offsetof(struct sockaddr_un, sun_path) + 1;
    struct socket_address address = {.any.sa_family = AF_UNIX};
    char *name = (char *)&address.storage + start;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(name, sizeof(struct sockaddr_un) - start, format, arguments);
    va_end(arguments);
    address.length = (socklen_t)(start + strlen(name));
    return address;
}

struct socket_address socket_name(int fd, bool of_peer)
{
    struct socket_address name = {.length = sizeof name.storage};

    (void)(of_peer ? getpeername(fd, &name.any, &name.length) : getsockname(fd, &name.any, &name.length));
    return name;
}

static int make_socket(const struct socket_address *address, int type)
{
    const int on = 1;

    forks_hold();
    const int fd = forks_release(socket(address->storage.ss_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (fd >= 0 && address->storage.ss_family != AF_UNIX)
        (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd;
}

static int give_up(int fd)
{
    const int result = error_last_errno();

    if (fd >= 0)
        close(fd);
    errno = -result;
    return result;
}

int socket_listen(const struct socket_address *address, int type)
{
    const int fd = make_socket(address, type);
    const int on = 1;

    if (fd < 0)
        return give_up(fd);
    (void)setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (address->storage.ss_family == AF_INET6)
        (void)setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    if (bind(fd, &address->any, address->length) != 0 || listen(fd, SOMAXCONN) != 0)
        return give_up(fd);
    return fd;
}

int socket_dial(const struct socket_address *address, int type)
{
    const int fd = make_socket(address, type);

    if (fd < 0 || (connect(fd, &address->any, address->length) != 0 && errno != EINPROGRESS))
        return give_up(fd);
    return fd;
}

int socket_accept(int listening_fd)
{
    forks_hold();
    const int fd = forks_release(accept4(listening_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
    return fd < 0 ? give_up(fd) : fd;
}

void socket_close(int fd)
{
    if (fd < 0)
        return;
    shutdown(fd, SHUT_RDWR);
    close(fd);
}

bool socket_has_hung_up(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) == 1;
}

bool socket_address_as_gid(const struct sockaddr *address, struct in6_addr *gid)
{
    const uint8_t *bytes = (const uint8_t *)address;

    *gid = (struct in6_addr){.s6_addr = {[10] = 0xff, [11] = 0xff}};
    if (address->sa_family == AF_INET6)
        memcpy(gid, bytes + offsetof(struct sockaddr_in6, sin6_addr), sizeof *gid);
    else if (address->sa_family == AF_INET)
        memcpy(&gid->s6_addr[12], bytes + offsetof(struct sockaddr_in, sin_addr), sizeof(struct in_addr));
    return address->sa_family == AF_INET || address->sa_family == AF_INET6;
}

bool socket_route(int fd, struct in6_addr *route)
{
    const struct socket_address name = socket_name(fd, false);
    return socket_address_as_gid(&name.any, route);
}

bool socket_address_is_wildcard(const struct sockaddr *address)
{
    struct in6_addr ip;
    return socket_address_as_gid(address, &ip) &&
           (IN6_IS_ADDR_UNSPECIFIED(&ip) || (IN6_IS_ADDR_V4MAPPED(&ip) && ip.s6_addr32[3] == 0));
}

struct socket_address socket_address_of_gid(const uint8_t gid[16], uint16_t port)
{
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons(port)};

    memcpy(&six.sin6_addr, gid, sizeof six.sin6_addr);
    memcpy(&four.sin_addr, gid + 12, sizeof four.sin_addr);

    const bool is_four = IN6_IS_ADDR_V4MAPPED(&six.sin6_addr);
    struct socket_address address = {.length = is_four ? sizeof four : sizeof six};
    memcpy(&address.storage, is_four ? (const void *)&four : &six, address.length);
    return address;
}

uint16_t socket_address_port(const struct sockaddr *address)
{
    in_port_t port;

    /* The port is at the same offset for IPv6. */
    memcpy(&port, (const uint8_t *)address + offsetof(struct sockaddr_in, sin_port), sizeof port);
    return ntohs(port);
}

static int refuse_hang_up(void)
{
    return refuse(ECONNRESET, "the peer hung up during the handshake");
}

int frame_send(int fd, struct wire *wire, int passed_fd)
{
    struct iovec frame = {wire->bytes, wire_finish_encoding(wire)};
    struct msghdr message = {.msg_iov = &frame, .msg_iovlen = 1};
    union passed_fd_space space = {0};

    if (passed_fd >= 0) {
        space.aligned = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof passed_fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(space.bytes + CMSG_LEN(0), &passed_fd, sizeof passed_fd);
        message.msg_control = space.bytes;
        message.msg_controllen = sizeof space.bytes;
    }
    errno = ENOBUFS;
    if (sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)frame.iov_len)
        return 0;
    return errno == EPIPE ? refuse_hang_up() : refuse_errno("cannot send to the peer");
}

static int result_of_read(ssize_t count)
{
    if (count > 0)
        return (int)count;
    if (count == 0)
        return refuse_hang_up();
    return errno == EAGAIN || errno == EINTR ? -EAGAIN : refuse_errno("cannot read from the peer");
}

int frame_read(int fd, struct frame_reader *reader, enum wire_type type, struct wire *wire)
{
    for (;;) {
        const int wanted =
            reader->length < WIRE_HEADER_BYTES ? WIRE_HEADER_BYTES : wire_frame_length(reader->bytes, type);
        if (wanted < 0)
            return wanted;
        if (reader->length == (size_t)wanted) {
            reader->length = 0;
            return wire_start_decoding(wire, type, reader->bytes, (size_t)wanted);
        }
        const int count = result_of_read(
            recv(fd, reader->bytes + reader->length, (size_t)wanted - reader->length, MSG_DONTWAIT));
        if (count < 0)
            return count;
        reader->length += (size_t)count;
    }
}

static int receive_packet(int fd, uint8_t bytes[WIRE_MAX_BYTES], int *passed_fd)
{
    struct iovec packet = {bytes, WIRE_MAX_BYTES};
    union passed_fd_space space = {0};
    /* Room for exactly one descriptor: the kernel closes any more. */
    struct msghdr message = {.msg_iov = &packet,
                             .msg_iovlen = 1,
                             .msg_control = space.bytes,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    const ssize_t count = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    *passed_fd = count > 0 && message.msg_flags & MSG_CTRUNC ? -EMFILE : -1;
    if (count >= 0 && space.aligned.cmsg_type == SCM_RIGHTS &&
        space.aligned.cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(passed_fd, space.bytes + CMSG_LEN(0), sizeof *passed_fd);
    return result_of_read(count);
}

int packet_read(int fd, struct wire *wire, int *passed_fd)
{
    int length = receive_packet(fd, wire->bytes, passed_fd);

    /* A peer that closes with a packet unread causes one error, which comes ahead of its own last packet. */
    if (length == -ECONNRESET)
        length = receive_packet(fd, wire->bytes, passed_fd);
    return length < 0 ? length : wire_start_decoding(wire, WIRE_ANY, wire->bytes, (size_t)length);
}
