/*
 * Counts what crosses the bus for each kind of operation, on the software NIC, for peal and for hand-written
 * libmlx5. The NIC is paused and stepped on this thread, and traps doorbells, so every run is the same.
 */
#include "perf/bench/nic/raw.h"
#include "perf/bench/trial/connect.h"
#include "tests/lab/nic/nic.h"

#include <errno.h>

enum {
    OPS = 1024,
    LONG_BYTES = 4096,
    RECEIVE_DEPTH = 64, /* the default */
    CREDIT_UPDATES = OPS / (RECEIVE_DEPTH / 4),
    UPDATES_PER_CQE = 8, /* on mlx5 */
    CANNOT_RUN = 77,
};

enum column {
    DOORBELLS,
    WQE_FETCHES,
    PAYLOAD_READS,
    CQE_WRITES,
    PAYLOAD_WRITES,
    COLUMNS,
};

struct traffic {
    uint64_t counts[COLUMNS];
};

/* Sends and writes of up to a cache line are copied. Hand-written verbs have one CQE for each doorbell. */
static const struct work {
    const char *name;
    enum peal_kind kind;
    uint32_t bytes;
    uint32_t batch;
    bool is_quiet;
    bool is_answered; /* the two ends take turns */
    bool has_own_receives;
} works[] = {
    {"write 8 B", PEAL_WRITE, 8, 1, .is_quiet = false},
    {"write 8 B, 16 to a flush", PEAL_WRITE, 8, BATCH, .is_quiet = false},
    {"write 8 B, quiet", PEAL_WRITE, 8, 1, .is_quiet = true},
    {"write 8 B, quiet, 16 to a flush", PEAL_WRITE, 8, BATCH, .is_quiet = true},
    {"write 4 KiB", PEAL_WRITE, LONG_BYTES, 1, .is_quiet = false},
    {"read 8 B", PEAL_READ, 8, 1, .is_quiet = false},
    {"read 4 KiB", PEAL_READ, LONG_BYTES, 1, .is_quiet = false},
    {"fetch-add", PEAL_FETCH_ADD, 8, 1, .is_quiet = false},
    {"send 8 B", PEAL_SEND, 8, 1, .is_quiet = false},
    {"send 8 B, quiet", PEAL_SEND, 8, 1, .is_quiet = true},
    {"send 8 B, in turns", PEAL_SEND, 8, 1, .is_answered = true},
    {"send 8 B, in turns, quiet", PEAL_SEND, 8, 1, .is_quiet = true, .is_answered = true},
    {"send 8 B, to a posted receive", PEAL_SEND, 8, 1, .has_own_receives = true},
    {"send 64 B", PEAL_SEND, LINE_BYTES, 1, .is_quiet = false},
    {"send 64 B, 16 to a flush", PEAL_SEND, LINE_BYTES, BATCH, .is_quiet = false},
    {"send 4 KiB", PEAL_SEND, LONG_BYTES, 1, .is_quiet = false},
};

static struct nic_counters counters_of(uint32_t qp_number)
{
    struct nic_counters counters;

    if (nic_control()->counters(qp_number, &counters) < 0)
        die("the NIC has no queue pair %#x", qp_number);
    return counters;
}

static struct traffic all_traffic(void)
{
    const struct nic_counters all = counters_of(NIC_ALL);

    return (struct traffic){{all.doorbells, all.wqe_fetches + all.receive_wqe_fetches, all.payload_reads,
                             all.cqe_writes, all.payload_writes}};
}

static uint64_t total_of(struct traffic traffic)
{
    uint64_t total = 0;

    for (int i = 0; i < COLUMNS; i++)
        total += traffic.counts[i];
    return total;
}

static struct traffic less(struct traffic traffic, struct traffic other)
{
    for (int i = 0; i < COLUMNS; i++)
        traffic.counts[i] -= other.counts[i];
    return traffic;
}

static void post_by_hand(struct raw *raw, const struct ibv_mr *mr, const struct work *work)
{
    struct ibv_sge local = {(uintptr_t)mr->addr, work->bytes, mr->lkey};
    struct ibv_sge far = {local.addr + LONG_BYTES, LONG_BYTES, mr->lkey};
    const bool is_inline = work->kind <= PEAL_WRITE && work->bytes <= LINE_BYTES;
    struct ibv_send_wr wrs[BATCH], *refused;

    for (uint32_t i = 0; i < work->batch; i++) {
        struct ibv_recv_wr receive = {.sg_list = &far, .num_sge = 1}, *refused_receive;
        const bool is_last = i + 1 == work->batch;
        wrs[i] = (struct ibv_send_wr){.next = is_last ? NULL : &wrs[i + 1],
                                      .sg_list = &local,
                                      .num_sge = 1,
                                      .opcode = work->kind == PEAL_SEND    ? IBV_WR_SEND
                                                : work->kind == PEAL_WRITE ? IBV_WR_RDMA_WRITE
                                                : work->kind == PEAL_READ  ? IBV_WR_RDMA_READ
                                                                           : IBV_WR_ATOMIC_FETCH_AND_ADD,
                                      .send_flags = (is_inline ? IBV_SEND_INLINE : 0) |
                                                    (is_last ? IBV_SEND_SIGNALED : 0),
                                      .wr.rdma = {far.addr, mr->rkey}};
        if (work->kind == PEAL_FETCH_ADD) {
            wrs[i].wr.atomic.compare_add = 1;
            wrs[i].wr.atomic.rkey = mr->rkey;
        }
        if (work->kind == PEAL_SEND && ibv_post_recv(raw->qp, &receive, &refused_receive))
            die("a hand-written receive was refused");
    }
    if (ibv_post_send(raw->qp, wrs, &refused))
        die("a hand-written request was refused");
}

static struct traffic count_by_hand(struct raw *raw, const struct ibv_mr *mr, const struct work *work)
{
    const struct traffic before = all_traffic();

    for (uint32_t done = 0; done < OPS; done += work->batch) {
        post_by_hand(raw, mr, work);
        nic_control()->settle();
        for (uint32_t left = work->kind == PEAL_SEND ? work->batch + 1 : 1; left > 0; left--)
            if (raw_poll_extended(raw) != 1)
                die("a hand-written request did not complete");
    }
    return less(all_traffic(), before);
}

struct ends {
    struct peal_queue *queue;
    struct peal_channel channels[2];
    struct peal_remote remote;
    struct peal_region region;
};

static void post_receive(const struct ends *peal)
{
    must(peal_receive(peal->queue, peal->channels[1], peal_slice_of(peal->region, 0, LONG_BYTES), 0, 0));
}

/* Returns how many completions and messages there were. Credits for those wait for the next flush. */
static uint32_t settle_and_reap(const struct ends *peal)
{
    struct peal_completion reaped[2 * BATCH + 1];
    uint32_t count = 0;

    peal_flush(peal->queue);
    nic_control()->settle();
    while (count < COUNT_OF(reaped) && must(peal_reap(peal->queue, &reaped[count], 1, 0)) > 0)
        count++;
    for (const struct peal_completion *completion = reaped; completion < reaped + count; completion++) {
        if (completion->status != 0)
            die("an operation failed: %s", peal_status_text(completion->status));
        if (completion->kind == PEAL_MESSAGE)
            must(peal_release(peal->queue, completion));
        if (completion->kind == PEAL_RECEIVE)
            post_receive(peal);
    }
    return count;
}

static void submit(const struct ends *peal, const struct work *work, struct peal_channel channel)
{
    static const uint8_t bytes[LINE_BYTES];
    const struct peal_slice slice = peal_slice_of(peal->region, 0, work->bytes);
    const uint32_t flags = work->is_quiet ? PEAL_QUIET : 0;
    const bool is_copied = work->bytes <= sizeof bytes;

    if (work->kind == PEAL_SEND)
        must(is_copied ? peal_send_copy(peal->queue, channel, bytes, work->bytes, 0, flags)
                       : peal_send(peal->queue, channel, slice, 0, flags));
    else if (work->kind == PEAL_WRITE)
        must(is_copied ? peal_write_copy(peal->queue, peal->remote, 0, bytes, work->bytes, 0, flags)
                       : peal_write(peal->queue, peal->remote, 0, slice, 0, flags));
    else if (work->kind == PEAL_READ)
        must(peal_read(peal->queue, peal->remote, 0, slice, 0, flags));
    else
        must(peal_fetch_add(peal->queue, peal->remote, 0, 1, 0, flags));
}

/* Connecting starts the heartbeat, with a beat that may post requests. A close queues up behind that beat. */
static void await_first_beat(struct peal_runtime *runtime, struct peal_queue *queue)
{
    const struct peal_channel spare = prepare(runtime, PEAL_CHANNEL_OPTIONS(.queue = queue)).channel;
    struct peal_completion closed;

    must(peal_disconnect(runtime, spare, 0));
    nic_control()->resume();
    if (must(peal_reap(queue, &closed, 1, 20 * PEAL_SECOND)) == 0 || closed.kind != PEAL_CLOSED)
        die("a spare channel did not close");
    nic_control()->pause();
}

static struct traffic count_peal(const struct work *work, enum peal_provider provider)
{
    struct peal_runtime *runtime;
    struct ends peal;
    void *memory;
    uint32_t reaped = 0;

    /* No second heartbeat comes. */
    must(peal_open(PEAL_CONFIG(.provider = provider, .direct_pollers = 1, .idle = PEAL_IDLE_SPIN,
                               .peer_timeout_ns = 3600 * PEAL_SECOND),
                   &runtime));
    must(peal_queue_open(runtime, NULL, &peal.queue));
    must(peal_alloc(runtime, LONG_BYTES, 0, &memory, &peal.region));

    const struct peal_channel_options *options = PEAL_CHANNEL_OPTIONS(.queue = peal.queue);
    const struct exposed far =
        expose(runtime, LONG_BYTES, PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC);
    connect_pair(
        runtime, options, runtime,
        PEAL_CHANNEL_OPTIONS(.queue = peal.queue, .flags = work->has_own_receives ? PEAL_OWN_RECEIVES : 0),
        peal.channels);
    peal.remote = import(runtime, peal.channels[0], &far);
    await_first_beat(runtime, peal.queue);
    for (uint32_t i = 0; work->has_own_receives && i < RECEIVE_DEPTH; i++)
        post_receive(&peal);
    settle_and_reap(&peal);

    const struct traffic before = all_traffic();
    for (uint32_t done = 0; done < OPS; done += work->batch) {
        for (uint32_t i = 0; i < work->batch; i++)
            submit(&peal, work, peal.channels[work->is_answered ? done % 2 : 0]);
        reaped += settle_and_reap(&peal);
        /* The credits for those go out now, or else with the answer. */
        reaped += work->is_answered ? 0 : settle_and_reap(&peal);
    }
    reaped += settle_and_reap(&peal);
    if (reaped != (work->is_quiet ? 0U : OPS) + (work->kind == PEAL_SEND ? OPS : 0))
        die("%s gave %u completions and messages", work->name, reaped);

    const struct traffic traffic = less(all_traffic(), before);
    nic_control()->resume();
    peal_close(runtime);
    nic_control()->pause();
    return traffic;
}

static void print_line(const char *name, const char *who, struct traffic traffic, const char *verdict)
{
    printf("%-33s %-13s", name, who);
    for (int i = 0; i < COLUMNS; i++)
        printf(" %9.3f", (double)traffic.counts[i] / OPS);
    printf(" %9.3f%s\n", (double)total_of(traffic) / OPS, verdict);
}

/* The most by which peal's total may exceed the hand-written one. docs/performance.md says why. */
static uint64_t allowance(const struct work *work, enum peal_provider provider)
{
    const uint64_t unscattered = work->has_own_receives ? OPS : 0;

    if (work->kind != PEAL_SEND)
        return 0;
    /* An update is a doorbell and a write; with an answer, libmlx5 has both WQEs fetched in place of that
     * doorbell. */
    return unscattered + 2 * CREDIT_UPDATES +
           (provider == PEAL_PROVIDER_MLX5 ? CREDIT_UPDATES / UPDATES_PER_CQE : CREDIT_UPDATES);
}

/* Prints a work, and says whether peal keeps to its limits in it. */
static bool report(struct raw *raw, const struct ibv_mr *mr, const struct work *work)
{
    const struct traffic by_hand = count_by_hand(raw, mr, work);
    bool holds = by_hand.counts[DOORBELLS] == OPS / work->batch;

    print_line(work->name, "hand-written", by_hand, "");
    for (enum peal_provider provider = PEAL_PROVIDER_VERBS; provider <= PEAL_PROVIDER_MLX5; provider++) {
        const struct traffic traffic = count_peal(work, provider);
        const uint64_t total = total_of(traffic);
        print_line("", peal_provider_name(provider), traffic, total > total_of(by_hand) ? "  more" : "");
        holds &= work->is_quiet && provider == PEAL_PROVIDER_MLX5
                     ? total < total_of(by_hand)
                     : total <= total_of(by_hand) + allowance(work, provider);
    }
    return holds;
}

int main(int argc, char **argv)
{
    const bool guards = argc == 2 && strcmp(argv[1], "--guard") == 0;
    struct peal_device_choice device = {.size = sizeof device};
    struct nic_settings settings;
    static struct raw raw;
    bool holds = true;

    if (argc != 1 + guards || !nic_control())
        return conclude("peal-bus", refuse("usage: tests/lab/nic/run peal-bus [--guard]"));
    nic_control()->get_settings(&settings);
    settings.trap = true;
    if (nic_control()->set_settings(&settings) < 0) {
        puts("bus counts are missing: the software NIC cannot trap doorbells on this architecture");
        return CANNOT_RUN;
    }
    nic_control()->pause();
    must(peal_device_find(NULL, &device, 1));
    raw_open(&raw, &device, RAW_EXTENDED_SENDS);

    const struct ibv_mr *mr =
        ibv_reg_mr(raw.qp->pd, allocate(2, LONG_BYTES), (size_t)2 * LONG_BYTES, RAW_ACCESS);
    if (!mr)
        die("ibv_reg_mr(): %s", strerror(errno));
    printf("%-47s %9s %9s %9s %9s %9s\n", "", "", "WQE", "payload", "CQE", "payload");
    printf("%-47s %9s %9s %9s %9s %9s %9s\n", "bus traffic per operation, at both ends", "doorbells",
           "fetches", "reads", "writes", "writes", "total");
    for (size_t i = 0; i < COUNT_OF(works); i++) {
        const bool work_holds = report(&raw, mr, &works[i]);
        if (guards || !work_holds)
            printf("%s %s\n", work_holds ? "ok:" : guards ? "[FAIL]" : "MISSED:", works[i].name);
        holds &= work_holds;
    }
    return guards && !holds;
}
