/* Makes and frees CQs and their completion channels, off the pollers. The alarm and nic_status() run on one.
 */
#include <fcntl.h>

#include "verbs/base/error.h"
#include "verbs/nic/nic.h"

static void take_cq_events(struct alarm *alarm)
{
    struct nic_cq *nic = container_of(alarm, struct nic_cq, alarm);
    struct ibv_cq *cq;
    void *context;

    while (ibv_get_cq_event(nic->events, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        nic->events_taken++;
        nic->armed = false;
    }
}

static int open_events(struct nic_cq *nic, const struct source_setup *setup)
{
    nic->events = ibv_create_comp_channel(setup->domain->context);
    if (!nic->events || fcntl(nic->events->fd, F_SETFL, O_NONBLOCK) != 0)
        return domain_refuse(setup->domain, "a completion channel");
    return 0;
}

/* Each runtime starts at a random vector, or the first pollers of all processes would share one. */
static uint32_t vector_of(const struct source_setup *setup)
{
    const struct domain *domain = setup->domain;
    const uint64_t first = (uint32_t)domain->services->id.words[0];

    return (uint32_t)((first + setup->poller_index) % (uint32_t)MAX(domain->context->num_comp_vectors, 1));
}

int nic_cq_open(struct nic_cq *nic, const struct source_setup *setup)
{
    const struct domain *domain = setup->domain;
    const int result = setup->epoll_fd < 0 ? 0 : open_events(nic, setup);

    if (result < 0)
        return result;
    nic->source.provider = setup->provider;
    nic->source.domain = domain;
    nic->source.capacity = setup->capacity;
    nic->source.drain_polls = setup->capacity / CQES_PER_POLL + 1;
    if (domain->extended_cq) {
        struct ibv_cq_init_attr_ex attr = {
            .cqe = setup->capacity,
            .channel = nic->events,
            .comp_vector = vector_of(setup),
            .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM |
                        IBV_WC_EX_WITH_SRC_QP | IBV_WC_EX_WITH_SLID |
                        (domain->ns_per_tick ? IBV_WC_EX_WITH_COMPLETION_TIMESTAMP : 0U),
        };
        nic->extended = ibv_create_cq_ex(domain->context, &attr);
        nic->has_lids = nic->extended || errno != EOPNOTSUPP;
        /* On mlx4 a timestamp takes the LID's place in a CQE. */
        if (!nic->has_lids) {
            attr.wc_flags &= ~(uint64_t)IBV_WC_EX_WITH_SLID;
            nic->extended = ibv_create_cq_ex(domain->context, &attr);
        }
        nic->cq = ibv_cq_ex_to_cq(nic->extended);
    } else {
        nic->cq =
            ibv_create_cq(domain->context, (int)setup->capacity, NULL, nic->events, (int)vector_of(setup));
    }
    return nic->cq ? 0 : domain_refuse(domain, "a completion queue");
}

int nic_cq_watch(struct nic_cq *nic, const struct source_setup *setup)
{
    if (!nic->events)
        return 0;
    nic->alarm = (struct alarm){nic->events->fd, take_cq_events};
    nic->source.alarm = &nic->alarm;
    return alarm_watch(setup->epoll_fd, &nic->alarm);
}

void nic_cq_close(struct nic_cq *nic)
{
    if (nic->cq)
        ibv_destroy_cq(nic->cq);
    if (nic->events)
        ibv_destroy_comp_channel(nic->events);
}

int16_t nic_status(enum ibv_wc_status status)
{
    static const int16_t statuses[] = {
        [IBV_WC_WR_FLUSH_ERR] = -ECANCELED,  [IBV_WC_LOC_LEN_ERR] = -EMSGSIZE,
        [IBV_WC_LOC_PROT_ERR] = -EFAULT,     [IBV_WC_LOC_ACCESS_ERR] = -EACCES,
        [IBV_WC_REM_ACCESS_ERR] = -EACCES,   [IBV_WC_REM_INV_REQ_ERR] = -EREMOTEIO,
        [IBV_WC_REM_OP_ERR] = -EREMOTEIO,    [IBV_WC_REM_ABORT_ERR] = -EREMOTEIO,
        [IBV_WC_RETRY_EXC_ERR] = -ETIMEDOUT, [IBV_WC_RNR_RETRY_EXC_ERR] = -ENOBUFS,
        [IBV_WC_BAD_RESP_ERR] = -EPROTO,
    };

    if (status == IBV_WC_SUCCESS)
        return 0;
    return (int16_t)(status < ARRAY_LENGTH(statuses) && statuses[status] ? statuses[status] : -EIO);
}
