/* The contenders, the rows that compare them, and the ratios that peal is held to. */
#include "perf/bench/trial/drivers.h"
#include "perf/bench/trial/loops.h"

static const struct peer ucx = {"ucx", "run make bench-peers, or set UCX_PREFIX to where UCX is"};
static const struct peer ck = {"ck", "run make bench-peers, or install libck-dev"};
static const struct peer dpdk = {"dpdk", "run make bench-peers, or install libdpdk-dev"};
static const struct peer iceoryx = {"iceoryx", "run make bench-peers"};

/* clang-format off */
#define SIDE(...) (&(const struct contender){__VA_ARGS__})
#define PEAL(...) SIDE("peal", .driver = __VA_ARGS__)
#define FLOOR SIDE("floor", .driver = &floor_bounce)
#define MEMCPY(size) SIDE("memcpy", .driver = &plain_copies, .bytes = (size))
#define ICEORYX(count) SIDE("iceoryx", .peer = &iceoryx, .symbol = "iceoryx_messages", .bytes = 64, .batch = (count))
#define RTE_RING(count) SIDE("rte_ring", .peer = &dpdk, .symbol = "dpdk_stream", .batch = (count))

/* Shared memory only, so that UCX opens no device; and no memory hooks, which take long to install. */
#define UCX_PLAIN "UCX_MODULES=^all UCX_TLS=posix,self UCX_MEM_EVENTS=no UCX_MEM_MMAP_HOOK_MODE=none "
#define UCX(name, driver, ...) SIDE(name, .peer = &ucx, .symbol = (driver), .environment = UCX_PLAIN __VA_ARGS__)
#define ONE_POLL "UCX_POSIX_FIFO_MAX_POLL=1 "
#define ONE_LINE "UCX_POSIX_FIFO_ELEM_SIZE=64 "
#define DEEP "UCX_POSIX_FIFO_SIZE=1024 "
#define UCT_STREAMS \
    UCX("UCT", "transport_messages", "", .batch = 1), \
    UCX("UCT, deep", "transport_messages", DEEP, .batch = 1), \
    UCX("UCT, deep, packed", "transport_messages", DEEP ONE_LINE, .batch = 1)
#define UCP(suffix, ...) \
    UCX("UCP tagged" suffix, "tagged_messages", __VA_ARGS__), UCX("UCP active" suffix, "active_messages", __VA_ARGS__)

#define PERFTEST(options) \
    SIDE("ucx_perftest", .peer = &ucx, .symbol = "perftest", .environment = UCX_PLAIN, .test = (options))

#define ECHO_UCP(name, size, must) \
    {name, #size "-byte send round trip, direct mode, against UCX's application API", \
     {PEAL(&direct_echo, .bytes = (size)), UCP("", "", .bytes = (size)), UCP(", tuned", ONE_POLL, .bytes = (size))}, \
     .goals[FIGURE_P50] = {must, 0}}
#define ECHO_BARE(name, size) \
    {name, #size "-byte send round trip, direct mode, against a bare ring each way", \
     {PEAL(&direct_echo, .bytes = (size)), SIDE("bare, stamped lines", .driver = &stamped_echo, .bytes = (size)), \
      SIDE("bare, one header", .driver = &header_echo, .bytes = (size))}, \
     .goals[FIGURE_P50] = {0, 1.2}}

/* The last argument is the one setting that differs from the plain case. */
#define CHANGE_AT(size, name, text, must, aim, ...) \
    {name "-" #size "b", #size "-byte send round trip, direct mode, " text, \
     {PEAL(&direct_echo, .bytes = (size), __VA_ARGS__), SIDE("peal, plain", .driver = &direct_echo, .bytes = (size))}, \
     .goals[FIGURE_MIDDLE_MEAN] = {must, aim}}
#define CHANGE_WITHIN(...) CHANGE_AT(8, __VA_ARGS__), CHANGE_AT(64, __VA_ARGS__)
#define CHANGE(name, text, ...) CHANGE_WITHIN("with-" name, text, 1.2, 1.05, __VA_ARGS__)

#define RATE_INTO(receiver, both, prefix, suffix, size, count, must, aim) \
    {prefix receiver suffix, #size "-byte sends per second into a " receiver ", direct mode, batch " #count, \
     {PEAL(&direct_sends, .bytes = (size), .batch = (count), .receivers = (both)), \
      UCP("", "", .bytes = (size), .batch = 1), UCP(", deep", DEEP, .bytes = (size), .batch = 1)}, \
     .goals[FIGURE_OPS_PER_S] = {must, aim}}
#define RATES(...) RATE_INTO("handler", BOTH_HANDLERS, __VA_ARGS__), RATE_INTO("queue", BOTH_QUEUES, __VA_ARGS__)

#define LARGE(name, size, text, is_served, must, aim) \
    {name, text " writes per second, direct mode", \
     {PEAL(&large_writes, .bytes = (size), .served = (is_served)), MEMCPY(size)}, \
     .goals[FIGURE_OPS_PER_S] = {must, aim}}

#define PEAL_ON_TCP(...) PEAL(__VA_ARGS__, .provider = PEAL_PROVIDER_TCP)
#define SOCKET_ECHO SIDE("spinning socket", .driver = &socket_echo, .bytes = 64)
#define SOCKPERF SIDE("sockperf", .driver = &sockperf, .bytes = 64, .test = "--tcp -i 127.0.0.1 --nonblocked")
/* Of two values of a variable, the later one holds. */
#define OVER_TCP "UCX_TLS=tcp UCX_NET_DEVICES=lo "
#define NAGLE "UCX_TCP_NODELAY=n "
#define TCP_PERFTEST(options) \
    SIDE("ucx_perftest", .peer = &ucx, .symbol = "perftest", .environment = UCX_PLAIN OVER_TCP, .bytes = 64, .test = (options))

#define ON_VERBS(count) \
    {PEAL(&nic_peal, .provider = PEAL_PROVIDER_VERBS, .batch = (count)), \
     SIDE("ibv_post_send", .driver = &nic_post_send, .provider = PEAL_PROVIDER_VERBS, .batch = (count))}
#define ON_MLX5(count) \
    {PEAL(&nic_peal, .provider = PEAL_PROVIDER_MLX5, .batch = (count)), \
     SIDE("ibv_post_send", .driver = &nic_post_send, .provider = PEAL_PROVIDER_MLX5, .batch = (count)), \
     SIDE("ibv_wr", .driver = &nic_extended, .provider = PEAL_PROVIDER_MLX5, .batch = (count))}

const struct row rows[] = {
    ECHO_UCP("direct-send-ucp", 8, 0.9),
    ECHO_UCP("direct-send-ucp-64b", 64, 1),
    ECHO_UCP("direct-send-ucp-128b", 128, 0.8),
    ECHO_UCP("direct-send-ucp-256b", 256, 0.8),
    ECHO_UCP("direct-send-ucp-1k", 1024, 0.9),
    ECHO_UCP("direct-send-ucp-4k", 4096, 0.8),
    ECHO_BARE("direct-send-bare", 8),
    ECHO_BARE("direct-send-bare-64b", 64),
    ECHO_BARE("direct-send-bare-128b", 128),
    ECHO_BARE("direct-send-bare-256b", 256),
    ECHO_BARE("direct-send-bare-1k", 1024),
    ECHO_BARE("direct-send-bare-4k", 4096),
    CHANGE("completion", "with a completion for each send", .completes = true),
    CHANGE("slice", "from a slice", .sliced = true),
    CHANGE("4-peers", "with four peers at each end", .idle_peers = 3),
    CHANGE("2-pollers", "with a second poller at each end", .second_poller = true),
    CHANGE("timeout-0", "reaping with a timeout of 0", .polls = true),
    CHANGE("adaptive", "with adaptive idling", .adaptive = true),
    CHANGE("handlers", "into a handler at both ends", .receivers = BOTH_HANDLERS),
    CHANGE("queues", "into a queue at both ends", .receivers = BOTH_QUEUES),
    CHANGE("pool", "into the shared pool", .channel_flags = PEAL_SHARED_POOL),
    CHANGE_WITHIN("idle-peers", "beside 100 idle peers at each end", 1.5, 1.1, .idle_peers = 100),
    RATES("rate-", "-8b", 8, 1, 1.5, 0),
    RATES("rate-", "-64b", 64, 1, 1.5, 3),
    RATES("rate-", "-256b", 256, 1, 1.25, 0),
    RATES("rate-", "-1k", 1024, 1, 1, 0),
    RATES("rate-16-", "-8b", 8, 16, 2.5, 4),
    RATES("rate-16-", "-64b", 64, 16, 2.5, 4),
    {"direct-send-uct", "8-byte send round trip, direct mode, against UCX's transport layer",
     {PEAL(&direct_echo), UCX("UCT", "transport_messages", ""), UCX("UCT, one poll", "transport_messages", ONE_POLL),
      UCX("UCT, one poll, packed", "transport_messages", ONE_POLL ONE_LINE)},
     .goals = {[FIGURE_P50] = {1, 0}, [FIGURE_P99] = {1, 0}}},
    {"direct-send", "8-byte send round trip, direct mode",
     {PEAL(&direct_echo), FLOOR}, .goals[FIGURE_P50] = {0, 1.1}},
    {"direct-rate", "8-byte sends per second, direct mode",
     {PEAL(&direct_sends, .batch = 1, .deep = true), UCT_STREAMS}, .goals[FIGURE_OPS_PER_S] = {1.2, 2}},
    {"direct-rate-16", "8-byte sends per second, direct mode, batch 16",
     {PEAL(&direct_sends, .batch = BATCH, .deep = true), UCT_STREAMS}, .goals[FIGURE_OPS_PER_S] = {2, 4}},
    {"ring-send", "8-byte send round trip, ring mode, one poller serving both ends",
     {PEAL(&ring_mode_echo), FLOOR}, .goals = {[FIGURE_P50] = {1.8, 1.4}, [FIGURE_P99] = {2, 0}}},
    {"ring-send-64b", "64-byte send round trip, ring mode, one poller serving both ends",
     {PEAL(&ring_mode_echo, .bytes = 64), FLOOR}, .goals[FIGURE_P50] = {2, 1.6}},
    {"ring-write", "8-byte write to a mapped region, submit to completion, ring mode",
     {PEAL(&ring_mode_writes), FLOOR}, .goals[FIGURE_P50] = {1.5, 1.2}},
    {"ring-write-rate-16", "8-byte writes per second, each with a completion, ring mode, batch 16",
     {PEAL(&ring_mode_writes, .batch = BATCH), SIDE("bare ring pair", .driver = &bare_ring_pair, .batch = BATCH)},
     .goals[FIGURE_OPS_PER_S] = {0.4, 0.6}},
    {"feed-echo", "64-byte round trip over two feeds, direct mode",
     {PEAL(&feed_messages, .bytes = 64), FLOOR}, .goals[FIGURE_P50] = {1.5, 0}},
    {"feed-echo-iceoryx", "64-byte round trip over two feeds, direct mode, against iceoryx",
     {PEAL(&feed_messages, .bytes = 64), ICEORYX(0)}, .goals[FIGURE_P50] = {1, 0}},
    {"feed-rate", "64-byte messages per second that a subscriber gets, direct mode, against iceoryx",
     {PEAL(&feed_messages, .bytes = 64, .batch = 1), ICEORYX(1)}, .goals[FIGURE_OPS_PER_S] = {1, 0}},
    LARGE("mapped-64k", 64 << 10, "64 KiB mapped", false, 0.9, 1),
    LARGE("mapped-1m", 1 << 20, "1 MiB mapped", false, 0.9, 1),
    LARGE("served-64k", 64 << 10, "64 KiB served", true, 0.4, 0.7),
    LARGE("served-1m", 1 << 20, "1 MiB served", true, 0.4, 0.7),
    {"ring-alone", "64-byte entries per second through the ring alone",
     {PEAL(&ring_alone, .batch = 1), SIDE("ck_ring", .peer = &ck, .symbol = "ck_stream"), RTE_RING(1)},
     .goals[FIGURE_OPS_PER_S] = {3, 4}},
    {"ring-alone-16", "64-byte entries per second through the ring alone, batch 16",
     {PEAL(&ring_alone, .batch = BATCH), RTE_RING(BATCH)}, .goals[FIGURE_OPS_PER_S] = {1.1, 1.5}},
    {"idle-channels", "8-byte send round trip, direct mode, beside 5,000 idle channels",
     {PEAL(&direct_echo, .idle_channels = 5000), SIDE("peal, with none", .driver = &direct_echo)},
     .goals[FIGURE_MIDDLE_MEAN] = {1.05, 0}},

    {"tcp-send-socket", "64-byte send round trip on tcp, direct mode, against a spinning socket",
     {PEAL_ON_TCP(&direct_echo, .bytes = 64), SOCKET_ECHO}, .goals[FIGURE_P50] = {1.15, 0}},
    {"tcp-send-ucp", "64-byte send round trip on tcp, direct mode, against UCX over TCP",
     {PEAL_ON_TCP(&direct_echo, .bytes = 64), UCP("", OVER_TCP, .bytes = 64),
      UCP(", tuned", OVER_TCP "UCX_TCP_MAX_POLL=1", .bytes = 64)}, .goals[FIGURE_P50] = {1, 0}},
    {"tcp-rate-16", "64-byte sends per second on tcp, direct mode, batch 16, against UCX over TCP",
     {PEAL_ON_TCP(&direct_sends, .bytes = 64, .batch = BATCH), UCP("", OVER_TCP, .bytes = 64, .batch = 1),
      UCP(", Nagle", OVER_TCP NAGLE, .bytes = 64, .batch = 1)}, .goals[FIGURE_OPS_PER_S] = {2, 0}},
    {"tcp-write-1m", "1 MiB writes per second on tcp, direct mode, against a bare socket",
     {PEAL_ON_TCP(&large_writes, .bytes = 1 << 20, .served = true),
      SIDE("spinning socket", .driver = &socket_stream, .bytes = 1 << 20),
      SIDE("spinning, 64K unsent", .driver = &socket_stream, .bytes = 1 << 20, .unsent_bytes = 64 << 10),
      SIDE("blocking socket", .driver = &socket_stream, .bytes = 1 << 20, .blocks = true)},
     .goals[FIGURE_OPS_PER_S] = {0.9, 0}},
    {"tcp-idle-peers", "64-byte send round trip on tcp, direct mode, beside 100 idle peers at each end",
     {PEAL_ON_TCP(&direct_echo, .bytes = 64, .idle_peers = 100),
      SIDE("peal, with none", .driver = &direct_echo, .bytes = 64, .provider = PEAL_PROVIDER_TCP)},
     .goals[FIGURE_MIDDLE_MEAN] = {1.1, 0}},

    {"verbs-write", "8-byte write on verbs, submit to completion, direct mode", .sides = ON_VERBS(1)},
    {"verbs-write-rate-16", "8-byte writes per second on verbs, direct mode, batch 16", .sides = ON_VERBS(BATCH)},
    {"mlx5-write", "8-byte write on mlx5, submit to completion, direct mode", .sides = ON_MLX5(1)},
    {"mlx5-write-rate-16", "8-byte writes per second on mlx5, direct mode, batch 16", .sides = ON_MLX5(BATCH)},

    /* A round trip here includes a fenced reading of the clock: over a tenth of the transport layer's. */
    {"check-uct", "the round trip of UCX's transport layer here, against its own benchmark's",
     {UCX("UCT", "transport_messages", ""), PERFTEST("-t am_lat -x posix -d memory -n 150000")},
     .goals[FIGURE_P50] = {1.2, 0}, .on_request = true},
    {"check-uct-rate", "the rate of UCX's transport layer here, against its own benchmark's",
     {UCX("UCT", "transport_messages", "", .batch = 1), PERFTEST("-t am_bw -x posix -d memory -n 1000000")},
     .goals[FIGURE_OPS_PER_S] = {0.9, 0}, .on_request = true},
    {"check-ucp-tagged", "the round trip of UCX's tagged messages here, against its own benchmark's",
     {UCX("UCP tagged", "tagged_messages", ""), PERFTEST("-t tag_lat -n 150000")},
     .goals[FIGURE_P50] = {1.1, 0}, .on_request = true},
    {"check-ucp-active", "the round trip of UCX's active messages here, against its own benchmark's",
     {UCX("UCP active", "active_messages", ""), PERFTEST("-t ucp_am_lat -n 150000")},
     .goals[FIGURE_P50] = {1.1, 0}, .on_request = true},
    {"check-ucp-tagged-rate", "the rate of UCX's tagged messages here, against its own benchmark's",
     {UCX("UCP tagged", "tagged_messages", "", .batch = 1), PERFTEST("-t tag_bw -n 1000000")},
     .goals[FIGURE_OPS_PER_S] = {0.9, 0}, .on_request = true},
    {"check-ucp-active-rate", "the rate of UCX's active messages here, against its own benchmark's",
     {UCX("UCP active", "active_messages", "", .batch = 1), PERFTEST("-t ucp_am_bw -n 1000000")},
     .goals[FIGURE_OPS_PER_S] = {0.9, 0}, .on_request = true},
    {"check-ucp-tcp", "the round trip of UCX's tagged messages over TCP here, against its own benchmark's",
     {UCX("UCP tagged", "tagged_messages", OVER_TCP, .bytes = 64), TCP_PERFTEST("-t tag_lat -w 2000 -n 10000")},
     .goals[FIGURE_P50] = {1.1, 0}, .on_request = true},
    {"check-ucp-tcp-rate", "the rate of UCX's tagged messages over TCP here, against its own benchmark's",
     {UCX("UCP tagged", "tagged_messages", OVER_TCP, .bytes = 64, .batch = 1), TCP_PERFTEST("-t tag_bw -w 2000 -n 20000")},
     .goals[FIGURE_OPS_PER_S] = {0.9, 0}, .on_request = true},
    {"check-sockperf", "the round trip of the spinning socket here, against sockperf's",
     {SOCKET_ECHO, SOCKPERF}, .goals[FIGURE_P50] = {1.05, 0}, .on_request = true},
    {"check-sockperf-peal", "64-byte send round trip on tcp, direct mode, against sockperf itself",
     {PEAL_ON_TCP(&direct_echo, .bytes = 64), SOCKPERF}, .goals[FIGURE_P50] = {1.15, 0}, .on_request = true},
    {"check-bare", "the bare ring pair against one bare ring",
     {SIDE("bare ring pair", .driver = &bare_ring_pair, .batch = 1), SIDE("bare ring", .driver = &bare_ring, .batch = 1)},
     .on_request = true},
    {"check-bare-16", "the bare ring pair against one bare ring, batch 16",
     {SIDE("bare ring pair", .driver = &bare_ring_pair, .batch = BATCH),
      SIDE("bare ring", .driver = &bare_ring, .batch = BATCH)},
     .on_request = true},
    {0},
};
/* clang-format on */
