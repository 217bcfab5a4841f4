/* Maps and unmaps a link's halves, off the poller. Breaking a link and waking its peer run on the poller. */
#include "verbs/shm/link.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ring/base/cancel.h"
#include "verbs/os/pages.h"

static size_t area_bytes(uint32_t position_lines)
{
    return shm_area_bytes() + (size_t)position_lines * RING_LINE_BYTES;
}

void shm_link_init(struct shm_link *link)
{
    *link = (struct shm_link){.dialed_fd = -1, .alarm.fd = -1};
    list_init(&link->node);
    list_init(&link->turns);
}

int shm_link_make_outbound(struct shm_link *link, uint32_t max_channels)
{
    void *area = NULL;

    /*
     * A peer that reads nothing frees no channel, so it can be owed a goodbye for each address that it has,
     * however few channels this side has at once. Each HELLO in the ring may need one more, for a channel
     * that has closed.
     */
    link->goodbye_capacity = ADDRESS_SLOT_MASK + max_channels + SHM_RING_BYTES / sizeof(struct shm_record);
    link->goodbyes = pages_reserve(link->goodbye_capacity * sizeof *link->goodbyes, "a link");
    link->out_position_lines = max_channels / SHM_POSITIONS_PER_LINE + 1;

    const int memfd =
        link->goodbyes ? pages_share(area_bytes(link->out_position_lines), true, &area) : -ENOMEM;
    if (memfd >= 0) {
        link->out_area = area;
        link->out = ring_open_writer(shm_area_ring(area), SHM_RING_BYTES);
    }
    return memfd;
}

static void discard_signals(struct alarm *alarm)
{
    uint8_t signal;

    /* Bounded, because the peer could keep them coming. */
    for (int i = 0; i < 16 && recv(alarm->fd, &signal, sizeof signal, MSG_DONTWAIT) > 0; i++)
        continue;
}

static void read_from(struct shm_link *link, struct shm_area *area, uint32_t position_lines)
{
    link->in_area = area;
    link->in_position_lines = position_lines;
    link->in = ring_open_reader(shm_area_ring(area), SHM_RING_BYTES);
}

int shm_link_accept(struct shm_link *link, int memfd, int socket_fd, int epoll_fd)
{
    void *area = NULL;
    struct stat status = {0};

    (void)fstat(memfd, &status);

    const size_t beyond = MAX((size_t)status.st_size, shm_area_bytes()) - shm_area_bytes();
    const uint32_t lines =
        (uint32_t)MIN(beyond / RING_LINE_BYTES, ADDRESS_SLOT_MASK / SHM_POSITIONS_PER_LINE + 1);
    int result = pages_map_shared(memfd, area_bytes(lines), true, &area);

    link->alarm = (struct alarm){socket_fd, discard_signals};
    if (result == 0 && epoll_fd >= 0)
        result = alarm_watch(epoll_fd, &link->alarm);
    if (result < 0) {
        pages_free(area, area_bytes(lines));
        link->alarm.fd = -1;
        return result;
    }
    read_from(link, area, lines);
    return 0;
}

void shm_link_loop_back(struct shm_link *link)
{
    read_from(link, link->out_area, link->out_position_lines);
}

void shm_link_hang_up(const struct shm_link *link)
{
    if (link->dialed_fd >= 0)
        shutdown(link->dialed_fd, SHUT_RDWR);
    if (link->alarm.fd >= 0)
        shutdown(link->alarm.fd, SHUT_RDWR);
}

void shm_link_close(struct shm_link *link)
{
    shm_link_hang_up(link);
    pages_free(link->goodbyes, link->goodbye_capacity * sizeof *link->goodbyes);
    if (link->dialed_fd >= 0)
        close(link->dialed_fd);
    if (link->alarm.fd >= 0)
        close(link->alarm.fd);
    if (link->in_area != link->out_area)
        pages_free(link->in_area, area_bytes(link->in_position_lines));
    pages_free(link->out_area, area_bytes(link->out_position_lines));
}

/* Only an attached link is sure to outlast its mailbox message; shm_link_attach() posts for any other. */
void shm_link_break(struct shm_link *link)
{
    if (load_relaxed(&link->broken))
        return;
    store_relaxed(&link->broken, true);
    if (link->number > 0)
        mailbox_post(link->owner, &link->breakage);
}

void shm_link_signal(const struct shm_link *link)
{
    PUT_OFF_CANCELLATION();
    const uint8_t signal = 0;

    /* A full socket is readable already, and a closed one is the control thread's to notice. */
    (void)send(link->dialed_fd, &signal, sizeof signal, MSG_DONTWAIT | MSG_NOSIGNAL);
}
