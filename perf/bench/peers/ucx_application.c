/* UCX's application API: round trips of tagged and of active messages, in a turn's processes. */
#include "perf/bench/peers/ucx.h"

enum {
    HANDLER_ID = 0,
    TAG = 1,
    ADDRESS_BYTES = 4096,
};

struct side {
    const struct turn *turn;
    ucp_worker_h worker;
    ucp_ep_h endpoint;
    uint64_t sent;
    uint64_t outbox;
    uint64_t inbox;
    struct tally tally;
};

static const ucp_request_param_t in_host_memory = {
    .op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
    .memory_type = UCS_MEMORY_TYPE_HOST,
};

static void open_side(struct side *side, const struct turn *turn, uint64_t features)
{
    const ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    const ucp_worker_params_t unlocked = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                          .thread_mode = UCS_THREAD_MODE_SINGLE};
    char theirs[ADDRESS_BYTES];
    const ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (void *)theirs};
    ucp_context_h context;
    ucp_address_t *ours;
    size_t length;

    ucx_label(turn);
    *side = (struct side){.turn = turn};
    UCX_CHECK(turn, ucp_init(&wanted, NULL, &context));
    UCX_CHECK(turn, ucp_worker_create(context, &unlocked, &side->worker));
    UCX_CHECK(turn, ucp_worker_get_address(side->worker, &ours, &length));
    turn_exchange(turn, ours, length, theirs, sizeof theirs);
    UCX_CHECK(turn, ucp_ep_create(side->worker, &peer, &side->endpoint));
}

TIGHT void progress(void *state)
{
    const struct side *side = state;

    ucp_worker_progress(side->worker);
}

/* A send that has not finished at once is left to finish: the outbox stays as it is until the answer. */
TIGHT void let_go(const struct side *side, ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_ERR(request))
        ucx_check(side->turn, UCS_PTR_STATUS(request), "a send or a receive");
    if (request)
        ucp_request_free(request);
}

TIGHT void send_tagged(struct side *side)
{
    side->outbox = side->sent++;
    let_go(side, ucp_tag_send_nbx(side->endpoint, &side->outbox, sizeof side->outbox, TAG, &in_host_memory));
}

TIGHT void send_active(struct side *side)
{
    side->outbox = side->sent++;
    let_go(side, ucp_am_send_nbx(side->endpoint, HANDLER_ID, NULL, 0, &side->outbox, sizeof side->outbox,
                                 &in_host_memory));
}

TIGHT void await_answer(struct side *side)
{
    while (side->tally.count < side->sent)
        progress(side);
}

static void take_tagged(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *state)
{
    struct side *side = state;
    const uint64_t number = side->inbox;

    (void)info;
    ucx_check(side->turn, status, "a receive");
    if (side->turn->responds)
        send_tagged(side);
    tally_take(&side->tally, number);
    ucp_request_free(request);
}

TIGHT void post_receive(struct side *side)
{
    const ucp_request_param_t parameters = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv = take_tagged,
        .user_data = side,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    ucs_status_ptr_t request =
        ucp_tag_recv_nbx(side->worker, &side->inbox, sizeof side->inbox, TAG, UINT64_MAX, &parameters);

    if (UCS_PTR_IS_ERR(request))
        let_go(side, request);
}

/* Each side posts its receive while a message is on its way. */
TIGHT void call_tagged(void *state)
{
    send_tagged(state);
    post_receive(state);
    await_answer(state);
}

static void make_tagged_calls(struct turn *turn)
{
    struct side side;

    open_side(&side, turn, UCP_FEATURE_TAG);
    time_round_trips(turn, call_tagged, &side);
    tally_check(turn, &side.tally);
    finish_sending(turn, side.sent, NULL, NULL);
}

struct tagged_echo {
    struct side side;
    uint64_t posted;
};

TIGHT void serve_tagged(void *state)
{
    struct tagged_echo *echo = state;

    if (echo->posted == echo->side.tally.count) {
        echo->posted++;
        post_receive(&echo->side);
    }
    progress(&echo->side);
}

static void echo_tagged(struct turn *turn)
{
    struct tagged_echo echo = {0};

    open_side(&echo.side, turn, UCP_FEATURE_TAG);
    take_all(turn, &echo.side.tally, serve_tagged, &echo);
}

static ucs_status_t take_active(void *state, const void *header, size_t header_length, void *data,
                                size_t length, const ucp_am_recv_param_t *parameters)
{
    struct side *side = state;

    (void)header, (void)header_length, (void)length, (void)parameters;
    if (side->turn->responds)
        send_active(side);
    tally_take_bytes(&side->tally, data);
    return UCS_OK;
}

static void open_active(struct side *side, const struct turn *turn)
{
    const ucp_am_handler_param_t handler = {
        .field_mask =
            UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = HANDLER_ID,
        .cb = take_active,
        .arg = side,
    };

    open_side(side, turn, UCP_FEATURE_AM);
    UCX_CHECK(turn, ucp_worker_set_am_recv_handler(side->worker, &handler));
}

TIGHT void call_active(void *state)
{
    send_active(state);
    await_answer(state);
}

static void make_active_calls(struct turn *turn)
{
    struct side side;

    open_active(&side, turn);
    time_round_trips(turn, call_active, &side);
    tally_check(turn, &side.tally);
    finish_sending(turn, side.sent, NULL, NULL);
}

static void echo_active(struct turn *turn)
{
    struct side side;

    open_active(&side, turn);
    take_all(turn, &side.tally, progress, &side);
}

const struct play tagged_echo = {make_tagged_calls, echo_tagged};
const struct play active_echo = {make_active_calls, echo_active};
