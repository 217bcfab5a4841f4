/* A server is killed while a child that it forked lives on, with copies of its descriptors. */
#include "tests/conformance/listening.h"
#include "tests/support/concurrent.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static struct {
    char address[128];
    atomic_bool is_listening;
    atomic_bool has_forked;
} * board;
/* The helper lives until the test closes this, or ends. */
static int lifeline[2];

/* No heartbeat is missed while the test lasts. */
static struct end open_end(void)
{
    return END(.peer_timeout_ns = 10 * PATIENCE_NS);
}

static void serve_and_fork(void *address)
{
    struct end server = open_end();
    struct peal_listener *listener;
    uint8_t byte;

    close(lifeline[1]);
    OK(peal_listen(server.runtime, address, PEAL_CHANNEL_OPTIONS(.queue = server.queue), &listener));
    snprintf(board->address, sizeof board->address, "%s", peal_listener_address(listener));
    board->is_listening = true;
    EXPECT(&server, PEAL_ACCEPTED, 0);
    EXPECT(&server, PEAL_MESSAGE, 0);
    if (fork() == 0) {
        board->has_forked = true;
        _exit((int)read(lifeline[0], &byte, 1));
    }
    pause();
}

Test(orphans, clients_hear_of_the_death_at_once_and_the_address_is_free)
{
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED && pipe(lifeline) == 0);

    const pid_t server = child_start(serve_and_fork, (void *)test_address());
    struct end client = open_end();

    AWAIT(board->is_listening, (void)0);
    OK(peal_connect(client.runtime, board->address, PEAL_CHANNEL_OPTIONS(.queue = client.queue),
                    &client.channel));
    DONE(&client, peal_send_copy(client.queue, client.channel, "fork", 4, 0, 0));
    AWAIT(board->has_forked, (void)0);
    CHECK_EQ(kill(server, SIGKILL), 0);
    CHECK_EQ(child_join(server), -SIGKILL);

    EXPECT(&client, PEAL_CLOSED, -ECONNRESET);
    OK(peal_listen(client.runtime, board->address, PEAL_CHANNEL_OPTIONS(.queue = client.queue), NULL));
    peal_close(client.runtime);
    close(lifeline[0]);
    close(lifeline[1]);
}
