/* Opens the fixture's runtimes and channels, and cuts their connections. */
#include "tests/conformance/combinations/flaky.h"

#include "tests/conformance/listening.h"
#include "tests/lab/nic/nic.h"
#include "tests/support/process/cut.h"
#include "tests/support/secret.h"

static const char *rails(void)
{
    return getenv("PEAL_TEST_RAILS");
}

static struct end open_end(const struct variant *variant, struct peal_config config)
{
    struct end end = {.poller = variant->direct};

    config = test_config(config);
    config.idle = variant->spin ? PEAL_IDLE_SPIN : PEAL_IDLE_ADAPTIVE;
    config.direct_pollers = variant->direct;
    config.secret_file = secret_file_with(SECRET);
    config.transport.resume_timeout_ns = 10 * PATIENCE_NS;
    if (rails()) {
        config.device = rails();
        config.transport.rails = 2;
        config.transport.ack_timeout_ns = 5 * PEAL_MILLISECOND;
    }
    OK(peal_open(&config, &end.runtime));
    OK(peal_queue_open(end.runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_NOTIFY_ROOM), &end.queue));
    return end;
}

void flaky_run(void (*body)(struct flaky *flaky, struct end *a, struct end *b), struct peal_config config)
{
    struct peal_config dialers = config;

    /* A runtime's copy space grows with its receive_size, and would then spare it the bounce buffers. */
    dialers.receive_size = 0;
    for (each_variant(variant)) {
        struct flaky flaky = {open_end(variant, dialers), .b = open_end(variant, config)};

        flaky.a.peer = &flaky.b;
        flaky.b.peer = &flaky.a;
        flaky.listener = LISTEN(&flaky.b, .tag = 0);
        body(&flaky, &flaky.a, &flaky.b);
        peal_close(flaky.a.runtime);
        peal_close(flaky.b.runtime);
    }
}

void flaky_connect(struct flaky *flaky, struct end *a, struct end *b, struct peal_channel_options accepting)
{
    DIAL(a, flaky->listener, .receive_depth = accepting.receive_depth);

    const struct peal_request request = next_request(flaky->listener);
    accepting.size = sizeof accepting;
    accepting.queue = accepting.handler ? NULL : b->queue;
    OK(peal_accept(flaky->listener, &request, &accepting, &b->channel));
    EXPECT_AMID_OUTAGES(a, PEAL_CONNECTED, 0);
    if (accepting.queue)
        EXPECT_AMID_OUTAGES(b, PEAL_ACCEPTED, 0);
    flaky_heal(flaky);
}

static void set_down(uint32_t domain)
{
    struct nic_settings settings;

    nic_control()->get_settings(&settings);
    settings.down_ports[0] = domain == 1;
    settings.down_ports[1] = domain == 2;
    OK(nic_control()->set_settings(&settings));
}

void flaky_cut(struct flaky *flaky)
{
    struct end *a = &flaky->a;

    flaky->cuts = end_info(a).resumes + 1;
    if (rails())
        set_down(end_info(a).domain);
    CHECK(cut_connections_to(peal_listener_address(flaky->listener)) > 0);
    AWAIT(end_info(a).state != PEAL_CHANNEL_CONNECTED || end_info(a).resumes >= flaky->cuts, end_step(a));
}

static bool is_whole(const struct flaky *flaky, const struct end *end, bool with_rails)
{
    const struct peal_channel_info info = end_info(end);

    CHECK_EQ(info.status, 0);
    return info.state == PEAL_CHANNEL_CONNECTED && (end != &flaky->a || info.resumes >= flaky->cuts) &&
           (!with_rails || info.rails == (PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(2)));
}

void flaky_heal(struct flaky *flaky)
{
    struct end *a = &flaky->a, *b = &flaky->b;

    AWAIT(is_whole(flaky, a, false) && is_whole(flaky, b, false), end_step(a));
    if (!rails())
        return;
    set_down(0);
    AWAIT(is_whole(flaky, a, true) && is_whole(flaky, b, true), end_step(a));
}

struct peal_completion flaky_expect(const char *file, int line, struct end *end, enum peal_kind kind,
                                    int status)
{
    struct peal_completion completion;

    do
        completion = end_next(file, line, end);
    while (tells_of_outage(&completion));
    check_equal(file, line, "the completion's kind", completion.kind, kind);
    check_equal(file, line, "the completion's status", completion.status, status);
    return completion;
}
