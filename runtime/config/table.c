/* Every option, declared once. Defaults, checks, parsing, printing and the reference all come from here. */
#include "runtime/config/table.h"

#include <peal.h>

#include "pollers/poller/tasks.h"
#include "pollers/state/queue.h"
#include "runtime/config/hardware.h"

/* clang-format off */
#define FIELD(type, name, field) .key = #name, .field_name = #field, .offset = offsetof(struct type, field)
#define SHARED(name, field) \
    FIELD(peal_config, name, field), .channel_offset = offsetof(struct peal_channel_options, field)

/* Where an option lives. A timer's key lacks its field's _ns, since its value names the unit. */
#define RUNTIME(name)         FIELD(peal_config, name, name)
#define RUNTIME_TIMER(name)   FIELD(peal_config, name, name##_ns)
#define RUNTIME_FLAG(name)    FIELD(peal_config, name, flags)
#define CHANNEL(name)         SHARED(name, name)
#define TRANSPORT(name)       SHARED(name, transport.name)
#define TRANSPORT_TIMER(name) SHARED(name, transport.name##_ns)

/* The values that an option takes. The first argument is always the default. */
#define RANGE(of, usual, least, most) .kind = (of), .fallback = (usual), .minimum = (least), .maximum = (most)
#define NUMBER(usual, least, most)    RANGE(SETTING_NUMBER, usual, least, most)
#define FROM_ZERO(usual, most)        NUMBER(usual, 0, most), .zero = PEAL_ZERO
#define POWER(usual, least, most)     RANGE(SETTING_POWER_OF_TWO, usual, least, most)
#define DURATION(usual, least, most)  RANGE(SETTING_DURATION, usual, least, most)
#define CHOICE(usual, list, last)     RANGE(SETTING_CHOICE, usual, 1, last), .words = (list)
#define SET(usual, list, all)         RANGE(SETTING_SET, usual, 0, all), .words = (list), .zero = PEAL_ZERO
#define SWITCH(usual, flag)           RANGE(SETTING_SWITCH, usual, 0, 1), .words = switches, .bit = (flag)
#define TEXT                          .kind = SETTING_TEXT, .fallback = AUTOMATIC

enum {
    ALL_RIGHTS = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC,
    CHANNEL_DEPTH_MAX = 32768,
    PSN_MAX = (1 << 24) - 1,
    /* Above every timer code of verbs, so that one given in place of a duration is refused. */
    TIMER_MIN_NS = PEAL_MICROSECOND,
};

static const struct word switches[] = {
    {"on", 1},  {"yes", 1}, {"true", 1},  {"enabled", 1},  {"1", 1},
    {"off", 0}, {"no", 0},  {"false", 0}, {"disabled", 0}, {"0", 0}, {0},
};
static const struct word providers[] = {
    {"shm", PEAL_PROVIDER_SHM}, {"verbs", PEAL_PROVIDER_VERBS}, {"standard", PEAL_PROVIDER_VERBS},
    {"mlx5", PEAL_PROVIDER_MLX5}, {"tcp", PEAL_PROVIDER_TCP}, {"efa", PEAL_PROVIDER_EFA}, {0},
};
static const struct word idles[] = {{"adaptive", PEAL_IDLE_ADAPTIVE}, {"spin", PEAL_IDLE_SPIN}, {0}};
static const struct word signals[] = {{"batch", PEAL_SIGNAL_BATCH}, {"all", PEAL_SIGNAL_ALL}, {0}};
static const struct word qp_types[] = {{"rc", PEAL_QP_RC}, {"dc", PEAL_QP_DC}, {0}};
static const struct word rights[] = {
    {"read", PEAL_REMOTE_READ}, {"write", PEAL_REMOTE_WRITE}, {"atomic", PEAL_REMOTE_ATOMIC},
    {"all", ALL_RIGHTS}, {"none", 0}, {0},
};

const struct setting config_settings[] = {
    {RUNTIME(provider), CHOICE(AUTOMATIC, providers, PEAL_PROVIDER_EFA),
     .help = "What carries rdma:// and prepared channels. auto: the first of mlx5, verbs, efa and shm."},
    {RUNTIME(device), TEXT, .check = device_check,
     .help = "Names, patterns, nic:NAME, cpu:NODE, gpu:ORDINAL or PCI addresses. auto: the nearest NIC. "
 "For tcp, a network interface."},
    {RUNTIME(device_key), TEXT,
     .help = "Spreads processes among equally near NICs: one key always picks the same NIC."},
    {RUNTIME(port), NUMBER(AUTOMATIC, 1, UINT8_MAX),
     .help = "The port of each device. auto: the first that is active."},
    {RUNTIME(cq_entries), NUMBER(AUTOMATIC, 1, 1 << 24),
     .help = "Entries in each completion queue. auto: 4095, doubling with each queue that a poller adds."},
    {RUNTIME(max_sge), NUMBER(AUTOMATIC, 1, UINT16_MAX),
     .help = "Lowers every device's limit on the slices in a request, for tests."},
    {RUNTIME_FLAG(blueflame), SWITCH(true, PEAL_NO_BLUEFLAME),
     .help = "On mlx5, write a lone request straight to the NIC."},
    {RUNTIME_FLAG(extended_cq), SWITCH(false, PEAL_EXTENDED_CQ),
     .help = "Use extended completion queues."},
    {RUNTIME_FLAG(timestamps), SWITCH(false, PEAL_TIMESTAMPS),
     .help = "Put the device's time on completions; on shm, the host's on messages. It turns extended_cq on."},
    {RUNTIME_FLAG(gpu_direct), SWITCH(false, PEAL_GPU_DIRECT),
     .help = "Allow GPU memory, and refuse to open a device that cannot reach it."},

    {RUNTIME(cpus), TEXT, .check = cpus_check,
     .help = "A list such as 2-3,8, with a ring poller pinned to each. auto: cores near the NIC."},
    {RUNTIME(ring_pollers), NUMBER(AUTOMATIC, 0, POLLERS_MAX),
     .help = "Pollers with a thread. auto or 0: one for each of cpus, else one unless some are direct."},
    {RUNTIME(direct_pollers), NUMBER(0, 0, POLLERS_MAX),
     .help = "Pollers without a thread, each stepped by the holder of its queue."},
    {RUNTIME(idle), CHOICE(PEAL_IDLE_ADAPTIVE, idles, PEAL_IDLE_SPIN),
     .help = "Without work, an adaptive poller or waiter spins and then sleeps. With spin it never sleeps."},
    {RUNTIME_TIMER(spin), DURATION(50 * PEAL_MICROSECOND, 1, INT64_MAX),
     .help = "How long an adaptive poller or waiter spins before it sleeps."},
    {RUNTIME(queue_depth), NUMBER(1024, 1, QUEUE_DEPTH_MAX),
     .help = "Operations that a queue holds between submit and reap, unless it names its own depth."},
    {RUNTIME(channel_cap), NUMBER(AUTOMATIC, 1, QUEUE_DEPTH_MAX),
     .help = "How many of them may be one channel's sends, and as many its receives. auto: a quarter."},
    {RUNTIME(max_channels), NUMBER(8192, 1, UINT16_MAX),
     .help = "Channels open at once."},
    {RUNTIME(max_regions), NUMBER(16384, 1, 1 << 24),
     .help = "Regions and grants at once, and as many remotes."},
    {RUNTIME(max_tasks), NUMBER(16384, 1, TASKS_MAX),
     .help = "Tasks of each poller at once, with its timers and the calls that wait for it."},
    {RUNTIME(pool_buffers), NUMBER(AUTOMATIC, 1, UINT16_MAX),
     .help = "Buffers in each poller's shared pool. auto: the device's limit, up to 4096."},
    {RUNTIME(pool_channels), NUMBER(AUTOMATIC, 1, UINT16_MAX),
     .help = "Channels that may share a pool; each is sure of one buffer. auto: half of pool_buffers."},
    {RUNTIME_TIMER(connect_timeout), DURATION(10 * PEAL_SECOND, 1, INT64_MAX),
     .help = "The limit on connecting, accepting and importing."},
    {RUNTIME_TIMER(close_timeout), DURATION(PEAL_SECOND, 1, INT64_MAX),
     .help = "How long a closing channel waits for its device."},
    {RUNTIME_TIMER(peer_timeout), DURATION(10 * PEAL_SECOND, PEER_TIMEOUT_MIN_NS, INT64_MAX),
     .help = "How long a peer may show no life before its channels are ended."},
    {RUNTIME(secret_file), TEXT,
     .help = "A file with a secret that every peer must prove it holds. auto: none is asked for."},

    {CHANNEL(send_depth), NUMBER(AUTOMATIC, 1, CHANNEL_DEPTH_MAX),
     .help = "Requests with the provider at once; the rest wait. auto: the device's limit, up to 128."},
    {CHANNEL(receive_depth), NUMBER(AUTOMATIC, 1, CHANNEL_DEPTH_MAX),
     .help = "Receives posted at once. auto: the device's limit, up to 64."},
    {CHANNEL(receive_size), NUMBER(4096, 1, 1 << 30),
     .help = "Bytes in each receive buffer that the runtime posts."},
    {CHANNEL(receive_alignment), POWER(64, 64, 4096),
     .help = "What each such buffer is aligned to, as for O_DIRECT."},
    {CHANNEL(receive_header), FROM_ZERO(0, 1 << 30),
     .help = "Bytes of each such buffer that lie ahead of the aligned byte."},
    {TRANSPORT(qp_type), CHOICE(PEAL_QP_RC, qp_types, PEAL_QP_DC),
     .help = "A queue pair for each channel; or on mlx5, a few that all of a poller's channels share."},
    {TRANSPORT(gid_index), FROM_ZERO(AUTOMATIC, UINT8_MAX),
     .help = "The source GID. auto: the one most likely to reach the peer."},
    {TRANSPORT(send_sge), NUMBER(AUTOMATIC, 1, PEAL_SLICES_MAX),
     .help = "Slices in a send; longer writes and reads are split. auto: the device's limit."},
    {TRANSPORT(receive_sge), NUMBER(AUTOMATIC, 1, PEAL_SLICES_MAX),
     .help = "Slices in a receive. auto: the device's limit."},
    {TRANSPORT(inline_size), FROM_ZERO(AUTOMATIC, 220),
     .help = "Copies up to this many bytes travel in the work request. auto: the device's limit."},
    {TRANSPORT(signal), CHOICE(PEAL_SIGNAL_BATCH, signals, PEAL_SIGNAL_ALL),
     .help = "A completion entry for each batch of requests, or for every request."},
    {TRANSPORT(access), SET(ALL_RIGHTS, rights, ALL_RIGHTS),
     .help = "The most that the peer may do over a channel. A region must still have the right."},
    {TRANSPORT(path_mtu), POWER(AUTOMATIC, 256, 4096),
     .help = "Bytes in a packet; the smaller end's is used. auto: the port's active MTU."},
    {TRANSPORT(retry_count), FROM_ZERO(6, 7),
     .help = "Retries after a lost packet. On some devices 7 never gives up."},
    {TRANSPORT(rnr_retry_count), FROM_ZERO(7, 7),
     .help = "Retries while the peer has no receive, or takes a page fault; 7 is endless."},
    {TRANSPORT_TIMER(ack_timeout), DURATION(AUTOMATIC, TIMER_MIN_NS, INT64_C(4096) << 31),
     .help = "The wait before a retry, rounded up to 4.096us times a power of two. auto: by peer_timeout."},
    {TRANSPORT_TIMER(min_rnr_timer),
     DURATION(640 * PEAL_MICROSECOND, TIMER_MIN_NS, 655360 * PEAL_MICROSECOND),
     .help = "How long a peer that found no receive waits to retry, rounded up to a step that verbs has."},
    {TRANSPORT(read_depth), NUMBER(AUTOMATIC, 1, UINT8_MAX),
     .help = "Reads and atomics in flight, if the peer serves as many. auto: the device's limit, up to 16."},
    {TRANSPORT(responder_depth), NUMBER(AUTOMATIC, 1, UINT8_MAX),
     .help = "Reads and atomics served at once. auto: the device's limit, up to 16."},
    {TRANSPORT(pkey_index), FROM_ZERO(AUTOMATIC, UINT16_MAX),
     .help = "The partition, as an index in the port's P_Key table. auto: one that reaches the peer."},
    {TRANSPORT(send_psn), FROM_ZERO(AUTOMATIC, PSN_MAX),
     .help = "The number of the first packet sent. auto: the peer's receive_psn, or a random one."},
    {TRANSPORT(receive_psn), FROM_ZERO(AUTOMATIC, PSN_MAX),
     .help = "The number of the first packet expected. auto: the peer's send_psn."},
    {TRANSPORT(service_level), FROM_ZERO(AUTOMATIC, 15),
     .help = "The service level of the path. auto: the peer's, or 0."},
    {TRANSPORT(traffic_class), FROM_ZERO(AUTOMATIC, UINT8_MAX),
     .help = "The path's traffic class: on RoCE, DSCP times 4. auto: the peer's, or else the host's."},
    {TRANSPORT_TIMER(settle), DURATION(0, 0, INT64_MAX), .zero = -1,
     .help = "A wait between the handshake and a channel's first transmission."},
    {TRANSPORT_TIMER(resume_timeout), DURATION(0, 0, INT64_MAX), .zero = -1,
     .help = "How long a channel may take to replace a lost connection. With 0 the channel ends instead."},
    {TRANSPORT(rails), NUMBER(1, 1, PEAL_RAILS_MAX),
     .help = "Over how many of the devices a channel stripes long reads and writes, and can resume."},
    {0},
};

const struct setting queue_settings[] = {
    {FIELD(peal_queue_options, flags, flags),             NUMBER(0, 0, PEAL_NOTIFY_ROOM | PEAL_WITH_RINGS)},
    {FIELD(peal_queue_options, depth, depth),             NUMBER(AUTOMATIC, 1, QUEUE_DEPTH_MAX)},
    {FIELD(peal_queue_options, channel_cap, channel_cap), NUMBER(AUTOMATIC, 1, QUEUE_DEPTH_MAX)},
    {FIELD(peal_queue_options, idle, idle),               CHOICE(AUTOMATIC, idles, PEAL_IDLE_SPIN)},
    {0},
};
/* clang-format on */

_Static_assert(ARRAY_LENGTH(config_settings) <= CONFIG_KEYS_MAX, "raise CONFIG_KEYS_MAX");
