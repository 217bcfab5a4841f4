/* All that a user of peal-perf can set. The table in options.c declares it, for parsing, help and JSON. */
#pragma once

#include "perf/common/harness/schedule.h"
#include "perf/common/json.h"
#include "perf/common/options.h"

enum test {
    TEST_LATENCY,
    TEST_RATE,
};

enum op {
    OP_SEND,
    OP_WRITE,
    OP_READ,
    OP_FETCH_ADD,
    OP_COMPARE_SWAP,
    OP_PUBLISH,
};

static inline bool op_is_one_sided(enum op op)
{
    return op != OP_SEND && op != OP_PUBLISH;
}

static inline bool op_is_atomic(enum op op)
{
    return op == OP_FETCH_ADD || op == OP_COMPARE_SWAP;
}

enum mode {
    MODE_RING,
    MODE_DIRECT,
};

enum clock_choice {
    CLOCK_CHOICE_AUTO,
    CLOCK_CHOICE_MONOTONIC,
};

struct settings {
    uint64_t given; /* a bit for each option that was set, by its place in the table */
    const char *address;

    enum test test;
    enum op op;
    enum mode mode;
    uint64_t size;
    const char *mix; /* in place of `size` */
    uint64_t batch;
    uint64_t threads;
    uint64_t channels; /* 0: one for each thread */
    uint64_t pollers;
    uint64_t window;      /* 0: chosen from the size and the batch */
    uint64_t subscribers; /* 0: one, with --op publish */
    bool verify;
    bool served;
    bool breakdown;

    uint64_t count;
    double duration_s;
    uint64_t warmup;
    double rate; /* 0: a closed loop */
    enum arrivals arrivals;
    uint64_t burst;
    bool cold;
    double warm_s;
    uint64_t evict_bytes;
    bool load_curve;
    double load_share; /* of the highest rate, at one point of a load curve */
    bool all_sizes;
    uint64_t repeat;

    const char *config;
    struct peal_config file; /* what the file at `config` holds */
    enum peal_provider provider;
    const char *device;
    uint64_t port;
    uint64_t gid_index;
    uint64_t mtu_bytes;
    uint64_t data_port;
    const char *cpus;
    enum peal_idle idle;
    enum clock_choice clock;
    double timeout_s;

    bool json;
    bool csv;
    const char *save;
    const char *hgrm;
    const char *label;
    const char *budget;
    const char *expose;
};

enum option_traits {
    OPTION_SENT = OPTION_OWN_TRAITS,          /* the server learns it from its client */
    OPTION_RECORDED = OPTION_OWN_TRAITS << 1, /* it is saved with each result */
    OPTION_SERVER = OPTION_OWN_TRAITS << 2,   /* it means something to `peal-perf server` */
    OPTION_LATENCY = OPTION_OWN_TRAITS << 3,  /* it means nothing to `peal-perf rate` */
};

/* The letters are perftest's, where the meaning is the same. */
extern const struct option_spec option_specs[];

struct settings settings_default(void);
#define settings_given(settings, name) option_given(option_specs, settings, name)
#define settings_set(settings, name, text) \
    option_set(option_specs, option_named(option_specs, name), settings, text)
#define settings_set_number(settings, name, value) \
    option_set_number(option_specs, option_named(option_specs, name), settings, value)
/* The name of a choice's present value. */
struct text settings_choice(const struct settings *settings, const char *name);

/* `address` may be NULL. */
bool address_is_shm(const char *address);
/* shm or tcp, if the address is one of theirs; otherwise PEAL_PROVIDER_AUTO. */
enum peal_provider address_provider(const char *address);

/* Whether it runs without an RDMA device. */
static inline bool provider_is_nicless(enum peal_provider provider)
{
    return provider == PEAL_PROVIDER_SHM || provider == PEAL_PROVIDER_TCP;
}

/* Refuses settings that contradict each other. */
enum status settings_check(const struct settings *settings);

/* Adds the options that have the trait and a value. */
void settings_to_json(const struct settings *settings, enum option_traits trait, json_object *into);
/* Reads the options that are sent, and checks them as strictly as if they had been typed. */
enum status settings_from_json(json_object *from, struct settings *settings);
