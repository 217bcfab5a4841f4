/* What the NIC's own tests share: two connected ends on one device, driven through plain libibverbs. */
#pragma once

#include "tests/lab/nic/nic.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#define SUITE(name) TestSuite(name, .init = bench_begin, .fini = bench_end, .timeout = 60)

#define CONFIGURE(field, value)        \
    do {                               \
        struct nic_settings settings_; \
        nic->get_settings(&settings_); \
        settings_.field = (value);     \
        configure(&settings_);         \
    } while (0)

/* Polls a condition, and fails the test if it stays false for ten seconds. */
#define AWAIT(condition)                                       \
    for (uint64_t deadline_ns_ = deadline_ns(); !(condition);) \
    keep_waiting(deadline_ns_, #condition)

enum {
    MEMORY_BYTES = 1 << 16,
    DEPTH = 16,
    IMMEDIATE = 0x11223344,
    FULL_ACCESS =
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
};

struct end {
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    union {
        uint8_t bytes[MEMORY_BYTES];
        uint64_t words[MEMORY_BYTES / sizeof(uint64_t)];
    };
};

struct end_options {
    struct ibv_pd *pd;
    struct ibv_srq *srq;
    uint32_t cq_entries;
    uint16_t cqe_bytes;
    bool signals_all;
    bool no_scatter;
    bool scatters_responses; /* although not every request is signalled */
    bool timestamps;
    bool lists_keys; /* the QP takes mlx5dv_wr_mr_list() */
};

/* From `near` to `far`. The offsets are into their memory. */
struct request {
    enum ibv_wr_opcode opcode;
    uint64_t id;
    uint32_t length, local, remote;
    unsigned flags;
    bool quiet;
    uint64_t compare_add, swap;
};

struct posting {
    struct ibv_send_wr wr;
    struct ibv_sge sge;
};

extern const struct nic_control *nic;
extern struct ibv_context *context;
extern struct ibv_pd *pd;
extern struct end near, far;

void bench_begin(void);
void bench_end(void);
void configure(const struct nic_settings *settings);
uint64_t now_ns(void);
uint64_t deadline_ns(void);
void keep_waiting(uint64_t deadline_ns, const char *what);

void open_device(void);
void open_end(struct end *end, struct end_options options);
void close_end(struct end *end);
struct ibv_qp_attr path_to(uint32_t qp_number);
int move_qp(struct ibv_qp *qp, struct ibv_qp_attr path, enum ibv_qp_state state);
void connect_qp(struct ibv_qp *qp, struct ibv_qp_attr path);
/* Both replace the ends of an earlier call, and fill `near` with a pattern and `far` with zeros. */
void open_pair(struct end_options options);
void connect_pair(struct end_options options);

void prepare(struct posting *posting, struct request request);
void submit(struct posting *posting);
void post(struct request request);
void post_receive(struct end *end, uint64_t id, uint32_t offset, uint32_t length);

struct ibv_wc expect_completion(const struct end *end, uint64_t id, enum ibv_wc_status status);
void expect_silence(const struct end *end);
void expect_violation(const char *words);
void expect_event(enum ibv_event_type type);
bool is_readable(int fd);
struct nic_counters counters(uint32_t qp_number);
