/* Reads the library's own structures. */
#include "tests/unit/support/inside.h"

#include <sys/timerfd.h>

#include "pollers/state/queue.h"
#include "tests/support/check.h"
#include "verbs/ibverbs/ibverbs.h"
#include "verbs/mlx5/mlx5.h"
#include "verbs/shm/shm.h"

struct mlx5_view inside_mlx5(const struct peal_queue *queue, struct peal_channel channel)
{
    const struct mlx5_qp *mlx5 = channel_at(queue->set, channel.id)->connection.state;

    return (struct mlx5_view){mlx5->shared->thread_domain, mlx5->doorbell, mlx5->send_mask + 1};
}

struct ibv_qp *inside_qp(const struct peal_queue *queue, struct peal_channel channel)
{
    return ((const struct nic_qp *)channel_at(queue->set, channel.id)->connection.state)->qp;
}

uint32_t inside_next_send_id(const struct peal_queue *queue, struct peal_channel channel)
{
    return channel_at(queue->set, channel.id)->connection.sends.queued;
}

uint32_t inside_credits_out(const struct peal_queue *queue, struct peal_channel channel)
{
    const struct receive_queue *receives = &channel_at(queue->set, channel.id)->connection.receives;

    return receives->queued - receives->retired;
}

uint32_t inside_records_out(const struct peal_queue *queue, struct peal_channel channel)
{
    return queue->shares[id_index(channel.id)].used[0];
}

bool inside_has_stopped(const struct peal_queue *queue, struct peal_channel channel)
{
    return channel_at(queue->set, channel.id)->phase >= PHASE_STOPPED;
}

bool inside_has_timer(const struct peal_queue *queue)
{
    struct itimerspec timer;

    CHECK_EQ(timerfd_gettime(queue->set->pollers[0].nap_alarm.fd, &timer), 0);
    return timer.it_value.tv_sec || timer.it_value.tv_nsec;
}

bool inside_is_asleep(const struct peal_queue *queue)
{
    return load_relaxed(&queue->set->pollers[0].sleeper.asleep);
}

bool inside_next_wr_holds(const struct peal_queue *queue, struct peal_channel channel, const void *bytes,
                          size_t length)
{
    const struct connection *connection = &channel_at(queue->set, channel.id)->connection;

    if (connection->provider == &ibverbs_provider) {
        const struct unposted_wr *next =
            container_of(ibverbs_cq_of(connection->source)->free, struct unposted_wr, wr);
        return memcmp((const void *)(uintptr_t)next->sges->addr, bytes, length) == 0;
    }

    const struct mlx5_qp *mlx5 = connection->state;
    const uint32_t start = mlx5->next_block * BLOCK_BYTES & mlx5->send_mask;
    return memmem(mlx5->send_ring + start, MIN(length + BLOCK_BYTES, mlx5->send_mask + 1 - start), bytes,
                  length);
}

uint32_t inside_ring_pairs(const struct peal_queue *queue)
{
    uint32_t count = 0;

    for (const struct ring_pair *pair = load_acquire(&queue->newest_pair); pair; pair = pair->older)
        count++;
    return count;
}

bool inside_is_crowded(const struct peal_queue *queue, uint32_t poller)
{
    return !ring_pair_is_roomy(queue_ring_pair(queue, poller - 1), submission_header_bytes(SUBMISSION_SEND));
}

bool inside_overflows(const struct peal_queue *queue, uint32_t poller)
{
    return queue_ring_pair(queue, poller - 1)->finished.first;
}

bool inside_is_local(const struct peal_queue *queue)
{
    return queue->local;
}

const struct ibv_mr *inside_payloads(const struct peal_queue *queue)
{
    return queue->payloads.mrs[DOMAIN_SHM + 1];
}

uint32_t inside_region_key(const struct peal_queue *queue, struct peal_region handle)
{
    const struct region *region = region_at(&queue->set->regions, handle.id);

    return region->extents->registration.keys[__builtin_ctz(region->domains & ~(1U << DOMAIN_SHM))];
}

bool inside_step(struct peal_queue *local)
{
    return poller_step(local->local);
}

bool inside_has_mail(const struct peal_queue *local)
{
    return mailbox_has_mail(&local->local->mailbox);
}

uint32_t inside_unposted_wrs(void)
{
    return UNPOSTED_WRS;
}

void inside_forge_record(struct peal_queue *local, struct peal_channel channel,
                         const struct shm_record *forged)
{
    const struct shm_qp *shm = channel_at(local->set, channel.id)->connection.state;
    struct shm_link *link = load_relaxed(&shm->link);
    const uint32_t bytes = shm_record_bytes(forged->type, MIN(forged->length, SHM_CHUNK_BYTES));

    CHECK(ring_has_room(&link->out, bytes));
    struct shm_record *record = ring_claim(&link->out, bytes);
    memset(&record->type, 0xff, bytes - sizeof record->mark);
    memcpy(&record->type, &forged->type, shm_header_bytes(forged->type) - sizeof record->mark);
    shm_link_publish(link);
}

uint32_t inside_peer_address(const struct peal_queue *queue, struct peal_channel channel)
{
    return ((const struct shm_qp *)channel_at(queue->set, channel.id)->connection.state)->peer_address;
}

uint32_t inside_goodbyes(const struct peal_queue *queue, struct peal_channel channel)
{
    const struct shm_qp *shm = channel_at(queue->set, channel.id)->connection.state;

    return load_relaxed(&shm->link)->goodbye_count;
}

uint64_t inside_shm_key(const struct peal_queue *queue, struct peal_region region)
{
    return load_relaxed(&region_at(&queue->set->regions, region.id)->shm_key);
}
