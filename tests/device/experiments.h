/*
 * Experiments on what no source says of real NICs. They use plain verbs on a QP that is connected to itself,
 * so that the answers are the device's and not peal's. Each has a process and its one thread to itself. It
 * prints what it saw, or dies with the reason why it could not look.
 */
#pragma once

#include "perf/bench/nic/raw.h"
#include "tests/support/check.h"

struct subject {
    struct peal_device_choice device;
    struct peal_capabilities capabilities;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    unsigned access; /* of the QP, and of every MR */
    uint32_t trials; /* far fewer on an emulation */
};

/* With PEAL_PROVIDER_MLX5 the QP takes raw WQEs. */
struct subject subject_open(const char *device, enum peal_provider provider);
struct ibv_mr *subject_register(const struct subject *subject, void *memory, size_t bytes);
/* Waits for one CQE, which must be a success. */
void subject_await(const struct subject *subject);
/* Posts the requests under one doorbell, and waits for the last. */
void subject_run(const struct subject *subject, struct ibv_send_wr *requests, size_t count);
/* Prints "never seen in N" or "SEEN M times in N". */
void print_sightings(uint32_t seen, uint32_t trials);

void try_masked_atomics(const char *device, uint32_t bytes);
void try_fences(const char *device);
void try_gpu_writes(const char *device);
