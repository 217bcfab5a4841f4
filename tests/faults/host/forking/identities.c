/* Processes of several users connect on shm. Only root can make them. */
#include "tests/support/concurrent.h"
#include "tests/support/suite.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    ALICE = 61001,
    BOB = 61002,
    CAROL = 61003,
    TRADERS = 61100,
    NOBODY = 65534,
};

/* A process to start. Its primary group has its user's number. */
struct actor {
    uid_t user;
    gid_t extra_group;
    const char *inner_id; /* in a user namespace of its own; "" maps no ID */
    bool opens_as_root;
    bool listens_as_root;
    struct peal_channel_options options;
    /* A client's. */
    uid_t server;
    int error;
    const char *cause;
};

static char address[64];
static struct {
    atomic_int listening;
    struct peal_request request;
} * board;

static void set_up(void)
{
    if (geteuid() != 0)
        cr_skip_test("only root can start the processes of other users");
    snprintf(address, sizeof address, "shm://identities-%d", getpid());
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED);
}

TestSuite(identities, .init = set_up);

static void become(const struct actor *actor)
{
    char map[64];

    CHECK(setgroups(actor->extra_group != 0, &actor->extra_group) == 0 && setgid(actor->user) == 0 &&
          setuid(actor->user) == 0);
    /* A change of user clears both. */
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0);
    if (actor->inner_id)
        CHECK_EQ(unshare(CLONE_NEWUSER), 0);
    if (actor->inner_id && *actor->inner_id) {
        const int fd = open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC);
        const int length = snprintf(map, sizeof map, "%s %u 1", actor->inner_id, actor->user);
        CHECK_EQ(write(fd, map, (size_t)length), length);
        close(fd);
    }
}

static struct end open_end(const struct actor *actor)
{
    struct end end = {0};

    if (!actor->opens_as_root)
        become(actor);
    OK(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM), &end.runtime));
    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    if (actor->opens_as_root && !actor->listens_as_root)
        become(actor);
    return end;
}

/* Gives each client a shared region that holds this server's user. */
static void serve(void *argument)
{
    struct actor *actor = argument;
    struct end end = open_end(actor);
    const struct memory memory = end_alloc(&end, 64, PEAL_REMOTE_READ | PEAL_SHARED);
    struct peal_listener *listener;
    uint8_t descriptor[256];
    const size_t length = OK(peal_export(end.runtime, memory.region, descriptor, sizeof descriptor));

    memcpy(memory.bytes, &actor->user, sizeof actor->user);
    actor->options.size = sizeof actor->options;
    OK(peal_listen(end.runtime, address, &actor->options, &listener));
    if (actor->listens_as_root)
        become(actor);
    for (board->listening++;;) {
        struct peal_request request = {.size = sizeof request};

        OK(peal_next_request(listener, &request, PEAL_FOREVER));
        board->request = request;
        OK(peal_accept(listener, &request, PEAL_CHANNEL_OPTIONS(.queue = end.queue), &end.channel));
        EXPECT(&end, PEAL_ACCEPTED, 0);
        DONE(&end, peal_send_copy(end.queue, end.channel, descriptor, length, 0, 0));
        CHECK_EQ(NEXT(&end).kind, PEAL_CLOSED);
    }
}

static void call(void *argument)
{
    struct actor *actor = argument;
    struct end end = open_end(actor);
    const struct memory memory = end_alloc(&end, sizeof actor->server, 0);
    struct peal_remote remote;

    actor->options.size = sizeof actor->options;
    actor->options.queue = end.queue;
    if (actor->error) {
        CHECK_REFUSED(peal_connect(end.runtime, address, &actor->options, &end.channel), actor->error,
                      actor->cause);
        return;
    }
    OK(peal_connect(end.runtime, address, &actor->options, &end.channel));

    const struct peal_completion message = EXPECT(&end, PEAL_MESSAGE, 0);
    OK(peal_import(end.runtime, end.channel, message.data, message.length, &remote));
    DONE(&end, peal_read(end.queue, remote, 0, whole(memory), 0, 0));
    CHECK(memcmp(memory.bytes, &actor->server, sizeof actor->server) == 0);
    peal_close(end.runtime);
}

/* The arguments of these two are fields of struct actor. Each gives the process's ID. */
#define SERVER(...) start(serve, &(struct actor){__VA_ARGS__})
#define CLIENT(...) run_client(&(struct actor){__VA_ARGS__})

static pid_t start(void (*run)(void *argument), void *argument)
{
    const int before = board->listening;
    const pid_t server = child_start(run, argument);

    AWAIT(board->listening > before, (void)0);
    return server;
}

static pid_t run_client(struct actor *actor)
{
    const pid_t client = child_start(call, actor);

    CHECK_EQ(child_join(client), 0);
    return client;
}

static void stop(pid_t server)
{
    CHECK_EQ(kill(server, SIGKILL), 0);
    CHECK_EQ(child_join(server), -SIGKILL);
}

static void try_user_namespace(void *argument)
{
    (void)argument;
    become(&(struct actor){.user = ALICE});
    _exit(unshare(CLONE_NEWUSER) != 0);
}

static void need_user_namespaces(void)
{
    if (child_join(child_start(try_user_namespace, NULL)) != 0)
        cr_skip_test("this host gives ordinary users no user namespace");
}

Test(identities, two_users_each_have_their_own_listener_of_one_name)
{
    const pid_t servers[] = {SERVER(.user = ALICE), SERVER(.user = BOB)};

    CLIENT(.user = ALICE, .server = ALICE);
    CLIENT(.user = BOB, .server = BOB);
    CLIENT(.user = CAROL, .error = ECONNREFUSED, .cause = "as user 61003");
    stop(servers[0]);
    stop(servers[1]);
}

Test(identities, so_have_the_root_users_of_two_user_namespaces)
{
    need_user_namespaces();
    const pid_t servers[] = {SERVER(.user = ALICE, .inner_id = "0"), SERVER(.user = BOB, .inner_id = "0")};

    CLIENT(.user = ALICE, .server = ALICE);
    CLIENT(.user = BOB, .inner_id = "0", .server = BOB);
    stop(servers[0]);
    stop(servers[1]);
}

Test(identities, an_unmapped_user_id_proves_nothing)
{
    need_user_namespaces();
    pid_t server = SERVER(.user = ALICE, .inner_id = "");

    CLIENT(.user = BOB, .inner_id = "", .error = EACCES, .cause = "does not map");
    stop(server);

    /* The listener's own check: this client can tell who the server is, and the server calls it nobody. */
    server = SERVER(.user = ALICE, .inner_id = "65534");
    CLIENT(.user = BOB, .options.peer_user = "61001", .error = EACCES, .cause = "does not map");
    stop(server);
}

Test(identities, nobody_is_a_user_like_any_other_where_every_id_is_mapped)
{
    char map[64] = "";
    FILE *file = fopen("/proc/self/uid_map", "re");

    CHECK(file && fgets(map, sizeof map, file) && fclose(file) == 0);
    if (!strstr(map, "4294967295"))
        cr_skip_test("this user namespace leaves IDs unmapped");

    const pid_t server = SERVER(.user = NOBODY);
    CLIENT(.user = NOBODY, .server = NOBODY);
    stop(server);
}

Test(identities, a_runtime_that_root_opened_follows_the_process_to_its_new_user)
{
    pid_t server = SERVER(.user = ALICE, .opens_as_root = true);

    CLIENT(.user = ALICE, .server = ALICE);
    CLIENT(.user = ALICE, .opens_as_root = true, .server = ALICE);
    stop(server);

    server = SERVER(.user = ALICE, .opens_as_root = true, .listens_as_root = true);
    CLIENT(.user = ALICE, .options.peer_user = "root", .error = EACCES, .cause = "must listen again");
    stop(server);
}

Test(identities, a_listener_admits_the_users_that_it_names_and_sees_who_asks)
{
    const pid_t server = SERVER(.user = ALICE, .options.admit_users = "root, 61002");
    const pid_t client = CLIENT(.user = BOB, .options.peer_user = "61001", .server = ALICE);

    CHECK_EQ(board->request.uid, BOB);
    CHECK_EQ(board->request.gid, BOB);
    CHECK_EQ(board->request.pid, client);
    CLIENT(.user = CAROL, .options.peer_user = "61001", .error = EACCES, .cause = "admit_users");
    CHECK_EQ(board->request.pid, client);
    CLIENT(.user = 0, .options.peer_user = "61001", .server = ALICE);
    CLIENT(.user = ALICE, .server = ALICE);
    stop(server);
}

Test(identities, a_listener_admits_by_primary_or_supplementary_group)
{
    const pid_t server = SERVER(.user = 0, .options.admit_groups = "61002,61100");

    CLIENT(.user = BOB, .options.peer_user = "root");
    CLIENT(.user = CAROL, .extra_group = TRADERS, .options.peer_user = "root");
    CLIENT(.user = CAROL, .extra_group = ALICE, .options.peer_user = "root", .error = EACCES,
           .cause = "admit_groups");
    stop(server);
}

static void hold_the_name_of_alice(void *argument)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    const int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "peal/listener/%d/%s", ALICE,
                                address + strlen("shm://"));
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    uint8_t byte;

    become(argument);
    CHECK_EQ(bind(fd, (struct sockaddr *)&name, offsetof(struct sockaddr_un, sun_path) + 1 + length), 0);
    CHECK_EQ(listen(fd, 1), 0);
    board->listening++;
    CHECK_EQ(recv(accept(fd, NULL, NULL), &byte, 1, 0), 0);
}

Test(identities, a_client_tells_nothing_to_another_user_than_it_expects)
{
    const pid_t holder = start(hold_the_name_of_alice, &(struct actor){.user = CAROL});

    CLIENT(.user = BOB, .options.peer_user = "61001", .error = EACCES, .cause = "runs as user 61003");
    CHECK_EQ(child_join(holder), 0);
}

static void publish(void *argument)
{
    const struct actor *actor = argument;
    struct peal_feed *feed;

    OK(peal_feed_open(open_end(actor).runtime, address,
                      PEAL_FEED_OPTIONS(.admit_users = actor->options.admit_users,
                                        .admit_groups = actor->options.admit_groups),
                      &feed));
    OK(peal_publish(feed, &actor->user, sizeof actor->user));
    if (actor->listens_as_root)
        become(actor);
    board->listening++;
    pause();
}

static void subscribe(void *argument)
{
    const struct actor *actor = argument;
    struct end end = open_end(actor);
    const int result = peal_subscribe(end.runtime, address,
                                      PEAL_SUBSCRIPTION_OPTIONS(.flags = PEAL_FROM_OLDEST, .queue = end.queue,
                                                                .peer_user = actor->options.peer_user),
                                      &end.channel);

    if (actor->error) {
        CHECK_REFUSED(result, actor->error, actor->cause);
        return;
    }
    OK(result);
    CHECK(memcmp(EXPECT(&end, PEAL_MESSAGE, 0).data, &actor->server, sizeof actor->server) == 0);
}

#define PUBLISHER(...) start(publish, &(struct actor){__VA_ARGS__})
#define SUBSCRIBER(...) CHECK_EQ(child_join(child_start(subscribe, &(struct actor){__VA_ARGS__})), 0)

Test(identities, feeds_have_the_rules_of_listeners)
{
    const pid_t publishers[] = {
        PUBLISHER(.user = ALICE),
        PUBLISHER(.user = BOB, .options = {.admit_users = "61001", .admit_groups = "61100"}),
        PUBLISHER(.user = CAROL, .opens_as_root = true, .listens_as_root = true)};

    SUBSCRIBER(.user = ALICE, .server = ALICE);
    SUBSCRIBER(.user = BOB, .server = BOB);
    SUBSCRIBER(.user = CAROL, .error = ECONNREFUSED, .cause = "as user 61003");
    SUBSCRIBER(.user = BOB, .options.peer_user = "61001", .error = EACCES, .cause = "61002");
    SUBSCRIBER(.user = ALICE, .options.peer_user = "61002", .server = BOB);
    SUBSCRIBER(.user = CAROL, .options.peer_user = "61002", .error = EACCES, .cause = "61003");
    SUBSCRIBER(.user = CAROL, .extra_group = TRADERS, .options.peer_user = "61002", .server = BOB);
    SUBSCRIBER(.user = CAROL, .options.peer_user = "0", .error = EACCES, .cause = "must open it again");
    for (size_t i = 0; i < COUNT_OF(publishers); i++)
        stop(publishers[i]);
}
