/* UCX's transport layer: short active messages over POSIX shared memory, in a trial's processes. */
#include "perf/bench/peers/ucx.h"

#include <ucs/async/async_fwd.h>
#include <uct/api/uct.h>

enum {
    HANDLER_ID = 0,
    ADDRESS_BYTES = 256,
};

static const char transport[] = "posix";

struct side {
    uct_iface_h interface;
    uct_ep_h endpoint;
    uint64_t sent;
    struct sequence sequence;
};

struct addresses {
    char device[ADDRESS_BYTES];
    char interface[ADDRESS_BYTES];
};

static uct_md_h open_domain(void)
{
    uct_component_h *components;
    uct_md_config_t *config;
    uct_md_h domain;
    unsigned count;

    UCX_CHECK(uct_query_components(&components, &count));
    for (unsigned i = 0; i < count; i++) {
        uct_component_attr_t attributes = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};

        UCX_CHECK(uct_component_query(components[i], &attributes));
        if (strcmp(attributes.name, transport) != 0)
            continue;
        UCX_CHECK(uct_md_config_read(components[i], NULL, NULL, &config));
        UCX_CHECK(uct_md_open(components[i], transport, config, &domain));
        return domain;
    }
    die("UCX has no %s transport", transport);
}

static uct_iface_h open_interface(void)
{
    const uct_iface_params_t parameters = {
        .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
        .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {.tl_name = transport, .dev_name = "memory"},
    };
    uct_md_h domain = open_domain();
    ucs_async_context_t *async;
    uct_worker_h worker;
    uct_iface_config_t *config;
    uct_iface_h interface;

    UCX_CHECK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async));
    UCX_CHECK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
    UCX_CHECK(uct_md_iface_config_read(domain, transport, NULL, NULL, &config));
    UCX_CHECK(uct_iface_open(domain, worker, &parameters, config, &interface));
    return interface;
}

static void open_side(struct side *side, uct_am_callback_t handler)
{
    struct addresses ours = {0}, theirs;
    uct_iface_attr_t attributes;

    ucx_label();
    *side = (struct side){.interface = open_interface()};
    UCX_CHECK(uct_iface_set_am_handler(side->interface, HANDLER_ID, handler, side, 0));
    UCX_CHECK(uct_iface_query(side->interface, &attributes));
    if (attributes.device_addr_len > ADDRESS_BYTES || attributes.iface_addr_len > ADDRESS_BYTES)
        die("UCX's address is over %d bytes long", ADDRESS_BYTES);
    UCX_CHECK(uct_iface_get_device_address(side->interface, (void *)ours.device));
    UCX_CHECK(uct_iface_get_address(side->interface, (void *)ours.interface));
    trial_exchange(&ours, sizeof ours, &theirs, sizeof theirs);
    const uct_ep_params_t parameters = {
        .field_mask = UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR,
        .iface = side->interface,
        .dev_addr = (void *)theirs.device,
        .iface_addr = (void *)theirs.interface,
    };

    UCX_CHECK(uct_ep_create(&parameters, &side->endpoint));
}

/* The interface itself, which spares the worker's list of callbacks. */
static ALWAYS_INLINE void progress(const struct side *side)
{
    uct_iface_progress(side->interface);
}

/* The 8 bytes are the message's header, which is passed in a register. */
static ALWAYS_INLINE uint64_t send_next(struct side *side)
{
    ucs_status_t status;

    while ((status = uct_ep_am_short(side->endpoint, HANDLER_ID, side->sent, NULL, 0)) == UCS_ERR_NO_RESOURCE)
        progress(side);
    ucx_check(status, "uct_ep_am_short()");
    side->sent++;
    return 1;
}

static ucs_status_t consume(void *state, void *data, size_t length, unsigned flags)
{
    struct side *side = state;

    (void)length, (void)flags;
    sequence_take_bytes(&side->sequence, data);
    return UCS_OK;
}

/* From the callback, as peal's echo is from its handler. */
static ucs_status_t echo(void *state, void *data, size_t length, unsigned flags)
{
    send_next(state);
    return consume(state, data, length, flags);
}

static ALWAYS_INLINE void call(struct side *side)
{
    send_next(side);
    while (side->sequence.count < side->sent)
        progress(side);
}

/* With a batch it times a stream, and without one round trips. */
static void initiate(void)
{
    struct side side;

    open_side(&side, consume);
    if (trial.contender->batch)
        TIME_STREAM(send_next(&side));
    else
        TIME_ROUND_TRIPS(call(&side));
    sequence_check(&side.sequence);
    finish_sending(side.sent);
}

static void respond(void)
{
    struct side side;

    open_side(&side, trial.contender->batch ? consume : echo);
    RECEIVE_ALL(&side.sequence, progress(&side));
}

const struct driver transport_messages = {initiate, respond};
