/* Opens an end, and waits on it while keeping its peer's direct poller going. */
#include "tests/support/end.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum peal_provider test_provider(void)
{
    const char *name = getenv("PEAL_TEST_PROVIDER");

    if (!name)
        return PEAL_PROVIDER_SHM;
    for (enum peal_provider provider = PEAL_PROVIDER_SHM; provider <= PEAL_PROVIDER_EFA; provider++)
        if (strcmp(name, peal_provider_name(provider)) == 0)
            return provider;
    FAIL("PEAL_TEST_PROVIDER is \"%s\"; it must be shm, verbs, mlx5, tcp or efa", name);
}

bool test_on_nic(void)
{
    return test_provider() != PEAL_PROVIDER_SHM && test_provider() != PEAL_PROVIDER_TCP;
}

bool test_is_dc(void)
{
    const char *type = getenv("PEAL_TEST_QP_TYPE");

    return type && strcmp(type, "dc") == 0;
}

bool test_on_rc(void)
{
    return test_on_nic() && test_provider() != PEAL_PROVIDER_EFA;
}

struct peal_config test_config(struct peal_config config)
{
    config.size = sizeof config;
    config.provider = test_provider();
    if (config.provider != PEAL_PROVIDER_SHM)
        config.device = getenv("PEAL_TEST_DEVICE");
    if (config.provider == PEAL_PROVIDER_TCP && !config.device)
        config.device = "lo";
    if (test_is_dc() && !config.transport.qp_type)
        config.transport.qp_type = PEAL_QP_DC;
    if (getenv("PEAL_TEST_ACCESS"))
        config.transport.access = PEAL_ZERO;
    /* Faulting the default pool in would take most of a test's time. */
    if (test_is_dc() && !config.pool_buffers && !config.pool_channels) {
        config.pool_buffers = config.receive_size > 1 << 16 ? 64 : 640;
        config.pool_channels = config.pool_buffers / 4;
    }
    return config;
}

const char *test_address(void)
{
    static char address[64];

    if (getenv("PEAL_TEST_ADDRESS"))
        return getenv("PEAL_TEST_ADDRESS");
    if (test_provider() != PEAL_PROVIDER_SHM)
        return test_on_nic() ? "rdma://127.0.0.1:0" : "tcp://127.0.0.1:0";
    snprintf(address, sizeof address, "shm://peal-test-%d", (int)getpid());
    return address;
}

struct peal_runtime *test_runtime(struct peal_config config)
{
    struct peal_runtime *runtime;

    config = test_config(config);
    OK(peal_open(&config, &runtime));
    return runtime;
}

struct end end_open(struct peal_config config)
{
    struct end end = {.runtime = test_runtime(config)};

    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    return end;
}

void end_handshake(struct end *a, struct end *b)
{
    uint8_t of_a[PEAL_ENDPOINT_MAX];
    uint8_t of_b[PEAL_ENDPOINT_MAX];
    const size_t a_length = OK(peal_endpoint(a->runtime, a->channel, of_a, sizeof of_a));
    const size_t b_length = OK(peal_endpoint(b->runtime, b->channel, of_b, sizeof of_b));

    OK(peal_handshake(a->runtime, a->channel, of_b, b_length));
    OK(peal_handshake(b->runtime, b->channel, of_a, a_length));
}

struct peal_channel_info end_info(const struct end *end)
{
    struct peal_channel_info info = {.size = sizeof info};

    OK(peal_channel_info(end->runtime, end->channel, &info));
    return info;
}

struct peal_poller_info end_poller_info(const struct end *end)
{
    struct peal_poller_info info = {.size = sizeof info};

    OK(peal_poller_info(end->runtime, end_info(end).poller, &info));
    return info;
}

struct memory end_alloc(struct end *end, size_t length, uint32_t flags)
{
    struct memory memory = {.length = length};
    void *address;

    OK(peal_alloc(end->runtime, length, flags, &address, &memory.region));
    memory.bytes = address;
    return memory;
}

struct peal_remote end_import(struct end *end, struct memory memory)
{
    uint8_t descriptor[LONG_DESCRIPTOR_BYTES];
    const size_t length = OK(peal_export(end->peer->runtime, memory.region, descriptor, sizeof descriptor));
    struct peal_remote remote;

    OK(peal_import(end->runtime, end->channel, descriptor, length, &remote));
    return remote;
}

static void step_queue(const struct end *end)
{
    if (end && end->queue)
        OK(peal_reap(end->queue, NULL, 0, 0));
}

/* A copy of an end on a further queue still depends on the original's direct poller. */
static void step_others(const struct end *end)
{
    const struct end *original = end->peer ? end->peer->peer : NULL;

    step_queue(end->peer);
    if (original && original->poller && original->queue != end->queue)
        step_queue(original);
}

void end_step(struct end *end)
{
    step_queue(end);
    step_others(end);
}

void end_idle(struct end *end, int64_t duration_ns)
{
    const int64_t until_ns = test_now_ns() + duration_ns;

    AWAIT(test_now_ns() >= until_ns, end_step(end));
}

/* Unless the peer needs this thread to step it, wait in one piece, so that a lost wake-up shows. */
static int64_t timeout_of(const struct end *end)
{
    return end->peer && end->peer->poller && end->peer->queue ? 0 : PATIENCE_NS;
}

struct peal_completion end_next(const char *file, int line, struct end *end)
{
    const int64_t deadline_ns = test_now_ns() + PATIENCE_NS;
    struct peal_completion completion;

    for (;;) {
        step_others(end);
        const int count = OK(peal_reap(end->queue, &completion, 1, timeout_of(end)));
        if (count == 1 && test_now_ns() < deadline_ns)
            return completion;
        check_deadline(file, line, "a completion came", deadline_ns);
    }
}

struct peal_completion end_expect(const char *file, int line, struct end *end, enum peal_kind kind,
                                  int status)
{
    const struct peal_completion completion = end_next(file, line, end);

    if (completion.kind != kind || completion.status != status)
        check_failed(file, line, "got kind %d with status %d (%s), not kind %d with status %d",
                     completion.kind, completion.status, peal_status_text(completion.status), kind, status);
    return completion;
}

struct peal_completion end_wait(const char *file, int line, struct end *end, int64_t ticket)
{
    const int64_t deadline_ns = test_now_ns() + PATIENCE_NS;
    struct peal_completion completion = {0};

    for (;;) {
        step_others(end);
        const int status = peal_wait(end->queue, ticket, &completion, timeout_of(end));
        if (status != -ETIME && test_now_ns() < deadline_ns) {
            check_equal(file, line, "the completion's ticket", completion.ticket, ticket);
            check_equal(file, line, "the completion's status", completion.status, status);
            return completion;
        }
        check_deadline(file, line, "the operation completed", deadline_ns);
    }
}

struct peal_completion end_done(const char *file, int line, struct end *end, int64_t ticket)
{
    const struct peal_completion completion = end_wait(file, line, end, ticket);

    check_equal(file, line, "the operation's status", completion.status, 0);
    return completion;
}

void end_expect_nothing(const char *file, int line, struct end *end)
{
    struct peal_completion completion;

    end_idle(end, GLANCE_NS);
    if (OK(peal_reap(end->queue, &completion, 1, 0)) != 0)
        check_failed(file, line, "a completion came: kind %d, status %d, tag %llu", completion.kind,
                     completion.status, (unsigned long long)completion.tag);
}

int end_await_closed(const char *file, int line, struct end *end)
{
    const int64_t deadline_ns = test_now_ns() + PATIENCE_NS;

    while (end_info(end).state != PEAL_CHANNEL_CLOSED) {
        end_step(end);
        check_deadline(file, line, "the channel closed", deadline_ns);
    }
    return end_info(end).status;
}

void end_check_delivers(const char *file, int line, struct end *end)
{
    const uint64_t seed = test_now_ns();
    uint8_t bytes[24];

    pattern_fill(bytes, sizeof bytes, seed);
    const int64_t ticket = peal_send_copy(end->queue, end->channel, bytes, sizeof bytes, 0, 0);
    end_done(file, line, end, check_succeeded(file, line, "sending", ticket));

    const struct peal_completion message = end_expect(file, line, end->peer, PEAL_MESSAGE, 0);
    check_equal(file, line, "the message's length", (int64_t)message.length, sizeof bytes);
    check_pattern(file, line, message.data, sizeof bytes, seed);
    OK(peal_release(end->peer->queue, &message));
}

void end_drop_until_closed(struct end *end, size_t count)
{
    while (count > 0) {
        const struct peal_completion next = NEXT(end);
        if (next.kind == PEAL_MESSAGE)
            OK(peal_release(end->queue, &next));
        count -= next.kind == PEAL_CLOSED;
    }
}
