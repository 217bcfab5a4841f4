/* UCX's application API: round trips and streams of tagged and of active messages, in a trial's processes. */
#include "perf/bench/peers/ucx.h"

enum {
    HANDLER_ID = 0,
    TAG = 1,
    ADDRESS_BYTES = 4096,
    STREAM_RECEIVES = 64, /* more than one progress call takes, so that no message is unexpected */
};

struct side {
    ucp_worker_h worker;
    ucp_ep_h endpoint;
    uint64_t sent;
    uint64_t posted; /* tagged receives */
    bool echoes;
    struct buffers buffers;
    struct sequence sequence;
};

static const ucp_request_param_t in_host_memory = {
    .op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
    .memory_type = UCS_MEMORY_TYPE_HOST,
};

static ALWAYS_INLINE void progress(const struct side *side)
{
    ucp_worker_progress(side->worker);
}

/* A send that has not finished at once is left to finish: its bytes stay as they are until the answer. */
static ALWAYS_INLINE void release_request(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_ERR(request))
        ucx_check(UCS_PTR_STATUS(request), "a send or a receive");
    if (request)
        ucp_request_free(request);
}

/* In a stream the outbox is written again at once. A send is unfinished only while the FIFO is full. */
static ALWAYS_INLINE uint64_t await_send(struct side *side, ucs_status_ptr_t request)
{
    while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS)
        progress(side);
    release_request(request);
    return 1;
}

static ALWAYS_INLINE ucs_status_ptr_t send_message(const struct side *side, uint64_t feature,
                                                   const char *message)
{
    if (feature == UCP_FEATURE_TAG)
        return ucp_tag_send_nbx(side->endpoint, message, side->buffers.bytes, TAG, &in_host_memory);
    return ucp_am_send_nbx(side->endpoint, HANDLER_ID, NULL, 0, message, side->buffers.bytes,
                           &in_host_memory);
}

/* UCX has copied the message out. */
static void take_tagged(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *state)
{
    struct side *side = state;

    (void)info;
    ucx_check(status, "a receive");
    if (side->echoes)
        release_request(send_message(side, UCP_FEATURE_TAG, side->buffers.inbox));
    sequence_take_inbox(&side->sequence, &side->buffers);
    ucp_request_free(request);
}

static ALWAYS_INLINE void post_receive(struct side *side)
{
    const ucp_request_param_t parameters = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv = take_tagged,
        .user_data = side,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    ucs_status_ptr_t request = ucp_tag_recv_nbx(side->worker, side->buffers.inbox, side->buffers.bytes, TAG,
                                                UINT64_MAX, &parameters);

    if (UCS_PTR_IS_ERR(request))
        release_request(request);
}

static ALWAYS_INLINE void serve_tagged(struct side *side)
{
    for (; side->posted - side->sequence.count < (side->echoes ? 1 : STREAM_RECEIVES); side->posted++)
        post_receive(side);
    progress(side);
}

static ucs_status_t take_active(void *state, const void *header, size_t header_length, void *data,
                                size_t length, const ucp_am_recv_param_t *parameters)
{
    struct side *side = state;

    (void)header, (void)header_length;
    if (parameters->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)
        die("%zu bytes came by rendezvous; raise UCX_RNDV_THRESH", length);
    buffers_copy_out(&side->buffers, data, length);
    if (side->echoes)
        release_request(send_message(side, UCP_FEATURE_AM, side->buffers.inbox));
    sequence_take_inbox(&side->sequence, &side->buffers);
    return UCS_OK;
}

static void open_side(struct side *side, uint64_t feature)
{
    const ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = feature};
    const ucp_worker_params_t unlocked = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                          .thread_mode = UCS_THREAD_MODE_SINGLE};
    const ucp_am_handler_param_t handler = {
        .field_mask =
            UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = HANDLER_ID,
        .cb = take_active,
        .arg = side,
    };
    char theirs[ADDRESS_BYTES];
    const ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (void *)theirs};
    ucp_context_h context;
    ucp_address_t *ours;
    size_t length;

    ucx_label();
    *side = (struct side){.echoes = trial.responds && !trial.contender->batch, .buffers = buffers_open()};
    UCX_CHECK(ucp_init(&wanted, NULL, &context));
    UCX_CHECK(ucp_worker_create(context, &unlocked, &side->worker));
    UCX_CHECK(ucp_worker_get_address(side->worker, &ours, &length));
    trial_exchange(ours, length, theirs, sizeof theirs);
    UCX_CHECK(ucp_ep_create(side->worker, &peer, &side->endpoint));
    if (feature == UCP_FEATURE_AM)
        UCX_CHECK(ucp_worker_set_am_recv_handler(side->worker, &handler));
}

/* With tags, each side posts its receive while a message is in flight. */
static ALWAYS_INLINE void call(struct side *side, uint64_t feature)
{
    release_request(send_message(side, feature, buffers_write(&side->buffers, 0, side->sent++)));
    if (feature == UCP_FEATURE_TAG)
        post_receive(side);
    while (side->sequence.count < side->sent)
        progress(side);
}

/* With a batch it times a stream, and without one round trips. */
static ALWAYS_INLINE void drive(uint64_t feature)
{
    struct side side;

    open_side(&side, feature);
    if (trial.responds) {
        RECEIVE_ALL(&side.sequence, feature == UCP_FEATURE_TAG ? serve_tagged(&side) : progress(&side));
        return;
    }
    if (trial.contender->batch)
        TIME_STREAM(
            await_send(&side, send_message(&side, feature, buffers_write(&side.buffers, 0, side.sent++))));
    else
        TIME_ROUND_TRIPS(call(&side, feature));
    sequence_check(&side.sequence);
    while (!all_received(side.sent))
        progress(&side);
}

DRIVER(tagged_messages, drive(UCP_FEATURE_TAG), true);
DRIVER(active_messages, drive(UCP_FEATURE_AM), true);
