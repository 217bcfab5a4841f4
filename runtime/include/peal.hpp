/*
 * peal for C++17: owning types, lambdas as handlers and chrono timeouts. Header only.
 *
 * Each function does what the C function of the same name does, on the same threads, and returns its error as
 * a value. Only Result::value() throws. Every type converts to its C handle, for the calls that are not here.
 */
#ifndef PEAL_HPP
#define PEAL_HPP

#include <peal.h>

#include <cerrno>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

namespace peal
{

/** What a C call returned: a ticket, a count or 0; or else a negative errno, which peal_error() explains. */
template <class Number> class Outcome
{
public:
    constexpr Outcome(Number code) : code_(code)
    {
    }
    constexpr explicit operator bool() const
    {
        return code_ >= 0;
    }
    constexpr Number operator*() const
    {
        return code_;
    }
    /** Compare it with std::errc constants. It is std::errc{} after a success. */
    constexpr std::errc error() const
    {
        return static_cast<std::errc>(code_ < 0 ? -code_ : 0);
    }

private:
    Number code_;
};

using Status = Outcome<int>;
using Ticket = Outcome<int64_t>;

/** An object, or the error that kept it from being made. After an error the object is empty. */
template <class Object> class [[nodiscard]] Result
{
public:
    Result(Status status, Object object) : status_(status), object_(std::move(object))
    {
    }
    explicit operator bool() const
    {
        return static_cast<bool>(status_);
    }
    std::errc error() const
    {
        return status_.error();
    }
    Object &operator*() &
    {
        return object_;
    }
    Object *operator->()
    {
        return &object_;
    }
#ifdef __cpp_exceptions
    /** The object; or throws std::system_error, with the text of peal_error(). */
    Object value() &&
    {
        if (!status_)
            throw std::system_error(std::make_error_code(error()), peal_error());
        return std::move(object_);
    }
#endif

private:
    Status status_;
    Object object_;
};

/** Any chrono duration, rounded up to nanoseconds. A negative one has run out, and so is 0. */
class Timeout
{
public:
    template <class Count, class Period>
    constexpr Timeout(std::chrono::duration<Count, Period> duration)
        : ns_(duration <= duration.zero() ? 0
              : std::chrono::duration<double>(duration).count() >= longest_s
                  ? PEAL_FOREVER
                  : std::chrono::ceil<std::chrono::nanoseconds>(duration).count())
    {
    }
    /** For the `_ns` fields of options. */
    constexpr int64_t ns() const
    {
        return ns_;
    }

private:
    static constexpr double longest_s = 9e9; /* that 63 bits of nanoseconds hold */
    int64_t ns_;
};

inline constexpr Timeout no_wait{std::chrono::nanoseconds::zero()};
inline constexpr Timeout forever{std::chrono::nanoseconds::max()};

/** Any of the C structs that begin with their size, zeroed and with that set. */
template <class Struct> struct Sized : Struct {
    Sized() : Struct{}
    {
        this->size = sizeof(Struct);
    }
};

using Config = Sized<peal_config>;
using QueueOptions = Sized<peal_queue_options>;
using ChannelOptions = Sized<peal_channel_options>;
using FeedOptions = Sized<peal_feed_options>;
using SubscriptionOptions = Sized<peal_subscription_options>;
using TaskOptions = Sized<peal_task_options>;
using Request = Sized<peal_request>;
using Completion = peal_completion;

/** A message's bytes, until it is released. Empty for any other completion. */
inline std::string_view bytes(const Completion &message)
{
    return {static_cast<const char *>(message.data), message.data ? message.length : 0};
}

namespace detail
{

/* Null once the runtime has closed, so that its objects may be destroyed before it or after it. */
using RuntimeSlot = std::shared_ptr<peal_runtime *>;

/* What a runtime's owner keeps beside it. */
struct State {
    RuntimeSlot slot = std::make_shared<peal_runtime *>();
    std::mutex lock; /* over the rest */
    std::vector<std::shared_ptr<void>> functions;
    std::exception_ptr exception;
};

inline void keep_function(State &state, std::shared_ptr<void> function)
{
    const std::lock_guard<std::mutex> guard(state.lock);

    state.functions.push_back(std::move(function));
}

inline void note_exception(State &state)
{
    const std::lock_guard<std::mutex> guard(state.lock);

    if (!state.exception)
        state.exception = std::current_exception();
}

template <class Handle, int (*end)(peal_runtime *, Handle, int64_t)> class Owner
{
public:
    Owner() = default;
    /** Takes `handle` over. The destructor gives its end `patience`. */
    Owner(RuntimeSlot runtime, Handle handle, Timeout patience)
        : handle_(handle), runtime_(std::move(runtime)), patience_(patience)
    {
    }
    Owner(Owner &&other) noexcept
    {
        swap(other);
    }
    Owner &operator=(Owner &&other) noexcept
    {
        Owner(std::move(other)).swap(*this);
        return *this;
    }
    ~Owner()
    {
        close(patience_);
    }

    operator Handle() const
    {
        return handle_;
    }
    Handle get() const
    {
        return handle_;
    }
    /** Leaves the object to the caller, or to the runtime's close. */
    Handle release()
    {
        runtime_.reset();
        return std::exchange(handle_, Handle{});
    }
    /** Ends the object now. After an error it is still owned. */
    Status close(Timeout timeout)
    {
        const Status status = runtime_ && *runtime_ ? end(*runtime_, handle_, timeout.ns()) : 0;

        if (status)
            release();
        return status;
    }

protected:
    const RuntimeSlot &runtime() const
    {
        return runtime_;
    }

private:
    void swap(Owner &other) noexcept
    {
        std::swap(handle_, other.handle_);
        std::swap(runtime_, other.runtime_);
        std::swap(patience_, other.patience_);
    }

    Handle handle_{};
    RuntimeSlot runtime_;
    Timeout patience_ = no_wait;
};

inline int end_remote(peal_runtime *runtime, peal_remote remote, int64_t)
{
    return peal_unimport(runtime, remote);
}

inline int end_feed(peal_runtime *, peal_feed *feed, int64_t)
{
    peal_feed_close(feed);
    return 0;
}

inline int end_subscription(peal_runtime *runtime, peal_channel subscription, int64_t)
{
    return peal_unsubscribe(runtime, subscription);
}

inline int end_queue(peal_runtime *, peal_queue *queue, int64_t)
{
    peal_queue_close(queue);
    return 0;
}

inline int end_listener(peal_runtime *, peal_listener *listener, int64_t)
{
    peal_listener_close(listener);
    return 0;
}

/* For a channel to drain, and for peal's own memory to fall idle. */
inline constexpr Timeout patience{std::chrono::seconds(1)};

/* The hot path, for any type that converts to a peal_queue pointer. Each call compiles to the C call. */
template <class Self> class QueueCalls
{
public:
    [[nodiscard]] Ticket send_copy(peal_channel channel, std::string_view bytes, uint64_t tag = 0,
                                   uint32_t flags = 0) const
    {
        return peal_send_copy(queue(), channel, bytes.data(), bytes.size(), tag, flags);
    }
    /** send_copy() of an object's bytes. */
    template <class Object>
    [[nodiscard]] Ticket send_object(peal_channel channel, const Object &object, uint64_t tag = 0,
                                     uint32_t flags = 0) const
    {
        static_assert(std::is_trivially_copyable_v<Object> && !std::is_pointer_v<Object>);
        return peal_send_copy(queue(), channel, &object, sizeof object, tag, flags);
    }
    /** Gives the claim, for commit() or abandon(). */
    [[nodiscard]] Ticket claim(peal_channel channel, size_t length, void *&data) const
    {
        return peal_claim(queue(), channel, length, &data);
    }
    [[nodiscard]] Ticket commit(Ticket claim, size_t length, uint64_t tag = 0, uint32_t flags = 0) const
    {
        return peal_commit(queue(), *claim, length, tag, flags);
    }
    [[nodiscard]] Ticket commit(Ticket claim, const peal_datagram_address &to, size_t length,
                                uint64_t tag = 0, uint32_t flags = 0) const
    {
        return peal_commit_to(queue(), *claim, &to, length, tag, flags);
    }
    Status abandon(Ticket ticket) const
    {
        return peal_abandon(queue(), *ticket);
    }
    [[nodiscard]] Ticket send(peal_channel channel, peal_slice source, uint64_t tag = 0,
                              uint32_t flags = 0) const
    {
        return peal_send(queue(), channel, source, tag, flags);
    }
    [[nodiscard]] Ticket receive(peal_channel channel, peal_slice destination, uint64_t tag = 0) const
    {
        return peal_receive(queue(), channel, destination, tag, 0);
    }
    [[nodiscard]] Ticket write_copy(peal_remote remote, uint64_t offset, std::string_view bytes,
                                    uint64_t tag = 0, uint32_t flags = 0) const
    {
        return peal_write_copy(queue(), remote, offset, bytes.data(), bytes.size(), tag, flags);
    }
    [[nodiscard]] Ticket write(peal_remote remote, uint64_t offset, peal_slice source, uint64_t tag = 0,
                               uint32_t flags = 0) const
    {
        return peal_write(queue(), remote, offset, source, tag, flags);
    }
    [[nodiscard]] Ticket read(peal_remote remote, uint64_t offset, peal_slice destination, uint64_t tag = 0,
                              uint32_t flags = 0) const
    {
        return peal_read(queue(), remote, offset, destination, tag, flags);
    }
    [[nodiscard]] Ticket fetch_add(peal_remote remote, uint64_t offset, uint64_t addend, uint64_t tag = 0,
                                   uint32_t flags = 0) const
    {
        return peal_fetch_add(queue(), remote, offset, addend, tag, flags);
    }
    [[nodiscard]] Ticket compare_swap(peal_remote remote, uint64_t offset, uint64_t expected,
                                      uint64_t desired, uint64_t tag = 0, uint32_t flags = 0) const
    {
        return peal_compare_swap(queue(), remote, offset, expected, desired, tag, flags);
    }
    [[nodiscard]] Ticket submit(const peal_op &op) const
    {
        return peal_submit(queue(), &op, 1, nullptr);
    }
    void flush() const
    {
        peal_flush(queue());
    }

    /** Gives how many it took, which is 0 if the time ran out. */
    [[nodiscard]] Status reap(Completion *completions, size_t capacity, Timeout timeout) const
    {
        return peal_reap(queue(), completions, capacity, timeout.ns());
    }
    [[nodiscard]] Status wait(Ticket ticket, Timeout timeout, Completion *completion = nullptr) const
    {
        return peal_wait(queue(), *ticket, completion, timeout.ns());
    }
    Status release(const Completion &message) const
    {
        return peal_release(queue(), &message);
    }

private:
    peal_queue *queue() const
    {
        return static_cast<const Self &>(*this);
    }
};

} // namespace detail

/** Destroying it disconnects, with a second to drain. It does not wait. */
using Channel = detail::Owner<peal_channel, peal_disconnect>;
using Subscription = detail::Owner<peal_channel, detail::end_subscription>;
using Remote = detail::Owner<peal_remote, detail::end_remote>;

/** The queue that a handler is given. It owns nothing. */
class Local : public detail::QueueCalls<Local>
{
public:
    explicit Local(peal_queue *queue) : queue_(queue)
    {
    }
    operator peal_queue *() const
    {
        return queue_;
    }
    Status keep(const Completion &message) const
    {
        return peal_keep(queue_, &message);
    }
    Status postpone(const Completion &message) const
    {
        return peal_postpone(queue_, &message);
    }

private:
    peal_queue *queue_;
};

class Queue : public detail::Owner<peal_queue *, detail::end_queue>, public detail::QueueCalls<Queue>
{
public:
    using Owner::Owner;
    using Owner::release;
    using QueueCalls::release;

    /** Options for channels whose events are to come here. */
    ChannelOptions options() const
    {
        ChannelOptions options;

        options.queue = get();
        return options;
    }
};

/**
 * Destroying it deregisters. For memory of your own that waits until no operation uses it, so end the
 * channels that have receives posted in it first. Call close() to learn of an error.
 */
class Region : public detail::Owner<peal_region, peal_deregister>
{
public:
    Region() = default;
    Region(Owner owner, void *data, size_t size) : Owner(std::move(owner)), data_(data), size_(size)
    {
    }
    void *data() const
    {
        return data_;
    }
    size_t size() const
    {
        return size_;
    }
    peal_slice slice(uint64_t offset, uint64_t length) const
    {
        return {get(), offset, length};
    }

private:
    void *data_ = nullptr;
    size_t size_ = 0;
};

class Feed : public detail::Owner<peal_feed *, detail::end_feed>
{
public:
    using Owner::Owner;
    /** Gives the message's number. */
    [[nodiscard]] Outcome<int64_t> publish(std::string_view bytes) const
    {
        return peal_publish(get(), bytes.data(), bytes.size());
    }
};

class Listener : public detail::Owner<peal_listener *, detail::end_listener>
{
public:
    using Owner::Owner;
    const char *address() const
    {
        return peal_listener_address(get());
    }

    Result<Request> next_request(Timeout timeout) const
    {
        Request request;
        const Status status = peal_next_request(get(), &request, timeout.ns());

        return {status, request};
    }
    Result<Channel> accept(const peal_request &request, const peal_channel_options &options) const
    {
        peal_channel channel{};
        const Status status = peal_accept(get(), &request, &options, &channel);

        return {status, status ? Channel(runtime(), channel, detail::patience) : Channel()};
    }
    Status reject(const peal_request &request, std::string_view reason = {}) const
    {
        return peal_reject(get(), &request, reason.data(), reason.size());
    }
};

/**
 * A task and its function. Destroying it stops the task, and waits for a call on another thread to return. A
 * handler of another poller cannot wait, so there a function that is still running lasts as long as the
 * runtime.
 */
class Task
{
public:
    Task() = default;
    Task(Task &&) noexcept = default;
    Task &operator=(Task &&other) noexcept
    {
        Task taken(std::move(other));

        body_.swap(taken.body_);
        return *this;
    }
    ~Task()
    {
        if (!close(forever) && !close(no_wait))
            detail::keep_function(*body_->state, body_);
    }
    operator peal_task() const
    {
        return body_ ? body_->handle : peal_task{};
    }
    /** Stops the task, unless it has ended, and destroys the function. After an error it is still owned. */
    Status close(Timeout timeout)
    {
        const int result =
            body_ && *body_->runtime ? peal_task_stop(*body_->runtime, *this, timeout.ns()) : 0;

        if (result < 0 && result != -ESTALE)
            return result;
        body_.reset();
        return 0;
    }

private:
    friend class Runtime;

    struct Body : std::enable_shared_from_this<Body> {
        detail::RuntimeSlot runtime;
        detail::State *state = nullptr;
        peal_task handle{};
    };

    template <class Function> struct BodyWith : Body {
        explicit BodyWith(Function given) : function_(std::move(given))
        {
        }
        int run(Local local)
        {
            if constexpr (std::is_void_v<std::invoke_result_t<Function &, Local>>)
                return function_(local), 0;
            else
                return static_cast<bool>(function_(local));
        }
        static int call(peal_queue *local, void *context)
        {
            BodyWith &self = *static_cast<BodyWith *>(context);
            const std::shared_ptr<Body> kept = self.shared_from_this(); /* it may destroy its own Task */
#ifdef __cpp_exceptions
            try {
                return self.run(Local(local));
            } catch (...) {
                detail::note_exception(*self.state);
                peal_task_stop(*self.runtime, self.handle, 0);
                return 0;
            }
#else
            return self.run(Local(local));
#endif
        }

    private:
        Function function_;
    };

    std::shared_ptr<Body> body_;
};

class Runtime
{
public:
    Runtime() = default;
    static Result<Runtime> open(const peal_config &config = Config())
    {
        Runtime runtime;

        runtime.state_ = std::unique_ptr<State, Closer>(new State);
        const Status status = peal_open(&config, runtime.state_->slot.get());
        return {status, status ? std::move(runtime) : Runtime()};
    }
    operator peal_runtime *() const
    {
        return state_ ? *state_->slot : nullptr;
    }

    /** Closes the runtime as the destructor does, but with `drain` for its operations, and a result. */
    Status shutdown(Timeout drain)
    {
        const Status status = peal_shutdown(*this, drain.ns());

        if (state_ && (status || *status == -EIO || *status == -ECANCELED))
            *state_->slot = nullptr;
        return status;
    }

    [[nodiscard]] Status channel_flow(peal_channel channel, peal_flow &flow) const
    {
        return peal_channel_flow(*this, channel, &flow);
    }

    Result<Queue> queue_open(const peal_queue_options &options = QueueOptions()) const
    {
        peal_queue *queue = nullptr;
        const Status status = peal_queue_open(*this, &options, &queue);

        return {status, own<Queue>(status, queue)};
    }
    Result<Listener> listen(const char *address, const peal_channel_options &options = ChannelOptions()) const
    {
        peal_listener *listener = nullptr;
        const Status status = peal_listen(*this, address, &options, &listener);

        return {status, own<Listener>(status, listener)};
    }
    Result<Channel> connect(const char *address, const peal_channel_options &options = ChannelOptions()) const
    {
        peal_channel channel{};
        const Status status = peal_connect(*this, address, &options, &channel);

        return {status, own<Channel>(status, channel)};
    }
    Result<Feed> feed_open(const char *address, const peal_feed_options &options = FeedOptions()) const
    {
        peal_feed *feed = nullptr;
        const Status status = peal_feed_open(*this, address, &options, &feed);

        return {status, own<Feed>(status, feed)};
    }
    /**
     * Its events go where those of `receiver` would, which is from Queue::options() or handled_by(). They
     * have that `tag`, `poller` and `receive_depth` too, unless `options` has its own.
     */
    Result<Subscription> subscribe(const char *address, const peal_channel_options &receiver,
                                   peal_subscription_options options = SubscriptionOptions()) const
    {
        peal_channel subscription{};

        options.queue = receiver.queue;
        options.handler = receiver.handler;
        options.context = receiver.context;
        options.tag = options.tag ? options.tag : receiver.tag;
        options.poller = options.poller ? options.poller : receiver.poller;
        options.receive_depth = options.receive_depth ? options.receive_depth : receiver.receive_depth;
        const Status status = peal_subscribe(*this, address, &options, &subscription);
        return {status, own<Subscription>(status, subscription)};
    }
    Result<Region> alloc(size_t size, uint32_t flags = 0) const
    {
        peal_region region{};
        void *data = nullptr;
        const Status status = peal_alloc(*this, size, flags, &data, &region);

        return {status, status ? Region({state_->slot, region, detail::patience}, data, size) : Region()};
    }
    /** peal_register(). */
    Result<Region> register_memory(void *data, size_t size, uint32_t flags = 0) const
    {
        peal_region region{};
        const Status status = peal_register(*this, data, size, flags, &region);

        return {status, status ? Region({state_->slot, region, forever}, data, size) : Region()};
    }
    /** peal_export(). */
    Result<std::string> descriptor(peal_region region) const
    {
        const Status length = peal_export(*this, region, nullptr, 0);
        std::string bytes(length ? static_cast<size_t>(*length) : 0, '\0');
        const Status status = length ? peal_export(*this, region, bytes.data(), bytes.size()) : length;

        return {status, std::move(bytes)};
    }
    Result<Remote> import(peal_channel channel, std::string_view descriptor) const
    {
        peal_remote remote{};
        const Status status = peal_import(*this, channel, descriptor.data(), descriptor.size(), &remote);

        return {status, own<Remote>(status, remote)};
    }

    /**
     * Options for channels whose events go to `function(Local, const Completion &)`. The runtime keeps the
     * function until it has closed, so make the options once, and use them for any number of channels.
     *
     * An exception that leaves the function ends that event's channel, with no time to drain, and the poller
     * goes on. The channel's messages that have arrived, and its PEAL_CLOSED, still come. See exception().
     */
    template <class Function> ChannelOptions handled_by(Function function) const
    {
        auto handler = std::make_shared<Handler<Function>>(Handler<Function>{std::move(function), *state_});
        ChannelOptions options;

        options.handler = Handler<Function>::call;
        options.context = handler.get();
        detail::keep_function(*state_, std::move(handler));
        return options;
    }
    /**
     * Starts a task that calls `function(Local)`, which may return whether it was busy. By default it is
     * called once. An exception that leaves the function stops the task. See exception().
     */
    template <class Function>
    Result<Task> task_start(Function function, peal_task_options options = TaskOptions()) const
    {
        const auto body = std::make_shared<Task::BodyWith<Function>>(std::move(function));
        Task task;

        body->runtime = state_ ? state_->slot : nullptr;
        body->state = state_.get();
        options.function = Task::BodyWith<Function>::call;
        options.context = body.get();
        const Status status = peal_task_start(*this, &options, &body->handle);
        if (status)
            task.body_ = body;
        return {status, std::move(task)};
    }
    /** The first exception that has left a handler or a task since the last call; or null. */
    std::exception_ptr exception() const
    {
        const std::lock_guard<std::mutex> guard(state_->lock);

        return std::exchange(state_->exception, nullptr);
    }

private:
    using State = detail::State;

    /* The pollers stop before the functions that they call are destroyed. */
    struct Closer {
        void operator()(State *state) const
        {
            if (*state->slot)
                peal_close(*state->slot);
            *state->slot = nullptr;
            delete state;
        }
    };

    template <class Function> struct Handler {
        static void call(peal_queue *local, const Completion *event, void *context)
        {
            Handler &self = *static_cast<Handler *>(context);
#ifdef __cpp_exceptions
            try {
                self.function(Local(local), *event);
            } catch (...) {
                detail::note_exception(self.state);
                if (peal_disconnect(*self.state.slot, event->channel, 0) < 0)
                    peal_unsubscribe(*self.state.slot, event->channel);
            }
#else
            self.function(Local(local), *event);
#endif
        }

        Function function;
        State &state;
    };

    template <class Object, class Handle> Object own(Status status, Handle handle) const
    {
        return status ? Object(state_->slot, handle, detail::patience) : Object();
    }

    std::unique_ptr<State, Closer> state_;
};

} // namespace peal

#endif
