/*
 * Makes a group's channels, on the calling thread. A rank dials all lower ranks at once, and answers the
 * higher.
 *
 * The control channels come first, with as many attempts as it takes. Only when every rank has all of those
 * are the application's made, so that the application sees nothing of ranks that are late, missing or turned
 * away.
 */
#include "runtime/group/mesh.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ring/base/clock.h"
#include "runtime/group/signals.h"
#include "verbs/base/error.h"

enum {
    FIRST_RETRY_NS = 2000000,
    LAST_RETRY_NS = 250000000,
    /* Requests, and the application's channels, cannot wake the group's queue. */
    FIRST_NAP_NS = 100000,
    LAST_NAP_NS = 10000000,
};

/* How and when to dial a lower rank next. */
struct route {
    enum way way;
    int64_t retry_at_ns;
    int64_t retry_ns;
    int cause; /* of the last failure */
};

struct mesh {
    struct peal_group *group;
    const struct address_book *book;
    const struct peal_channel_options *options;
    int64_t deadline_ns;
    enum purpose purpose; /* of the channels being made */
    bool moved;
    struct route *routes;
    char turned_away[256]; /* the last caller turned away, for the message if a rank stays missing */
};

static struct peal_channel *channel_to(const struct mesh *mesh, uint32_t rank)
{
    struct member *member = &mesh->group->members[rank];

    return mesh->purpose == PURPOSE_CONTROL ? &member->control : &member->channel;
}

static struct peal_channel_options options_for(const struct mesh *mesh, uint32_t rank)
{
    struct peal_channel_options options = *mesh->options;

    options.tag += rank;
    /* A rank that is answering hundreds of others is slow, and the group has its own deadline. */
    options.timeout_ns = mesh->book->timeout_ns;
    if (mesh->purpose == PURPOSE_APPLICATION)
        return options;
    /* A control channel takes the same path through the fabric as the application's. */
    return *PEAL_CHANNEL_OPTIONS(.queue = mesh->group->queue, .tag = rank, .send_depth = SIGNAL_WINDOW,
                                 .receive_depth = SIGNAL_WINDOW, .receive_size = PEAL_COPY_MAX,
                                 .domain = options.domain, .transport = options.transport,
                                 .timeout_ns = options.timeout_ns);
}

static struct hello own_hello(const struct mesh *mesh)
{
    return (struct hello){.purpose = (uint8_t)mesh->purpose,
                          .ranks = (uint16_t)mesh->group->ranks,
                          .rank = (uint16_t)mesh->group->rank,
                          .key = mesh->book->key,
                          .host = mesh->book->host};
}

static bool objection_is_final(enum objection objection)
{
    return objection != OBJECTION_NONE && objection < OBJECTION_SAME_HOST;
}

/* Whether the caller belongs to the callee's group, and has come to the right place. */
static enum objection hello_judge(const struct hello *caller, const struct hello *callee)
{
    if (caller->ranks != callee->ranks)
        return OBJECTION_SIZE;
    if (caller->key != callee->key)
        return OBJECTION_GROUP;
    if (caller->callee != callee->rank)
        return OBJECTION_MISDIALED;
    return caller->rank > callee->rank && caller->rank < callee->ranks ? OBJECTION_NONE : OBJECTION_STRANGER;
}

/* Ends a sentence about a caller that was turned away. */
static const char *objection_text(enum objection objection)
{
    switch (objection) {
    case OBJECTION_SIZE:
        return "the two groups differ in size";
    case OBJECTION_GROUP:
        return "the two are of different groups: their names or host lists differ";
    case OBJECTION_MISDIALED:
        return "the address leads to another rank than the one meant";
    case OBJECTION_TAKEN:
        return "another process has joined with that rank";
    default:
        return "it is not a rank of a group, in this version of peal";
    }
}

/* Dialing. */

/* shm and the NIC take turns, where there are both. */
static void try_again_later(struct route *route)
{
    route->way = route->way == WAY_SHM ? WAY_NIC : WAY_SHM;
    if (route->way == WAY_NIC)
        return;
    route->retry_ns = MIN(MAX(2 * route->retry_ns, FIRST_RETRY_NS), LAST_RETRY_NS);
    route->retry_at_ns = deadline_after(route->retry_ns);
}

static int dial(struct mesh *mesh, uint32_t rank)
{
    struct route *route = &mesh->routes[rank];
    struct peal_channel_options options = options_for(mesh, rank);
    struct hello hello = own_hello(mesh);
    char address[ADDRESS_TEXT_MAX];

    if (!address_book_look_up(mesh->book, rank, route->way, address)) {
        try_again_later(route);
        return 0;
    }
    hello.callee = (uint16_t)rank;
    const struct hello_bytes encoded = hello_encode(&mesh->group->wire, hello);
    options.private_data = &encoded;
    options.private_length = sizeof encoded;

    const int result = peal_connect_async(mesh->group->runtime, address, &options, channel_to(mesh, rank));
    return result < 0 ? refuse(-result, "cannot dial rank %u: %s", rank, peal_error()) : 0;
}

static int dial_all(struct mesh *mesh)
{
    const int64_t now_ns = clock_now_ns();
    int result = 0;

    /* From the nearest down, so that the ranks do not all begin at rank 0. */
    for (uint32_t rank = mesh->group->rank; result == 0 && rank-- > 0;)
        if (channel_to(mesh, rank)->id == 0 && now_ns >= mesh->routes[rank].retry_at_ns)
            result = dial(mesh, rank);
    return result;
}

static int take_failed_dial(struct mesh *mesh, uint32_t rank, const struct peal_completion *closed)
{
    struct hello_bytes answer;
    struct hello callee;
    const int length = peal_private_data(mesh->group->runtime, closed->channel, &answer, sizeof answer);

    if (length > 0 && hello_decode(&mesh->group->wire, &callee, &answer, (size_t)length) &&
        objection_is_final(callee.objection))
        return refuse(ECONNREFUSED, "rank %u of %u was turned away at %s, by rank %u of %u: %s",
                      mesh->group->rank, mesh->group->ranks, mesh->book->addresses[rank], callee.rank,
                      callee.ranks, objection_text(callee.objection));
    if (closed->status == -EACCES)
        return refuse(
            EACCES,
            "rank %u and what listens at %s do not have the same secret_file, or on shm the same user",
            mesh->group->rank, mesh->book->addresses[rank]);
    mesh->routes[rank].cause = closed->status;
    try_again_later(&mesh->routes[rank]);
    return 0;
}

/* A listener that accepts everybody is no rank. */
static int check_callee(const struct mesh *mesh, uint32_t rank)
{
    struct hello_bytes answer;
    struct hello callee;
    const int length =
        peal_private_data(mesh->group->runtime, *channel_to(mesh, rank), &answer, sizeof answer);

    if (length > 0 && hello_decode(&mesh->group->wire, &callee, &answer, (size_t)length))
        return 0;
    return refuse(ECONNREFUSED, "what listens at %s is not rank %u: %s", mesh->book->addresses[rank], rank,
                  objection_text(OBJECTION_STRANGER));
}

/* Answering. */

static enum objection judge(const struct mesh *mesh, const struct hello *caller, enum way way)
{
    const struct hello own = own_hello(mesh);
    const enum objection objection = hello_judge(caller, &own);

    if (objection != OBJECTION_NONE)
        return objection;
    /* The caller tried shm just before this rank began to listen. */
    if (way == WAY_NIC && own.host != 0 && caller->host == own.host)
        return OBJECTION_SAME_HOST;
    if (caller->purpose == mesh->purpose && channel_to(mesh, caller->rank)->id == 0)
        return OBJECTION_NONE;
    return mesh->group->members[caller->rank].connected ? OBJECTION_TAKEN : OBJECTION_NOT_YET;
}

static int answer(struct mesh *mesh, enum way way, const struct peal_request *request)
{
    struct peal_listener *listener = mesh->book->listeners[way];
    struct hello own = own_hello(mesh);
    struct hello caller = {0};
    const bool is_rank =
        hello_decode(&mesh->group->wire, &caller, request->private_data, request->private_length);

    own.objection = (uint8_t)(is_rank ? judge(mesh, &caller, way) : OBJECTION_STRANGER);
    const struct hello_bytes encoded = hello_encode(&mesh->group->wire, own);
    if (own.objection != OBJECTION_NONE) {
        if (objection_is_final(own.objection))
            snprintf(mesh->turned_away, sizeof mesh->turned_away, "; %s was turned away: %s", request->peer,
                     objection_text(own.objection));
        (void)peal_reject(listener, request, &encoded, sizeof encoded);
        return 0;
    }

    struct peal_channel_options options = options_for(mesh, caller.rank);
    options.private_data = &encoded;
    options.private_length = sizeof encoded;
    const int result = peal_accept(listener, request, &options, channel_to(mesh, caller.rank));
    /* A caller that has hung up calls again, or is missed in the end. */
    if (result == 0 || result == -ECONNABORTED || result == -ECONNRESET || result == -ECONNREFUSED)
        return 0;
    return refuse(-result, "cannot accept rank %u: %s", caller.rank, peal_error());
}

static int answer_all(struct mesh *mesh)
{
    struct peal_request request = {.size = sizeof request};
    int result = 0;

    for (enum way way = WAY_SHM; way < WAYS; way++) {
        struct peal_listener *listener = mesh->book->listeners[way];
        /* Bounded, so that a flood of strangers cannot outlast the deadline. */
        for (uint32_t i = 0; result == 0 && listener && i < mesh->group->ranks; i++) {
            if (peal_next_request(listener, &request, 0) < 0)
                break;
            mesh->moved = true;
            result = answer(mesh, way, &request);
        }
    }
    return result;
}

/* Waiting. */

static int take_event(struct mesh *mesh, const struct peal_completion *event)
{
    struct peal_group *group = mesh->group;
    const uint32_t rank = (uint32_t)event->tag;

    if (event->kind == PEAL_CONNECTED || event->kind == PEAL_ACCEPTED) {
        group->members[rank].connected = true;
        return rank < group->rank ? check_callee(mesh, rank) : 0;
    }
    if (event->kind == PEAL_CLOSED && !group->members[rank].connected) {
        group->members[rank].control.id = 0;
        return rank < group->rank ? take_failed_dial(mesh, rank, event) : 0;
    }
    signals_take(group, event);
    return 0;
}

static int take_events(struct mesh *mesh, int64_t timeout_ns)
{
    struct peal_completion event;
    int result = 0;

    for (; result == 0 && peal_reap(mesh->group->queue, &event, 1, timeout_ns) > 0; timeout_ns = 0) {
        mesh->moved = true;
        result = take_event(mesh, &event);
    }
    return result;
}

/* Returns 1 or 0, or a negative errno. The application's events are not the group's to take. */
static int is_connected(const struct mesh *mesh, uint32_t rank)
{
    const struct member *member = &mesh->group->members[rank];
    struct peal_channel_info info = {.size = sizeof info};

    if (mesh->purpose == PURPOSE_CONTROL)
        return member->connected;
    if (member->channel.id == 0)
        return 0;
    if (peal_channel_info(mesh->group->runtime, member->channel, &info) == 0 &&
        info.state <= PEAL_CHANNEL_CONNECTED)
        return info.state == PEAL_CHANNEL_CONNECTED;

    const int cause = info.status < 0 ? info.status : -ECONNRESET;
    return refuse(-cause, "the channel to rank %u failed as it was made: %s", rank, strerrordesc_np(-cause));
}

/* Returns the first rank that is not connected, or NO_RANK, or a negative errno. */
static int find_missing(const struct mesh *mesh)
{
    for (uint32_t rank = 0; rank < mesh->group->ranks; rank++) {
        const int result = rank == mesh->group->rank ? 1 : is_connected(mesh, rank);
        if (result <= 0)
            return result < 0 ? result : (int)rank;
    }
    return NO_RANK;
}

static int give_up(const struct mesh *mesh, uint32_t missing)
{
    const struct peal_group *group = mesh->group;
    const int cause = missing < group->rank ? mesh->routes[missing].cause : 0;

    for (uint32_t rank = 0; rank < group->ranks; rank++)
        if (group->members[rank].status != 0)
            return refuse(-group->members[rank].status,
                          "rank %u was lost while rank %u had yet to connect: %s", rank, missing,
                          peal_status_text(group->members[rank].status));
    return refuse(ETIMEDOUT, "rank %u, at %s, did not connect within timeout_ns%s%s%s%s", missing,
                  mesh->book->addresses[missing], cause ? ": " : "", cause ? strerrordesc_np(-cause) : "",
                  mesh->book->has_nic ? "" : "; with no NIC, this rank reaches only its own host",
                  mesh->turned_away);
}

static int make_channels(struct mesh *mesh, enum purpose purpose)
{
    int64_t nap_ns = FIRST_NAP_NS;
    int missing;

    mesh->purpose = purpose;
    while ((missing = find_missing(mesh)) != NO_RANK) {
        int result = MIN(missing, 0);

        mesh->moved = false;
        if (result == 0 && (mesh->group->lost > 0 || clock_now_ns() >= mesh->deadline_ns))
            result = give_up(mesh, (uint32_t)missing);
        if (result < 0 || (result = dial_all(mesh)) < 0 || (result = answer_all(mesh)) < 0 ||
            (result = take_events(mesh, mesh->moved ? 0 : nap_ns)) < 0)
            return result;
        nap_ns = mesh->moved ? FIRST_NAP_NS : MIN(2 * nap_ns, LAST_NAP_NS);
    }
    return 0;
}

static int await_all_ranks(const struct mesh *mesh)
{
    const int64_t left_ns =
        mesh->deadline_ns == NEVER ? PEAL_FOREVER : MAX(mesh->deadline_ns - clock_now_ns(), 0);
    const int result = peal_group_barrier(mesh->group, NULL, 0, left_ns);

    if (result == -ETIME)
        return refuse(ETIMEDOUT,
                      "this rank has its channels, but another did not get its own within timeout_ns");
    return result < 0 ? refuse(-result, "the group did not form: %s", peal_error()) : 0;
}

int mesh_connect(struct peal_group *group, struct address_book *book,
                 const struct peal_channel_options *options, int64_t deadline_ns)
{
    struct mesh mesh = {group, book, options, deadline_ns,
                        .routes = calloc(group->ranks, sizeof *mesh.routes)};
    int result = mesh.routes ? make_channels(&mesh, PURPOSE_CONTROL)
                             : refuse(ENOMEM, "no memory to connect %u ranks", group->ranks);

    if (result == 0)
        result = await_all_ranks(&mesh);
    if (result == 0)
        result = make_channels(&mesh, PURPOSE_APPLICATION);
    free(mesh.routes);
    /* Before anybody returns, so that the next group at these addresses never meets this one's listeners. */
    address_book_stop_listening(book);
    return result < 0 ? result : await_all_ranks(&mesh);
}
