/*
 * The interface of nic.h, on the test's threads. Each call takes the lock, and so falls between two passes.
 */
#include "tests/lab/nic/model/model.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>

static void get_settings(struct nic_settings *settings)
{
    nic_lock();
    *settings = nic.settings;
    nic_unlock();
}

static bool agrees_with_sysfs(const struct nic_settings *settings)
{
    struct nic_settings current;
    get_settings(&current);
    return settings->devices == current.devices && settings->ports == current.ports &&
           settings->efa == current.efa && memcmp(settings->pkeys, current.pkeys, sizeof current.pkeys) == 0;
}

static int set_settings(const struct nic_settings *settings)
{
    if (!settings_are_valid(settings) || !agrees_with_sysfs(settings))
        return -EINVAL;
    struct nic_settings possible = *settings;
    possible.trap &= store_can_be_taken;

    nic_lock();
    nic.settings = possible;
    nic_unlock();
    return possible.trap == settings->trap ? 0 : -ENOTSUP;
}

static void set_paused(bool paused)
{
    nic_lock();
    nic.paused = paused;
    nic_unlock();
}

static void pause_engine(void)
{
    set_paused(true);
}

static void resume_engine(void)
{
    set_paused(false);
}

static bool step(unsigned max_requests)
{
    nic_lock();
    bool moved = engine_pass((struct pass){.expires_timers = true, .budget = max_requests});
    nic_unlock();
    return moved;
}

static void settle(void)
{
    while (step(UINT_MAX))
        continue;
}

/* Takes the lock. `*qp` is NULL for NIC_ALL. */
static int lock_and_find(uint32_t qp_number, struct qp **qp)
{
    nic_lock();
    *qp = qp_find(qp_number);
    return *qp || qp_number == NIC_ALL ? 0 : -ENOENT;
}

static int counters(uint32_t qp_number, struct nic_counters *counters)
{
    struct qp *qp;
    int error = lock_and_find(qp_number, &qp);
    nic.counters.live_pds = nic.live[OBJECT_PD];
    nic.counters.live_mrs = nic.live[OBJECT_MR];
    nic.counters.live_cqs = nic.live[OBJECT_CQ];
    nic.counters.live_qps = nic.live[OBJECT_QP];
    nic.counters.live_srqs = nic.live[OBJECT_SRQ];
    nic.counters.live_windows = nic.live[OBJECT_WINDOW];
    nic.counters.live_indirect_keys = nic.live[OBJECT_MKEY];
    if (!error) {
        *counters = qp ? qp->counters : nic.counters;
        /* A doorbell shows itself to be a copy only with its second store, before or after the WQE is taken.
         */
        counters->wqe_fetches =
            counters->work_requests - MIN(counters->work_requests, counters->blueflame_wqes);
        counters->cqe_writes = counters->send_cqes + counters->receive_cqes;
    }
    nic_unlock();
    return error;
}

static size_t list_qps(uint32_t *qp_numbers, size_t capacity)
{
    size_t count = 0;
    nic_lock();
    for (const struct qp *qp = TAILQ_FIRST(&nic.qps); qp; qp = TAILQ_NEXT(qp, link), count++)
        if (count < capacity)
            qp_numbers[count] = qp->number;
    nic_unlock();
    return count;
}

static int describe_qp(uint32_t qp_number, struct nic_qp_info *info)
{
    nic_lock();
    const struct qp *qp = qp_find(qp_number);
    if (qp) {
        *info = (struct nic_qp_info){
            .attr = qp->attr,
            .send_cq_number = qp->send_cq->object.handle,
            .receive_cq_number = qp->receive_cq->object.handle,
            .cqe_bytes = qp->receive_cq->entry_bytes,
            .uar_page = qp->uar ? qp->uar->object.handle : 0,
            .is_dci = qp->role == ROLE_DCI,
            .is_dct = qp->role == ROLE_DCT,
            .dc_key = qp->dc_key,
            .scatter_to_cqe = qp->scatters_receives,
            .sq_sig_all = qp->signals_all,
            .device = qp->object.context->device,
            .pd_handle = qp->pd->handle,
            .srq_number = qp->srq ? qp->srq->object.handle : 0,
            .srq_posted = qp->srq && !qp->object.context->dead ? srq_posted(qp->srq) : 0,
            .next_send_psn = qp->send.psn,
            .next_receive_psn = qp->receive.psn,
            .ece_requested = qp->ece_requested,
            .ece_options = qp->ece_options,
        };
    }
    nic_unlock();
    return qp ? 0 : -ENOENT;
}

static size_t list_mrs(uint32_t *keys, size_t capacity)
{
    size_t count = 0;
    nic_lock();
    for (const struct mr *mr = object_next(OBJECT_MR, NULL); mr;
         mr = object_next(OBJECT_MR, &mr->object), count++)
        if (count < capacity)
            keys[count] = mr->key;
    nic_unlock();
    return count;
}

static int describe_mr(uint32_t key, struct nic_mr_info *info)
{
    nic_lock();
    const struct mr *mr = mr_find(key);
    if (mr) {
        *info = (struct nic_mr_info){
            .key = key,
            .access = mr->access,
            .address = mr->address,
            .length = mr->bytes,
            .implicit = is_implicit(mr),
            .dmabuf = mr->dmabuf,
            .dmabuf_offset = mr->dmabuf_offset,
            .prefetched_bytes = mr->prefetched_bytes,
            .device = mr->object.context->device,
            .pd_handle = mr->pd->handle,
        };
    }
    nic_unlock();
    return mr ? 0 : -ENOENT;
}

static int describe_cq(uint32_t cq_number, struct nic_cq_info *info)
{
    nic_lock();
    const struct cq *cq = object_find_anywhere(OBJECT_CQ, cq_number);
    if (cq) {
        *info = (struct nic_cq_info){
            .entries = cq->entry_count,
            .cqe_bytes = cq->entry_bytes,
            .device = cq->object.context->device,
            .vector = cq->vector,
            .timestamps = cq->timestamps,
        };
    }
    nic_unlock();
    return cq ? 0 : -ENOENT;
}

static bool take_wqe(uint32_t qp_number, struct nic_wqe *wqe)
{
    nic_lock();
    bool found = wqe_log_take(qp_number, wqe);
    nic_unlock();
    return found;
}

static size_t violations(void)
{
    nic_lock();
    size_t count = violation_count();
    nic_unlock();
    return count;
}

static bool take_violation(char text[NIC_VIOLATION_BYTES])
{
    nic_lock();
    bool found = violation_take(text);
    nic_unlock();
    return found;
}

static int fail_request(uint32_t qp_number, unsigned nth, uint8_t syndrome)
{
    struct qp *qp;
    int error = lock_and_find(qp_number, &qp);
    if (!error)
        *(qp ? &qp->fault : &nic.fault) = (struct fault){.countdown = nth, .syndrome = syndrome};
    nic_unlock();
    return error;
}

static int change_holds(uint32_t qp_number, unsigned added, unsigned removed)
{
    struct qp *qp;
    int error = lock_and_find(qp_number, &qp);
    unsigned *holds = qp ? &qp->holds : &nic.holds;
    if (!error)
        *holds = (*holds | added) & ~removed;
    if (qp)
        rest_wake(qp);
    else
        rest_wake_all();
    nic_unlock();
    return error;
}

static int hold(uint32_t qp_number, unsigned holds)
{
    return change_holds(qp_number, holds, 0);
}

static int release(uint32_t qp_number, unsigned holds)
{
    return change_holds(qp_number, 0, holds);
}

static void on_arm(nic_arm_hook *hook, void *argument)
{
    nic_lock();
    nic.arm_hook = hook;
    nic.arm_hook_argument = argument;
    nic_unlock();
}

/* On every context, if `only` is NULL. */
static void raise_device_event(enum ibv_event_type event, const struct context *only)
{
    bool fatal = event == IBV_EVENT_DEVICE_FATAL;
    if (event == IBV_EVENT_PORT_ERR || event == IBV_EVENT_PORT_ACTIVE)
        nic.settings.port_down = event == IBV_EVENT_PORT_ERR;
    for (struct qp *qp = TAILQ_FIRST(&nic.qps); qp && fatal; qp = TAILQ_NEXT(qp, link))
        if (!qp->object.context->dead)
            deferral_catch_up(qp);

    /* The records of a dead context may be freed at any time, so they must not be watched. */
    rest_wake_all();
    for (struct context *context = LIST_FIRST(&nic.contexts); context; context = LIST_NEXT(context, link)) {
        if (only && context != only)
            continue;
        if (!context->dead)
            event_raise(context, event, fatal ? 0 : FIRST_PORT);
        context->dead |= fatal;
    }
}

static int raise_event(uint32_t qp_number, enum ibv_event_type event)
{
    struct qp *qp;
    int error = lock_and_find(qp_number, &qp);
    if (error && nic.settings.efa && event == IBV_EVENT_QP_FATAL) {
        error = efa_fail_qp(qp_number);
    } else if (qp && event == IBV_EVENT_DEVICE_FATAL) {
        raise_device_event(event, qp->object.context);
    } else if (qp) {
        if (event == IBV_EVENT_QP_FATAL)
            qp->attr.qp_state = IBV_QPS_ERR;
        rest_wake(qp);
        qp_raise(qp, event);
    } else if (!error) {
        raise_device_event(event, NULL);
    }
    nic_unlock();
    return error;
}

static int inject_cqe(uint32_t qp_number, struct nic_stale_cqe cqe)
{
    nic_lock();
    int error = stale_write_cqe(qp_number, cqe);
    nic_unlock();
    return error;
}

static int inject_packet(uint32_t qp_number, enum nic_stale_packet kind, uint32_t psn)
{
    nic_lock();
    struct qp *qp = qp_find(qp_number);
    if (qp)
        stale_deliver(qp, kind, psn & MASK_24_BITS);
    nic_unlock();
    return qp ? 0 : -ENOENT;
}

static void fail_calls(enum nic_call call, unsigned count, int error)
{
    nic_lock();
    provider_fail_calls(call, count, error);
    nic_unlock();
}

EXPORTED const struct nic_control peal_nic_control = {
    .layout = NIC_LAYOUT,
    .get_settings = get_settings,
    .set_settings = set_settings,
    .pause = pause_engine,
    .resume = resume_engine,
    .step = step,
    .settle = settle,
    .counters = counters,
    .list_qps = list_qps,
    .describe_qp = describe_qp,
    .take_wqe = take_wqe,
    .violations = violations,
    .take_violation = take_violation,
    .fail_request = fail_request,
    .hold = hold,
    .release = release,
    .on_arm = on_arm,
    .raise_event = raise_event,
    .list_mrs = list_mrs,
    .describe_mr = describe_mr,
    .describe_cq = describe_cq,
    .inject_cqe = inject_cqe,
    .inject_packet = inject_packet,
    .fail_calls = fail_calls,
};
