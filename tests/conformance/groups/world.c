/* Starts the ranks' processes, and waits for them. */
#include "tests/conformance/groups/world.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

void board_await(atomic_uint *word, uint32_t value)
{
    AWAIT(atomic_load(word) >= value, test_sleep(PEAL_MILLISECOND));
}

static int gather_on_board(const void *mine, void *all, size_t length, int64_t timeout_ns, void *context)
{
    const struct rank *rank = context;

    CHECK(length <= CARD_MAX && timeout_ns == PATIENCE_NS);
    memcpy(rank->board->cards + rank->number * length, mine, length);
    rank->board->cards_in++;
    board_await(&rank->board->cards_in, rank->ranks);
    memcpy(all, rank->board->cards, rank->ranks * length);
    return 0;
}

void rank_join(struct rank *rank)
{
    OK(peal_group_open(rank->runtime, &rank->options, &rank->group));
    CHECK_EQ(peal_group_rank(rank->group), rank->options.rank);
    CHECK_EQ(peal_group_ranks(rank->group), rank->ranks);
}

struct peal_completion rank_next(struct rank *rank)
{
    struct peal_completion event;

    do
        CHECK_EQ(peal_reap(rank->queue, &event, 1, PATIENCE_NS), 1);
    while (event.kind == PEAL_CONNECTED || event.kind == PEAL_ACCEPTED);
    return event;
}

/* A socket that is bound and does not listen keeps its port from other tests, and lets a rank have it. */
static int reserve_port(char *entry, size_t capacity)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    const int fd = socket(AF_INET, SOCK_STREAM, 0);

    CHECK_EQ(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
    CHECK_EQ(bind(fd, (struct sockaddr *)&address, length), 0);
    CHECK_EQ(getsockname(fd, (struct sockaddr *)&address, &length), 0);
    snprintf(entry, capacity, "127.0.0.1:%u,", ntohs(address.sin_port));
    return fd;
}

static _Noreturn void play(const struct world *world, uint32_t number, struct board *board, const char *hosts)
{
    const bool direct = world->mode == MODE_DIRECT || (world->mode == MODE_MIXED && number % 2 == 1);
    struct peal_config config = test_config(
        (struct peal_config){.direct_pollers = direct, .peer_timeout_ns = world->peer_timeout_ns});
    struct rank rank = {number, world->ranks, .board = board};
    char context[64];

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    snprintf(context, sizeof context, "rank %u of %u, %s", number, world->ranks, direct ? "direct" : "ring");
    check_context = context;
    if (world->automatic) {
        config.provider = PEAL_PROVIDER_AUTO;
        config.device = test_on_nic() ? config.device : NULL;
    }
    OK(peal_open(&config, &rank.runtime));
    OK(peal_queue_open(rank.runtime, NULL, &rank.queue));
    rank.channel = *PEAL_CHANNEL_OPTIONS(.queue = rank.queue, .tag = TAG_BASE, .send_depth = 8,
                                         .receive_depth = 4, .receive_size = 64);
    rank.options = *PEAL_GROUP_OPTIONS(.rank = number, .channel = &rank.channel, .timeout_ns = PATIENCE_NS);
    if (world->by_callback) {
        rank.options.ranks = world->ranks;
        rank.options.allgather = gather_on_board;
        rank.options.context = &rank;
        rank.options.address = "127.0.0.1:0";
    } else {
        rank.options.hosts = hosts;
    }
    if (world->before)
        world->before(&rank);
    if (!world->instead)
        rank_join(&rank);
    (world->instead ? world->instead : world->body)(&rank);
    peal_close(rank.runtime);
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    _exit(0);
}

static bool is_victim(const struct world *world, uint32_t number)
{
    return number < 32 && world->victims & 1U << number;
}

void world_run(struct world world)
{
    struct board *board =
        mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const uint32_t processes = world.ranks + world.extras;
    char hosts[WORLD_MAX * sizeof "127.0.0.1:65535,"] = "";
    pid_t pids[WORLD_MAX];
    int ports[WORLD_MAX];
    int status;

    CHECK(board != MAP_FAILED && processes <= WORLD_MAX);
    for (uint32_t i = 0; i < world.ranks; i++)
        ports[i] = reserve_port(hosts + strlen(hosts), sizeof hosts - strlen(hosts));
    for (uint32_t i = 0; i < processes; i++)
        if ((pids[i] = (pid_t)OK(fork())) == 0)
            play(&world, i, board, hosts);
    for (uint32_t i = 0; i < processes; i++)
        if (!is_victim(&world, i) && (waitpid(pids[i], &status, 0) < 0 || status != 0))
            FAIL("process %u of %u failed", i, processes);
    for (uint32_t i = 0; i < processes; i++)
        if (is_victim(&world, i))
            CHECK(kill(pids[i], SIGKILL) == 0 && waitpid(pids[i], &status, 0) > 0 && WIFSIGNALED(status));
    for (uint32_t i = 0; i < world.ranks; i++)
        close(ports[i]);
    munmap(board, sizeof *board);
}
