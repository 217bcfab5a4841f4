/* All that a user can set. One table declares it, and drives parsing, checking, help and JSON. */
#ifndef PERF_TOOL_SETUP_SETTINGS_H
#define PERF_TOOL_SETUP_SETTINGS_H

#include "perf/common/harness/schedule.h"
#include "perf/common/json.h"
#include "perf/common/status.h"
#include "perf/common/units.h"

#include <peal.h>
#include <stdio.h>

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
};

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
    uint64_t batch;
    uint64_t threads;
    uint64_t channels; /* 0: one for each thread */
    uint64_t pollers;
    uint64_t window; /* 0: chosen to suit */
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
    struct peal_config file; /* what that path holds */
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

enum option_type {
    OPTION_FLAG,   /* bool */
    OPTION_CHOICE, /* an enum */
    OPTION_WHOLE,  /* uint64_t */
    OPTION_REAL,   /* double */
    OPTION_TEXT,   /* const char * */
};

enum option_traits {
    OPTION_SENT = 1 << 0,     /* the server learns it from its client */
    OPTION_RECORDED = 1 << 1, /* it is saved with each result */
    OPTION_SWEPT = 1 << 2,    /* it takes a list or a range */
    OPTION_SERVER = 1 << 3,   /* it means something to `peal-perf server` */
    OPTION_LATENCY = 1 << 4,  /* it means nothing to `peal-perf rate` */
};

struct option_spec {
    const char *name;
    char letter; /* perftest's, where the meaning is the same */
    enum option_type type;
    size_t offset;
    unsigned traits;
    const char *argument; /* for help; for a choice, its values in the enum's order, with | between */
    const char *help;     /* NULL if it is not typed as an option */
    const char *initial;
    enum unit unit;
    double min;
    double max;
};

/* Ends with a NULL name. */
extern const struct option_spec option_specs[];

const struct option_spec *option_named(const char *name);
enum status option_parse_number(const struct option_spec *option, const char *text, double *value);
void options_print_help(FILE *file);

struct settings settings_default(void);
/* Keeps `text` if the option is text. A flag takes NULL. */
enum status settings_set(struct settings *settings, const struct option_spec *option, const char *text);
void settings_set_number(struct settings *settings, const struct option_spec *option, double value);
bool settings_given(const struct settings *settings, const char *name);
/* The name of a choice's present value. */
struct words settings_choice(const struct settings *settings, const char *name);

/* `address` may be NULL. */
bool address_is_shm(const char *address);

/* Refuses settings that contradict each other. */
enum status settings_check(const struct settings *settings);

void settings_to_json(const struct settings *settings, enum option_traits trait, json_object *into);
/* Reads the options that are sent, and checks them as strictly as if they had been typed. */
enum status settings_from_json(json_object *from, struct settings *settings);

#endif
