/* Makes the two hosts, and on the cable's thread carries their packets. */
#include "tests/faults/tcp/network.h"

#include "tests/support/concurrent.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    PACKET_BYTES = 1500, /* a TUN device's MTU */
};

struct packet {
    ssize_t length;
    uint8_t bytes[PACKET_BYTES];
};

struct cable cable;

static int namespaces[HOSTS];
static int devices[HOSTS];

bool network_is_allowed(void)
{
    if (unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0)
        return false;
    const int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    return fd >= 0 && close(fd) == 0;
}

static void open_host(enum host host, const char *ip)
{
    struct ifreq device = {.ifr_name = "cable0", .ifr_flags = IFF_TUN | IFF_NO_PI};
    struct sockaddr_in *address = (struct sockaddr_in *)&device.ifr_addr;

    CHECK_EQ(unshare(CLONE_NEWNET), 0);
    namespaces[host] = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    devices[host] = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    CHECK_EQ(ioctl(devices[host], TUNSETIFF, &device), 0);

    const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    *address = (struct sockaddr_in){AF_INET, .sin_addr.s_addr = inet_addr(ip)};
    CHECK_EQ(ioctl(fd, SIOCSIFADDR, &device), 0);
    address->sin_addr.s_addr = inet_addr("255.255.255.0");
    CHECK_EQ(ioctl(fd, SIOCSIFNETMASK, &device), 0);
    device.ifr_flags = IFF_UP;
    CHECK_EQ(ioctl(fd, SIOCSIFFLAGS, &device), 0);
    CHECK_EQ(ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}), 0);
    close(fd);
}

void network_open(void)
{
    open_host(FAR, FAR_IP);
    open_host(NEAR, NEAR_IP);
}

void network_enter(enum host host)
{
    CHECK_EQ(setns(namespaces[host], CLONE_NEWNET), 0);
}

void cable_set(enum mishap mishap, uint32_t near_percent, uint32_t far_percent)
{
    cable.percent[NEAR][mishap] = near_percent;
    cable.percent[FAR][mishap] = far_percent;
}

static bool befalls(enum host sender, enum mishap mishap)
{
    static unsigned short state[3];
    const bool does = (uint32_t)nrand48(state) % 100 < cable.percent[sender][mishap];

    cable.suffered[mishap] += does;
    return does;
}

static void deliver(enum host sender, const struct packet *packet)
{
    if (packet->length > 0)
        CHECK_EQ(write(devices[!sender], packet->bytes, packet->length), packet->length);
}

static void carry(enum host sender)
{
    static struct packet overtaken[HOSTS];
    struct packet packet;

    packet.length = read(devices[sender], packet.bytes, sizeof packet.bytes);
    CHECK(packet.length > 0);
    cable.packets++;
    if (befalls(sender, LOSS))
        return;
    if (befalls(sender, DAMAGE))
        packet.bytes[packet.length - 1] ^= 1;
    if (overtaken[sender].length == 0 && befalls(sender, OVERTAKING)) {
        overtaken[sender] = packet;
        return;
    }
    deliver(sender, &packet);
    if (befalls(sender, REPETITION))
        deliver(sender, &packet);
    deliver(sender, &overtaken[sender]);
    overtaken[sender].length = 0;
}

static void run_cable(void *unused)
{
    struct pollfd ends[HOSTS] = {{devices[NEAR], POLLIN, 0}, {devices[FAR], POLLIN, 0}};

    (void)unused;
    while (poll(ends, HOSTS, -1) > 0) {
        for (enum host sender = NEAR; sender < HOSTS; sender++)
            if (ends[sender].revents)
                carry(sender);
    }
    FAIL("the cable cannot wait for packets");
}

void cable_plug(void)
{
    static struct worker worker;

    worker_start(&worker, run_cable, NULL);
}
