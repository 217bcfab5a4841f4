/* Looks for a request that takes effect before the atomic that was posted ahead of it, on the same word. */
#include "tests/device/experiments.h"

enum {
    PAIRS = 8, /* under one doorbell, each on its own cache line */
    UNANSWERED = -1,
    WRITTEN = 0x100,
};

static struct subject subject;
static const struct ibv_mr *mr;
static struct line {
    _Alignas(LINE_BYTES) int64_t target;
    int64_t first;  /* the atomic's result */
    int64_t second; /* the later request's source or result */
} lines[PAIRS];

static struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct line *line, int64_t *local,
                                  struct ibv_sge *sge)
{
    struct ibv_send_wr wr = {.sg_list = sge, .num_sge = 1, .opcode = opcode};

    *sge = (struct ibv_sge){(uintptr_t)local, sizeof *local, mr->lkey};
    *local = opcode == IBV_WR_RDMA_WRITE ? WRITTEN : UNANSWERED;
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        wr.wr.atomic.remote_addr = (uintptr_t)&line->target;
        wr.wr.atomic.compare_add = 1;
        wr.wr.atomic.rkey = mr->rkey;
    } else {
        wr.wr.rdma.remote_addr = (uintptr_t)&line->target;
        wr.wr.rdma.rkey = mr->rkey;
    }
    return wr;
}

/* The target starts at 0, so whichever request still finds 0 there came first, in any byte order. */
static uint32_t count_overtakings(enum ibv_wr_opcode opcode, unsigned flags)
{
    struct ibv_send_wr requests[2 * PAIRS];
    struct ibv_sge sges[2 * PAIRS];
    uint32_t seen = 0;

    for (uint32_t done = 0; done < subject.trials; done += PAIRS) {
        for (size_t i = 0; i < PAIRS; i++) {
            lines[i].target = 0;
            requests[2 * i] = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &lines[i], &lines[i].first, &sges[2 * i]);
            requests[2 * i + 1] = request(opcode, &lines[i], &lines[i].second, &sges[2 * i + 1]);
            requests[2 * i + 1].send_flags = flags;
        }
        subject_run(&subject, requests, COUNT_OF(requests));
        for (const struct line *line = lines; line < lines + PAIRS; line++) {
            if (line->first == UNANSWERED || line->second == UNANSWERED)
                die("a request completed without its result");
            seen += line->first != 0 || line->second == 0;
        }
    }
    return seen;
}

void try_fences(const char *device)
{
    static const struct {
        const char *name;
        enum ibv_wr_opcode opcode;
    } followers[] = {{"a write", IBV_WR_RDMA_WRITE},
                     {"a read", IBV_WR_RDMA_READ},
                     {"an atomic", IBV_WR_ATOMIC_FETCH_AND_ADD}};

    subject = subject_open(device, PEAL_PROVIDER_VERBS);
    if (!(subject.capabilities.flags & PEAL_CAN_ATOMICS))
        die("the device has no atomics");
    mr = subject_register(&subject, lines, sizeof lines);
    for (size_t i = 0; i < COUNT_OF(followers); i++) {
        const uint32_t unfenced = count_overtakings(followers[i].opcode, 0);
        const uint32_t fenced = count_overtakings(followers[i].opcode, IBV_SEND_FENCE);

        printf("%s overtakes it: ", followers[i].name);
        print_sightings(unfenced, subject.trials);
        fputs("; with a fence, ", stdout);
        print_sightings(fenced, subject.trials);
        putchar('\n');
    }
}
