/* Scenes of making and ending channels. */
#include "tests/faults/resources/scenes.h"

static void set_peer(void)
{
    stage_open_peer(PEERS);
}

static int listen_for_requests(void)
{
    return peal_listen(stage.peer, test_address(), NULL, &stage.listener);
}

static int connect_and_echo(void)
{
    const struct peal_channel_options options = stage_our_options();
    const int result =
        peal_connect(stage.runtime, peal_listener_address(stage.listener), &options, &stage.channel);

    return result < 0 ? result : stage_echo();
}

static void set_pools(void)
{
    stage.channel_flags = PEAL_SHARED_POOL;
    stage_listen();
}

static void set_requests(void)
{
    set_peer();
    OK(listen_for_requests());
}

static bool is_connecting(void)
{
    struct peal_channel_info info = {.size = sizeof info};

    OK(peal_channel_info(stage.runtime, stage.channel, &info));
    return info.state == PEAL_CHANNEL_PREPARED;
}

static int accept_any(void)
{
    const struct peal_channel_options options = stage_peer_options();
    struct peal_request request = {.size = sizeof request};
    struct peal_channel channel;

    if (peal_next_request(stage.listener, &request, PEAL_MILLISECOND) < 0)
        return 0;

    const int result = peal_accept(stage.listener, &request, &options, &channel);
    /* The request of a client that has failed meanwhile. */
    return result == -ECONNABORTED ? 0 : result;
}

static int connect_and_accept(void)
{
    const struct peal_channel_options options = stage_our_options();
    int result =
        peal_connect_async(stage.runtime, peal_listener_address(stage.listener), &options, &stage.channel);

    if (result < 0)
        return result;
    AWAIT(result < 0 || !is_connecting(), result = accept_any());
    if (result == 0)
        return stage_echo();

    const struct message message = message_save();
    (void)peal_disconnect(stage.runtime, stage.channel, 0);
    return peal_set_error(result, message.text);
}

static int shake_hands(struct peal_channel far)
{
    uint8_t ours[PEAL_ENDPOINT_MAX];
    uint8_t peers[PEAL_ENDPOINT_MAX];
    const size_t our_length = OK(peal_endpoint(stage.runtime, stage.channel, ours, sizeof ours));
    const size_t peer_length = OK(peal_endpoint(stage.peer, far, peers, sizeof peers));
    const int result = peal_handshake(stage.runtime, stage.channel, peers, peer_length);

    return result < 0 ? result : peal_handshake(stage.peer, far, ours, our_length);
}

static int connect_in_two_steps(void)
{
    const struct peal_channel_options ours = stage_our_options();
    const struct peal_channel_options peers = stage_peer_options();
    struct peal_channel far = {0};
    int result = peal_prepare(stage.runtime, &ours, &stage.channel);

    if (result < 0)
        return result;
    if ((result = peal_prepare(stage.peer, &peers, &far)) == 0 && (result = shake_hands(far)) == 0 &&
        (result = stage_echo()) == 0)
        return 0;

    const struct message message = message_save();
    (void)peal_disconnect(stage.runtime, stage.channel, 0);
    (void)peal_disconnect(stage.peer, far, 0);
    return peal_set_error(result, message.text);
}

/* None of this can report a failure, so all of it has to happen anyway. */
static int close_all(void)
{
    struct peal_completion event;

    OK(peal_disconnect(stage.runtime, stage.channel, PATIENCE_NS));
    do
        CHECK_EQ(peal_reap(stage.queue, &event, 1, PATIENCE_NS), 1);
    while (event.kind != PEAL_CLOSED);
    peal_queue_close(stage.queue);
    peal_listener_close(stage.listener);
    stage_close();
    return 0;
}

const struct scene connecting_scenes[] = {
    {"listen", set_peer, listen_for_requests, .on_shm = "listen", .on_nic = "getaddrinfo",
     .on_tcp = "listen"},
    {"connect", stage_listen, connect_and_echo, .on_shm = "recvmsg", .on_nic = "ibv_modify_qp",
     .on_tcp = "epoll_create1", .is_called_first = true, .on_efa = "efadv_create_qp_ex"},
    {"connect with shared pools", set_pools, connect_and_echo, .on_shm = "mmap", .on_nic = "ibv_create_srq",
     .on_tcp = "mmap", .is_called_first = true},
    {"accept a request", set_requests, connect_and_accept, .on_shm = "accept4", .on_nic = "ibv_modify_qp",
     .on_tcp = "accept4", .is_called_first = true},
    /* Not on tcp, where the end that waits learns only by its timeout that the other could not dial. */
    {"shake hands", set_peer, connect_in_two_steps, .on_shm = "memfd_create", .on_nic = "ibv_modify_qp",
     .on_efa = "ibv_create_ah"},
    {"close", stage_connect, close_all, .on_nic = "ibv_modify_qp"},
    {0},
};
