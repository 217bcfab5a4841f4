/* cm:// when librdmacm's calls go otherwise than usual. It runs in a Soft-RoCE guest. */
#include "runtime/control/channel_control.h"
#include "tests/conformance/listening.h"
#include "tests/support/secret.h"
#include "tests/unit/cm/control.h"
#include "verbs/nic/nic.h"

#include <rdma/rdma_cma.h>
#include <stdatomic.h>

static atomic_bool fails_to_query, loses_confirmation, repeats_request;
static uint8_t last_request[PEAL_PLAIN_REQUEST_MAX];
static _Atomic uint32_t last_qp_number;
static atomic_int requests;
static _Atomic(struct ibv_qp *) established;
static _Atomic uint32_t unresolved_qp_number;
static atomic_int neighbour_timeouts;
static _Atomic uint32_t offered_ece, set_ece[2];
static atomic_uint set_ece_calls;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker chooses the names. */
__typeof__(rdma_get_cm_event) __real_rdma_get_cm_event, __wrap_rdma_get_cm_event;
__typeof__(rdma_establish) __real_rdma_establish, __wrap_rdma_establish;
__typeof__(rdma_connect) __real_rdma_connect, __wrap_rdma_connect;
__typeof__(ibv_get_async_event) __real_ibv_get_async_event, __wrap_ibv_get_async_event;
__typeof__(ibv_ack_async_event) __real_ibv_ack_async_event, __wrap_ibv_ack_async_event;
__typeof__(ibv_modify_qp) __real_ibv_modify_qp, __wrap_ibv_modify_qp;
__typeof__(ibv_query_ece) __wrap_ibv_query_ece;
__typeof__(ibv_set_ece) __wrap_ibv_set_ece;

/* UINT32_MAX stands for every QP. */
int __wrap_ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    if (!(mask & IBV_QP_AV) || (unresolved_qp_number != qp->qp_num && unresolved_qp_number != UINT32_MAX))
        return __real_ibv_modify_qp(qp, attr, mask);
    neighbour_timeouts++;
    return ETIMEDOUT;
}

/* Soft-RoCE has no ECE, but its rdma_cm carries the options. */
int __wrap_ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    (void)qp;
    *ece = (struct ibv_ece){.vendor_id = 0x15b3, .options = offered_ece};
    return 0;
}

int __wrap_ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    (void)qp;
    set_ece[set_ece_calls++ % 2] = ece->options;
    return 0;
}

int __wrap_ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    if (!established)
        return __real_ibv_get_async_event(context, event);
    *event = (struct ibv_async_event){.element.qp = established, .event_type = IBV_EVENT_COMM_EST};
    return 0;
}

void __wrap_ibv_ack_async_event(struct ibv_async_event *event)
{
    if (!atomic_exchange(&established, NULL))
        __real_ibv_ack_async_event(event);
}

/* As librdmacm reports a query of its own that has failed. */
int __wrap_rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    const int result = __real_rdma_get_cm_event(channel, event);

    if (result == 0 && fails_to_query && (*event)->event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        (*event)->event = RDMA_CM_EVENT_ROUTE_ERROR;
        (*event)->status = -1;
        errno = ENOMEM;
    }
    return result;
}

int __wrap_rdma_establish(struct rdma_cm_id *id)
{
    return loses_confirmation ? 0 : __real_rdma_establish(id);
}

/* A sealed request is the only one of full length. */
int __wrap_rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
    if (parameters->private_data_len == sizeof last_request && repeats_request)
        parameters->private_data = last_request;
    else if (parameters->private_data_len == sizeof last_request)
        memcpy(last_request, parameters->private_data, sizeof last_request);
    age_request(parameters);
    last_qp_number = parameters->qp_num;
    requests++;
    return __real_rdma_connect(id, parameters);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

PAIR_TEST(events, a_status_of_minus_one_has_its_cause_in_errno, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, .queue = b->queue);

    fails_to_query = true;
    CHECK_REFUSED(peal_connect(a->runtime, peal_listener_address(listener), NULL, &a->channel), ENOMEM,
                  "route");
}

static void await_neighbour_timeouts(void)
{
    neighbour_timeouts = 0;
    AWAIT(neighbour_timeouts >= 3, test_sleep(PEAL_MILLISECOND));
}

PAIR_TEST(events, each_end_tries_again_until_its_neighbour_answers, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, .tag = 0);
    struct peal_verbs_endpoint client = {.size = sizeof client};

    DIAL(a, listener, .tag = 0);
    OK(peal_endpoint_verbs(a->runtime, a->channel, &client));
    const struct peal_request request = next_request(listener);
    unresolved_qp_number = UINT32_MAX;
    ACCEPT(b, listener, &request, .tag = 0);
    await_neighbour_timeouts();
    unresolved_qp_number = client.qp_number;
    await_neighbour_timeouts();
    unresolved_qp_number = 0;
    EXPECT(a, PEAL_CONNECTED, 0);
    EXPECT(b, PEAL_ACCEPTED, 0);
    CHECK_DELIVERS(a);
}

/* A sealed reply with all its private data has no room for ECE. */
Test(events, rdma_cm_carries_the_ece_options)
{
    static const uint8_t full[PEAL_PRIVATE_MAX];
    struct end server = end_with_secret(SECRET);
    struct end client = end_with_secret(SECRET);
    struct peal_listener *listener = LISTEN(&server, .tag = 0);

    offered_ece = 0x10000003;
    DIAL(&client, listener, .tag = 0);
    const struct peal_request request = next_request(listener);
    offered_ece = 0x10000006;
    ACCEPT(&server, listener, &request, .private_data = full, .private_length = sizeof full);
    EXPECT(&client, PEAL_CONNECTED, 0);
    EXPECT(&server, PEAL_ACCEPTED, 0);
    CHECK(set_ece_calls == 2 && set_ece[0] == 0x10000002 && set_ece[1] == 0x10000002);
    peal_close(client.runtime);
    peal_close(server.runtime);
}

/* On the control thread. Soft-RoCE raises no IBV_EVENT_COMM_EST, so the test does. */
static void raise_established(void *argument)
{
    const struct end *end = argument;
    const struct channel *channel = channel_at(&end->runtime->set, end->channel.id);
    struct watch *watch = channel->connection.source->domain->state; /* begins with its watch */

    established = ((const struct nic_qp *)channel->connection.state)->qp;
    watch->ready(watch);
}

PAIR_TEST(events, a_first_packet_stands_in_for_a_lost_confirmation, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, .flags = PEAL_PLAIN_PEER);

    loses_confirmation = true;
    DIAL(a, listener, .flags = PEAL_PLAIN_PEER);
    const struct peal_request request = next_request(listener);
    ACCEPT(b, listener, &request, .tag = 0);
    EXPECT(a, PEAL_CONNECTED, 0);
    EXPECT_NOTHING(b);
    loop_call(&b->runtime->loop, raise_established, b);
    EXPECT(b, PEAL_ACCEPTED, 0);
    CHECK_DELIVERS(a);
}

Test(events, a_sealed_request_shows_nothing_and_is_good_once)
{
    struct end server = end_with_secret(SECRET);
    struct end client = end_with_secret(SECRET);
    struct peal_listener *listener = LISTEN(&server, .queue = server.queue);

    DIAL(&client, listener, SAYS("password"));
    EXPECT(&client, PEAL_CONNECTED, 0);
    EXPECT(&server, PEAL_ACCEPTED, 0);
    CHECK(!memmem(last_request, sizeof last_request, "password", strlen("password")));

    repeats_request = true;
    CHECK_REFUSED(peal_connect(client.runtime, peal_listener_address(listener), NULL, &client.channel),
                  EACCES, "answers no challenge");
    EXPECT_NOTHING(&server);
    peal_close(client.runtime);
    peal_close(server.runtime);
}

Test(events, a_plain_peer_can_prove_no_secret)
{
    struct end holder = end_with_secret(SECRET);
    struct end plain = end_with_secret(NULL);
    const struct peal_channel_options *as_plain = PEAL_CHANNEL_OPTIONS(.flags = PEAL_PLAIN_PEER);
    struct peal_listener *listener = LISTEN(&holder, .queue = holder.queue);
    const char *address = peal_listener_address(listener);

    CHECK_REFUSED(peal_listen(holder.runtime, test_address(), as_plain, &listener), EINVAL,
                  "PEAL_PLAIN_PEER");
    CHECK_REFUSED(peal_connect(holder.runtime, address, as_plain, &holder.channel), EINVAL, "secret_file");
    CHECK_REFUSED(peal_connect(plain.runtime, address, as_plain, &plain.channel), ECONNREFUSED, "refused");
    EXPECT_NOTHING(&holder);

    /* It is asked once, in the name of another queue pair than the channel's. */
    struct peal_verbs_endpoint own = {.size = sizeof own};
    listener = LISTEN(&plain, .flags = PEAL_PLAIN_PEER);
    requests = 0;
    DIAL(&holder, listener, .tag = 0);
    const struct peal_request request = next_request(listener);
    OK(peal_endpoint_verbs(holder.runtime, holder.channel, &own));
    CHECK(own.qp_number != last_qp_number);
    ACCEPT(&plain, listener, &request, .tag = 0);
    EXPECT(&holder, PEAL_CLOSED, -EACCES);
    CHECK_EQ(requests, 1);
    peal_close(holder.runtime);
    peal_close(plain.runtime);
}
