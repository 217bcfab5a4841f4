/* Tries each cell of the manual's table of features by provider: it works, or is refused as the cell says. */
#include "tests/conformance/listening.h"
#include "tests/lab/nic/nic.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE "docs/features.md"

/* Passes a refusal on to the caller. */
#define TRY(call)                     \
    do {                              \
        const int64_t tried = (call); \
        if (tried < 0)                \
            return (int)tried;        \
    } while (0)

static int add(struct end *a, struct end *b, bool is_masked)
{
    const struct memory word = end_alloc(b, 8, PEAL_REMOTE_ATOMIC);
    const struct peal_remote remote = end_import(a, word);
    const int64_t ticket =
        is_masked ? peal_masked_fetch_add(a->queue, remote, 0, &(struct peal_masked){.operand = {7}}, 8, 0, 0)
                  : peal_fetch_add(a->queue, remote, 0, 7, 0, 0);

    TRY(ticket);
    DONE(a, ticket);
    CHECK_EQ(number_at(word.bytes), 7);
    return 0;
}

static int atomics(struct pair *pair)
{
    return add(&pair->a, &pair->b, false);
}

static int masked_atomics(struct pair *pair)
{
    return add(&pair->a, &pair->b, true);
}

static int windows(struct pair *pair)
{
    struct end *a = &pair->a, *b = &pair->b;
    struct peal_window window;

    TRY(peal_window_alloc(b->runtime, b->channel, &window, 1));

    const struct memory inside = end_alloc(b, 8, PEAL_WINDOWS);
    DONE(b, peal_window_open(b->queue, &window, whole(inside), PEAL_REMOTE_WRITE, 0, 0));
    DONE(a, peal_write_copy(a->queue, peal_remote_of(a->channel, window.token.key), 0, "written", 8, 0, 0));
    CHECK(strcmp((char *)inside.bytes, "written") == 0);
    return 0;
}

/* Gives the pair a new channel through a listener, with the same options at both ends, and uses it. */
static int connect_with(struct pair *pair, struct peal_channel_options options)
{
    struct peal_listener *listener;

    options.size = sizeof options;
    options.queue = pair->b.queue;
    TRY(peal_listen(pair->b.runtime, test_address(), &options, &listener));
    options.queue = pair->a.queue;
    options.admit_users = NULL;
    OK(end_connect(&pair->a, peal_listener_address(listener), options));
    pair->b.channel = EXPECT(&pair->b, PEAL_ACCEPTED, 0).channel;
    CHECK_DELIVERS(&pair->a);
    return 0;
}

static int pool(struct pair *pair)
{
    return connect_with(pair, (struct peal_channel_options){.flags = PEAL_SHARED_POOL});
}

static int users(struct pair *pair)
{
    return connect_with(pair, (struct peal_channel_options){.admit_users = "61001"});
}

static int resuming(struct pair *pair)
{
    return connect_with(pair, (struct peal_channel_options){.transport.resume_timeout_ns = PATIENCE_NS});
}

static int rails(struct pair *pair)
{
    if (test_on_nic()) {
        OK(peal_domain_open(pair->a.runtime, NULL));
        if (!pair->variant.one_runtime)
            OK(peal_domain_open(pair->b.runtime, NULL));
    }
    return connect_with(pair, (struct peal_channel_options){.transport.rails = 2});
}

/* Where a channel cannot resume, it is the move's own refusal that counts. */
static int moving(struct pair *pair)
{
    struct end *a = &pair->a;

    pair_close(pair);
    pair_open(pair, pair->variant, PAIR_OPTIONS(.config.ring_pollers = 2));
    (void)resuming(pair);

    const uint32_t poller = end_info(a).poller == 1 ? 2 : 1;
    TRY(peal_move(a->runtime, a->channel, poller));
    AWAIT(end_info(a).moving_to == 0, end_step(a));
    CHECK_EQ(end_info(a).poller, poller);
    DONE(a, send_number(a, 1, 0));
    return 0;
}

static int timestamps(struct pair *pair)
{
    const struct peal_config config = test_config((struct peal_config){.flags = PEAL_TIMESTAMPS});
    struct peal_runtime *runtime;

    TRY(peal_open(&config, &runtime));
    peal_close(runtime);
    pair_close(pair);
    pair_open(pair, pair->variant, PAIR_OPTIONS(.config.flags = PEAL_TIMESTAMPS));
    DONE(&pair->a, send_number(&pair->a, 1, 0));
    CHECK(EXPECT(&pair->b, PEAL_MESSAGE, 0).flags & PEAL_HAS_TIMESTAMP);
    return 0;
}

static int pointer(struct pair *pair)
{
    const struct memory shared = end_alloc(&pair->b, 8, PEAL_REMOTE_READ | PEAL_SHARED);
    void *address;

    TRY(peal_map(pair->a.runtime, end_import(&pair->a, shared), PEAL_REMOTE_READ, &address, &(size_t){0}));
    shared.bytes[0] = 7;
    CHECK_EQ(number_at(address), 7);
    return 0;
}

static int send_from(struct pair *pair, uint32_t flags, struct peal_extent extent, uint8_t *bytes)
{
    struct peal_region region;

    TRY(peal_region_open(pair->a.runtime,
                         PEAL_REGION_OPTIONS(.flags = flags, .extents = &extent, .extent_count = 1),
                         &region));
    pattern_fill(bytes, 1000, flags);
    DONE(&pair->a, peal_send(pair->a.queue, pair->a.channel, peal_slice_of(region, 0, 1000), 0, 0));
    CHECK_PATTERN(EXPECT(&pair->b, PEAL_MESSAGE, 0).data, 1000, flags);
    return 0;
}

static int send_from_memory(struct pair *pair, uint32_t flags)
{
    uint8_t *bytes = test_map(4 * KIB);

    return send_from(pair, flags, (struct peal_extent){bytes, .length = 4 * KIB}, bytes);
}

static int paging(struct pair *pair)
{
    return send_from_memory(pair, PEAL_ON_DEMAND);
}

static int relaxed_ordering(struct pair *pair)
{
    return send_from_memory(pair, PEAL_RELAXED_ORDERING);
}

/* The software NIC takes a memfd for one. */
static int dmabuf(struct pair *pair)
{
    const int fd = memfd_create("dmabuf", MFD_CLOEXEC);

    CHECK_EQ(ftruncate(fd, 4 * KIB), 0);
    return send_from(pair, 0, (struct peal_extent){.length = 4 * KIB, .dmabuf_fd = fd},
                     mmap(NULL, 4 * KIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
}

static int prepare_plain(struct end *end, uint32_t flags, struct peal_verbs_endpoint *endpoint)
{
    *endpoint = (struct peal_verbs_endpoint){.size = sizeof *endpoint};
    TRY(peal_prepare(end->runtime, PEAL_CHANNEL_OPTIONS(.flags = flags, .queue = end->queue), &end->channel));
    return peal_endpoint_verbs(end->runtime, end->channel, endpoint);
}

static int meet_plainly(struct pair *pair, uint32_t flags)
{
    struct peal_verbs_endpoint of_a, of_b;

    TRY(prepare_plain(&pair->a, flags, &of_a));
    OK(prepare_plain(&pair->b, flags, &of_b));
    OK(peal_handshake_verbs(pair->a.runtime, pair->a.channel, &of_b));
    OK(peal_handshake_verbs(pair->b.runtime, pair->b.channel, &of_a));
    end_step(&pair->a);
    CHECK_DELIVERS(&pair->a);
    return 0;
}

static int plain_peers(struct pair *pair)
{
    return meet_plainly(pair, 0);
}

static int unreliable(struct pair *pair)
{
    return meet_plainly(pair, PEAL_UNRELIABLE);
}

static int datagrams(struct pair *pair)
{
    struct end *a = &pair->a;
    struct peal_verbs_endpoint own;

    TRY(prepare_plain(a, PEAL_DATAGRAMS, &own));

    struct peal_datagram_address to = {.qp_number = own.qp_number, .lid = own.lid};
    memcpy(to.gid, own.gid, sizeof to.gid);
    OK(peal_submit(a->queue, &(struct peal_op){PEAL_SEND, PEAL_QUIET, .channel = a->channel, .to = &to}, 1,
                   NULL));
    CHECK(EXPECT(a, PEAL_MESSAGE, 0).flags & PEAL_HAS_SOURCE);
    return 0;
}

static int rdma_cm(struct pair *pair)
{
    return peal_listen(pair->a.runtime, "cm://127.0.0.1:0", NULL, &(struct peal_listener *){NULL});
}

static int multicast(struct pair *pair)
{
    return peal_feed_open(pair->a.runtime, "mcast://233.252.0.1:7000", NULL, &(struct peal_feed *){NULL});
}

static const struct feature {
    const char *row;                   /* the text of its link in the table */
    const char *name;                  /* what a refusal must mention */
    int (*attempt)(struct pair *pair); /* gives 0 if the feature has worked, or else its refusal */
    bool needs_rdma_cm; /* which the software NIC lacks: the steps on Soft-RoCE show that it works */
} features[] = {
    {"Atomics", "atomics", atomics, false},
    {"Masked atomics", "masked atomics", masked_atomics, false},
    {"Windows", "windows", windows, false},
    {"A shared pool", "PEAL_SHARED_POOL", pool, false},
    {"Timestamps", "timestamps", timestamps, false},
    {"A pointer to a peer's region", "map", pointer, false},
    {"Admitting other users", "admit_users", users, false},
    {"On-demand paging", "PEAL_ON_DEMAND", paging, false},
    {"Relaxed ordering", "PEAL_RELAXED_ORDERING", relaxed_ordering, false},
    {"A dmabuf", "dmabuf", dmabuf, false},
    {"Resuming", "resume_timeout", resuming, false},
    {"Rails", "rails", rails, false},
    {"Moving", "move", moving, false},
    {"Plain verbs peers", "plain", plain_peers, false},
    {"Datagrams", "PEAL_DATAGRAMS", datagrams, false},
    {"Unreliable connections", "PEAL_UNRELIABLE", unreliable, false},
    {"Connecting by rdma_cm", "cm", rdma_cm, true},
    {"Feeds on a fabric", "mcast://", multicast, true},
};

/* The cell of the provider under test, with no spaces or quotes. It cuts the line up. */
static const char *cell_of(char *line)
{
    static const size_t columns[] = {[PEAL_PROVIDER_SHM] = 1,
                                     [PEAL_PROVIDER_TCP] = 2,
                                     [PEAL_PROVIDER_VERBS] = 3,
                                     [PEAL_PROVIDER_MLX5] = 4,
                                     [PEAL_PROVIDER_EFA] = 6};
    char *rest = strchr(line + 1, '|');
    const char *cell = NULL;

    for (size_t i = 0; i < columns[test_provider()] + test_is_dc(); i++)
        cell = strtok_r(rest, "| `\n", &rest);
    CHECK(cell);
    return cell;
}

static bool is_as_told(const struct feature *feature, const char *cell, struct variant variant)
{
    const bool works = cell[0] != '-';
    struct pair pair;

    if (works && feature->needs_rdma_cm)
        return true;
    pair_open(&pair, variant, NULL);

    const int result = feature->attempt(&pair);
    const bool is_right = result == 0 ? works
                                      : strcmp(cell + 1, strerrorname_np(-result)) == 0 &&
                                            strcasestr(peal_error(), feature->name);
    if (!is_right)
        cr_log_error("%s: " PAGE " says %s, and it gives %s: %s", feature->row, cell,
                     result ? strerrorname_np(-result) : "0", result ? peal_error() : "it works");
    pair_close(&pair);
    return is_right;
}

Test(features, the_manuals_table_is_true)
{
    FILE *page = fopen(PAGE, "r");
    size_t rows = 0, wrong = 0;
    char line[512];

    CHECK(page);
    while (fgets(line, sizeof line, page)) {
        if (strncmp(line, "| [", 3) != 0)
            continue;
        if (rows == COUNT_OF(features) ||
            strncmp(line + 3, features[rows].row, strlen(features[rows].row)) != 0)
            FAIL("no attempt is made for the row %s", line);

        const char *cell = cell_of(line);
        for (each_variant(variant))
            wrong += !is_as_told(&features[rows], cell, *variant);
        rows++;
    }
    fclose(page);
    CHECK_EQ(rows, COUNT_OF(features));
    CHECK_EQ(wrong, 0);
}
