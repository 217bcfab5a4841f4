/* Makes the verbs provider's CQs and QPs, off the poller, and posts its receives. */
#include <stdlib.h>

#include "ring/base/lines.h"
#include "verbs/base/error.h"
#include "verbs/ibverbs/ibverbs.h"

enum {
    RECEIVES_PER_POST = 16,
    VENDOR_MICROSOFT = 0x1414,
};

/* Its lists are on the stack, because a channel's first receives are posted by the thread that makes it. */
static bool post_receives(struct connection *connection)
{
    const struct nic_qp *nic = connection->state;
    struct receive_queue *receives = &connection->receives;
    struct ibv_recv_wr chain[RECEIVES_PER_POST];
    struct ibv_sge sges[RECEIVES_PER_POST][SGES_MAX];

    if (nic->qp->srq)
        return count_receives(connection);

    while (receives->posted != receives->queued) {
        const uint32_t count = MIN(receives->queued - receives->posted, RECEIVES_PER_POST);
        for (uint32_t i = 0; i < count; i++) {
            const struct op *op = *receive_at(receives, receives->posted + i);
            chain[i] = (struct ibv_recv_wr){.wr_id = request_id(connection, receives->posted + i, ID_RECEIVE),
                                            .next = i + 1 < count ? &chain[i + 1] : NULL,
                                            .sg_list = sges[i],
                                            .num_sge = op->sge_count};
            list_sges(nic, sges[i], op);
        }
        struct ibv_recv_wr *refused = NULL;
        if (unlikely(ibv_post_recv(nic->qp, chain, &refused) != 0)) {
            receives->posted += refused ? (uint32_t)(refused - chain) : 0;
            ibverbs_note_refusal(connection);
            return false;
        }
        receives->posted += count;
    }
    return true;
}

static bool srq_post(struct srq *shared, uint32_t buffer)
{
    struct ibv_sge sge = {(uintptr_t)(shared->bytes + srq_index(buffer) * shared->stride), shared->size,
                          shared->key};
    struct ibv_recv_wr wr = {.wr_id = buffer << 1 | ID_RECEIVE, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *refused;

    return ibv_post_srq_recv(shared->srq, &wr, &refused) == 0;
}

static int srq_open(struct srq *srq)
{
    const int result = srq_create(srq);

    return result < 0 ? result : srq_fill(srq);
}

static void stop(struct connection *connection, int cause)
{
    (void)cause;
    if (connection->sends.posted != connection->sends.queued)
        free_wrs(connection);
}

static void arm(struct completion_source *base)
{
    struct nic_cq *source = container_of(base, struct nic_cq, source);

    if (!source->armed && !(source->armed = ibv_req_notify_cq(source->cq, 0) == 0))
        ibverbs_fail_cq(base);
}

static void source_close(struct completion_source *base)
{
    struct ibverbs_cq *source = ibverbs_cq_of(base);

    nic_cq_close(&source->nic);
    directory_close(&source->sharers);
    free(source);
}

static int source_open(const struct source_setup *setup, struct completion_source **opened)
{
    struct ibverbs_cq *source = lines_alloc(sizeof *source);

    if (!source)
        return refuse(ENOMEM, "no memory for a completion queue's state");
    for (struct unposted_wr *each = source->wrs; each < source->wrs + UNPOSTED_WRS; each++) {
        each->wr = (struct ibv_send_wr){.next = source->free, .sg_list = each->sges};
        source->free = &each->wr;
    }

    int result = nic_cq_open(&source->nic, setup);
    if (result == 0)
        result = nic_cq_watch(&source->nic, setup);
    if (result < 0)
        source_close(&source->nic.source);
    else
        *opened = &source->nic.source;
    return result;
}

static struct directory *sharers_of(const struct connection *connection)
{
    return &ibverbs_cq_of(connection->source)->sharers;
}

static int connection_open(struct connection *connection, const struct connection_setup *setup)
{
    const struct domain *domain = connection->source->domain;
    struct ibverbs_qp *ibverbs = lines_alloc(sizeof *ibverbs);

    if (!ibverbs)
        return refuse(ENOMEM, "no memory for a queue pair's state");
    connection->state = ibverbs;
    ibverbs->connection = connection;
    ibverbs->max_inline = MIN(connection->max_inline, COPY_SHORT_MAX);
    ibverbs->is_rxe = domain->device.vendor_id == VENDOR_RXE;
    ibverbs->is_mana = domain->device.vendor_id == VENDOR_MICROSOFT;
    if (connection->type == CONNECTION_UD)
        store_relaxed(&ibverbs_cq_of(connection->source)->has_datagrams, true);

    const int result = queue_pair_create(connection, setup, domain->pd,
                                         setup->srq ? sharers_of(connection) : NULL, &ibverbs->nic.qp);
    if (result < 0)
        return result;
    if (setup->srq) {
        ibverbs->filed_number = ibverbs->nic.qp->qp_num;
        directory_file(sharers_of(connection), ibverbs->filed_number, ibverbs);
    }
    return queue_pair_adopt(connection, setup);
}

static void forget(struct connection *connection)
{
    const struct ibverbs_qp *ibverbs = connection->state;

    if (ibverbs->filed_number)
        directory_file(sharers_of(connection), ibverbs->filed_number, NULL);
}

const struct provider ibverbs_provider = {
    .kind = PEAL_PROVIDER_VERBS,
    NIC_PROVIDER,
    .post_receives = post_receives,
    .srq_post = srq_post,
    .arm = arm,
    .stop = stop,
    .forget = forget,
    .source_open = source_open,
    .source_close = source_close,
    .srq_open = srq_open,
    .connection_open = connection_open,
};
