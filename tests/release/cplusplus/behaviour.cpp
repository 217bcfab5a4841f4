/* What <peal.hpp> adds to the C API: ownership, errors, timeouts, and exceptions that leave a handler. */
#include <peal.hpp>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <thread>
#include <unistd.h>

using namespace std::chrono_literals;

#define CHECK(condition) \
    ((condition) ? (void)0 : (std::printf("[FAIL] line %d: %s\n", __LINE__, #condition), std::exit(1)))

static constexpr peal::Timeout patience = 20s;

static_assert(peal::Timeout(1500us).ns() == 1500000 && peal::Timeout(-1ms).ns() == 0);
static_assert(peal::Timeout(std::chrono::duration<double, std::pico>(1)).ns() == 1);
static_assert(peal::Timeout(std::chrono::hours::max()).ns() == PEAL_FOREVER && peal::forever.ns() < 0);
static_assert(!std::is_copy_constructible_v<peal::Channel> && !std::is_copy_constructible_v<peal::Runtime>);

static peal::Runtime open_runtime()
{
    peal::Config config;

    config.provider = PEAL_PROVIDER_SHM;
    return peal::Runtime::open(config).value();
}

static std::string own_address()
{
    return "shm://peal-cplusplus-" + std::to_string(getpid());
}

static peal::Completion expect(const peal::Queue &queue, peal_kind kind)
{
    peal::Completion event;

    CHECK(*queue.reap(&event, 1, patience) == 1 && event.kind == kind);
    return event;
}

static void errors_are_values_until_asked_to_throw()
{
    const peal::Runtime runtime = open_runtime();
    const peal::Queue queue = runtime.queue_open().value();

    CHECK(runtime.connect(own_address().c_str()).error() == std::errc::connection_refused);
    CHECK(!queue.send_copy(peal::Channel(), "x"));
    try {
        runtime.connect(own_address().c_str()).value();
        CHECK(false);
    } catch (const std::system_error &error) {
        CHECK(error.code() == std::errc::connection_refused && std::strstr(error.what(), "nobody"));
    }
}

static void objects_end_with_their_last_owner()
{
    const peal::Runtime runtime = open_runtime();
    const peal::Queue server = runtime.queue_open().value(), client = runtime.queue_open().value();
    peal::Listener listener = runtime.listen(own_address().c_str(), server.options()).value();
    peal::Channel first = runtime.connect(listener.address(), client.options()).value();
    peal::Region region = runtime.alloc(64, PEAL_REMOTE_WRITE).value();
    const peal_region handle = region;

    expect(server, PEAL_ACCEPTED);
    {
        const peal::Channel moved = std::move(first);
        const peal::Remote remote = runtime.import(moved, runtime.descriptor(region).value()).value();

        CHECK(client.wait(client.write_copy(remote, 8, "written"), patience));
        CHECK(std::memcmp(static_cast<char *>(region.data()) + 8, "written", 7) == 0);
        CHECK(client.send_object(moved, uint32_t{7}, 0, PEAL_QUIET));
        client.flush();
    }
    const peal::Completion message = expect(server, PEAL_MESSAGE);
    CHECK(peal::bytes(message).size() == 4 && server.release(message));
    CHECK(expect(server, PEAL_CLOSED).status == -ESHUTDOWN);

    region = peal::Region();
    CHECK(peal_deregister(runtime, handle, 0) == -ESTALE);
    listener = peal::Listener();
    CHECK(runtime.connect(own_address().c_str()).error() == std::errc::connection_refused);
}

static void requests_are_accepted_and_rejected()
{
    const peal::Runtime runtime = open_runtime();
    const peal::Queue server = runtime.queue_open().value(), client = runtime.queue_open().value();
    const peal::Listener listener = runtime.listen(own_address().c_str()).value();
    const peal::ChannelOptions options = client.options();
    peal_channel channel;

    CHECK(*peal::Status(peal_connect_async(runtime, listener.address(), &options, &channel)) == 0);
    CHECK(listener.reject(listener.next_request(patience).value(), "no"));
    CHECK(expect(client, PEAL_CLOSED).status == -ECONNREFUSED);

    CHECK(peal_connect_async(runtime, listener.address(), &options, &channel) == 0);
    const peal::Channel accepted =
        listener.accept(listener.next_request(patience).value(), server.options()).value();
    CHECK(expect(server, PEAL_ACCEPTED).channel.id == accepted.get().id);
}

static void objects_may_outlive_their_runtime()
{
    static char memory[64];
    const auto captured = std::make_shared<int>();
    peal::Runtime runtime = open_runtime();
    const peal::Queue queue = runtime.queue_open().value();
    const peal::Region region = runtime.register_memory(memory, sizeof memory).value();
    const auto options = runtime.handled_by([captured, held = runtime.alloc(8).value()](auto, auto &) {});
    const peal::Listener listener = runtime.listen(own_address().c_str(), options).value();

    CHECK(runtime.shutdown(patience) && captured.use_count() == 2);
    runtime = peal::Runtime();
    CHECK(captured.use_count() == 1);
}

static void an_exception_ends_only_its_channel()
{
    const peal::Runtime runtime = open_runtime();
    const auto echo = runtime.handled_by([](peal::Local local, const peal::Completion &event) {
        if (peal::bytes(event) == "bad")
            throw std::domain_error("a bad order");
        if (event.kind == PEAL_MESSAGE)
            CHECK(local.send_copy(event.channel, peal::bytes(event), 0, PEAL_QUIET));
    });
    const peal::Listener listener = runtime.listen(own_address().c_str(), echo).value();
    const peal::Queue queue = runtime.queue_open().value();
    const peal::Channel bad = runtime.connect(listener.address(), queue.options()).value();
    const peal::Channel good = runtime.connect(listener.address(), queue.options()).value();

    CHECK(!runtime.exception() && queue.send_copy(bad, "bad", 0, PEAL_QUIET));
    CHECK(expect(queue, PEAL_CLOSED).channel.id == bad.get().id);
    CHECK(queue.send_copy(good, "good", 0, PEAL_QUIET));
    CHECK(peal::bytes(expect(queue, PEAL_MESSAGE)) == "good");
    try {
        const std::exception_ptr exception = runtime.exception();

        CHECK(exception);
        std::rethrow_exception(exception);
    } catch (const std::domain_error &error) {
        CHECK(std::strcmp(error.what(), "a bad order") == 0 && !runtime.exception());
    }
}

static void an_exception_ends_only_its_subscription()
{
    std::promise<void> closed;
    const peal::Runtime runtime = open_runtime();
    const peal::Queue queue = runtime.queue_open().value();
    peal::Feed feed = runtime.feed_open(own_address().c_str()).value();
    const auto throwing = runtime.handled_by([&closed](peal::Local, const peal::Completion &event) {
        if (event.kind != PEAL_CLOSED)
            throw std::domain_error("a bad tick");
        closed.set_value();
    });
    const peal::Subscription bad = runtime.subscribe(own_address().c_str(), throwing).value();
    const peal::Subscription good = runtime.subscribe(own_address().c_str(), queue.options()).value();

    CHECK(*feed.publish("first") == 1);
    CHECK(closed.get_future().wait_for(20s) == std::future_status::ready && runtime.exception());
    CHECK(*feed.publish("second") == 2);
    feed = peal::Feed();
    CHECK(peal::bytes(expect(queue, PEAL_MESSAGE)) == "first" && expect(queue, PEAL_MESSAGE).number == 2);
    CHECK(expect(queue, PEAL_CLOSED).status == -ESHUTDOWN);
}

template <class Condition> static void await(Condition condition)
{
    const auto deadline = std::chrono::steady_clock::now() + 20s;

    for (; !condition(); std::this_thread::sleep_for(100us))
        CHECK(std::chrono::steady_clock::now() < deadline);
}

static peal::TaskOptions every(std::chrono::microseconds period)
{
    peal::TaskOptions options;

    options.period_ns = peal::Timeout(period).ns();
    return options;
}

static void a_task_publishes_to_a_subscription_with_its_receivers_options()
{
    const peal::Runtime runtime = open_runtime();
    const peal::Queue queue = runtime.queue_open().value();
    const peal::Feed feed = runtime.feed_open(own_address().c_str()).value();
    peal::ChannelOptions receiver = queue.options();
    peal::Completion event;

    receiver.poller = 99;
    CHECK(runtime.subscribe(own_address().c_str(), receiver).error() == std::errc::invalid_argument);
    receiver.poller = 1;
    receiver.tag = 7;
    receiver.receive_depth = 1;
    const peal::Subscription subscription = runtime.subscribe(own_address().c_str(), receiver).value();
    const peal::Task task =
        runtime.task_start([&feed](peal::Local) { CHECK(feed.publish("first") && feed.publish("second")); })
            .value();
    const peal::Completion first = expect(queue, PEAL_MESSAGE);
    CHECK(first.tag == 7 && *queue.reap(&event, 1, 20ms) == 0 && queue.release(first));
    CHECK(peal::bytes(expect(queue, PEAL_MESSAGE)) == "second");
}

static void a_task_and_its_function_end_with_their_owner()
{
    const auto calls = std::make_shared<std::atomic<int>>();
    const auto count = [&calls] { return [calls](peal::Local) { return ++*calls < 3; }; };
    peal::Task outliving;
    const peal::Runtime runtime = open_runtime();
    peal::Task task = runtime.task_start(count()).value();

    await([&] { return *calls == 1; });
    task = runtime.task_start(count(), every(100us)).value();
    await([&] { return *calls > 5; });
    CHECK(calls.use_count() == 2);

    const peal_task handle = task;
    task = peal::Task();
    CHECK(calls.use_count() == 1 && peal_task_stop(runtime, handle, 0) == -ESTALE);

    peal::TaskOptions bad;
    bad.poller = 99;
    CHECK(runtime.task_start(count(), bad).error() == std::errc::invalid_argument);
    CHECK(calls.use_count() == 1);
    outliving = runtime.task_start(count(), every(100us)).value();
}

static void a_task_may_destroy_itself_or_throw()
{
    const auto captured = std::make_shared<int>();
    const peal::Runtime runtime = open_runtime();
    std::atomic<bool> is_owned = false;
    peal::Task task;
    const auto destroy = [&] {
        return [&, captured](peal::Local) {
            if (!is_owned)
                return;
            task = peal::Task();
            CHECK(captured.use_count() == 2);
        };
    };

    task = runtime.task_start(destroy(), every(100us)).value();
    is_owned = true;
    await([&] { return captured.use_count() == 1; });

    const peal::Task thrower =
        runtime.task_start([](peal::Local) { throw std::domain_error("a bad disk"); }, every(100us)).value();
    await([&] { return runtime.exception() != nullptr; });
    std::atomic<bool> went_on = false;
    const peal::Task next = runtime.task_start([&](peal::Local) { went_on = true; }).value();
    await([&] { return went_on.load(); });
    CHECK(peal_task_stop(runtime, thrower, PEAL_FOREVER) == -ESTALE);
}

/* The second runtime's poller destroys the task while the first's is inside its function. */
static void a_handler_that_cannot_wait_leaves_a_running_function_to_the_runtime()
{
    const auto stage = std::make_shared<std::atomic<int>>();
    {
        const peal::Runtime first = open_runtime(), second = open_runtime();
        peal::Task slow = first
                              .task_start([stage](peal::Local) {
                                  *stage = 1;
                                  await([&] { return *stage == 3; });
                              })
                              .value();

        await([&] { return *stage == 1; });
        const peal::Task destroyer = second
                                         .task_start([&](peal::Local) {
                                             slow = peal::Task();
                                             *stage = 2;
                                         })
                                         .value();
        await([&] { return *stage == 2; });
        CHECK(stage.use_count() == 2);
        *stage = 3;
    }
    CHECK(stage.use_count() == 1);
}

#define RUN(test) (test(), std::puts("ok: " #test))

int main()
try {
    /* A failed check leaves a runtime open, and the leak checker then exits without flushing. */
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    RUN(errors_are_values_until_asked_to_throw);
    RUN(objects_end_with_their_last_owner);
    RUN(requests_are_accepted_and_rejected);
    RUN(objects_may_outlive_their_runtime);
    RUN(an_exception_ends_only_its_channel);
    RUN(an_exception_ends_only_its_subscription);
    RUN(a_task_publishes_to_a_subscription_with_its_receivers_options);
    RUN(a_task_and_its_function_end_with_their_owner);
    RUN(a_task_may_destroy_itself_or_throw);
    RUN(a_handler_that_cannot_wait_leaves_a_running_function_to_the_runtime);
} catch (const std::exception &error) {
    std::printf("[FAIL] %s\n", error.what());
    return 1;
}
