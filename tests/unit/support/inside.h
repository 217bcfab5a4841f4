/* What tests see of the library's insides, whose headers cannot share a file with the fixture's. */
#pragma once

#include <infiniband/verbs.h>
#include <peal.h>
#include <stdbool.h>

struct mlx5_view {
    const struct ibv_td *thread_domain;
    const void *doorbell;
    uint32_t send_ring_bytes;
};

/* Each takes any queue of the runtime. */
struct mlx5_view inside_mlx5(const struct peal_queue *queue, struct peal_channel channel);
struct ibv_qp *inside_qp(const struct peal_queue *queue, struct peal_channel channel);
uint32_t inside_next_send_id(const struct peal_queue *queue, struct peal_channel channel);
/* Receives that are posted for the peer to fill. */
uint32_t inside_credits_out(const struct peal_queue *queue, struct peal_channel channel);
/* Records that a queue's sends, writes, reads and atomics on that channel hold. */
uint32_t inside_records_out(const struct peal_queue *queue, struct peal_channel channel);
bool inside_has_stopped(const struct peal_queue *queue, struct peal_channel channel);
/* Whether a timer is set to end the sleep of the runtime's first poller. */
bool inside_has_timer(const struct peal_queue *queue);
/* Whether that poller has begun to fall asleep. */
bool inside_is_asleep(const struct peal_queue *queue);
/* Whether the place for a NIC channel's next work request has these bytes inline. */
bool inside_next_wr_holds(const struct peal_queue *queue, struct peal_channel channel, const void *bytes,
                          size_t length);

/* The key of a region's first extent in its first domain, as peal's own work requests give it. */
uint32_t inside_region_key(const struct peal_queue *queue, struct peal_region handle);

uint32_t inside_ring_pairs(const struct peal_queue *queue);
/* Whether its submit ring to a poller, numbered from 1, has room only for the indices of operations. */
bool inside_is_crowded(const struct peal_queue *queue, uint32_t poller);
/* Whether completions wait behind its full ring from a direct poller. */
bool inside_overflows(const struct peal_queue *queue, uint32_t poller);
bool inside_is_local(const struct peal_queue *queue);
const struct ibv_mr *inside_payloads(const struct peal_queue *queue);

/* These take a direct poller's queue. A step is exactly one pass, and says whether anything moved. */
bool inside_step(struct peal_queue *local);
bool inside_has_mail(const struct peal_queue *local);

uint32_t inside_unposted_wrs(void);

struct shm_record;
/* Publishes a record with this header, and a payload of ones, on the link of a direct poller's shm channel.
 */
void inside_forge_record(struct peal_queue *local, struct peal_channel channel,
                         const struct shm_record *forged);
/* The address by which such a channel's peer knows its own end. */
uint32_t inside_peer_address(const struct peal_queue *queue, struct peal_channel channel);
/* The closes that wait for room on such a channel's link. */
uint32_t inside_goodbyes(const struct peal_queue *queue, struct peal_channel channel);
uint64_t inside_shm_key(const struct peal_queue *queue, struct peal_region region);
