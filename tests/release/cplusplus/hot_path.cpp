/* Pairs of functions that do the same through <peal.h> and <peal.hpp>. test.sh compares their lengths. */
#include <peal.hpp>

using namespace std::chrono_literals;

struct c_end {
    peal_queue *queue;
    peal_channel channel;
    peal_remote remote;
    peal_region region;
};

struct cpp_end {
    peal::Queue queue;
    peal::Channel channel;
    peal::Remote remote;
    peal::Region region;
};

struct order {
    uint64_t words[8];
};

extern "C" {

bool c_send(const c_end &end, const order &order)
{
    const int64_t ticket = peal_send_copy(end.queue, end.channel, &order, sizeof order, 0, PEAL_QUIET);

    peal_flush(end.queue);
    return ticket >= 0;
}

bool cpp_send(const cpp_end &end, const order &order)
{
    const peal::Ticket ticket = end.queue.send_object(end.channel, order, 0, PEAL_QUIET);

    end.queue.flush();
    return static_cast<bool>(ticket);
}

int64_t c_claim(const c_end &end, uint64_t price)
{
    void *data;
    const int64_t claim = peal_claim(end.queue, end.channel, sizeof(order), &data);

    if (claim >= 0)
        static_cast<order *>(data)->words[0] = price;
    return peal_commit(end.queue, claim, sizeof price, 0, PEAL_QUIET);
}

int64_t cpp_claim(const cpp_end &end, uint64_t price)
{
    void *data;
    const peal::Ticket claim = end.queue.claim(end.channel, sizeof(order), data);

    if (claim)
        static_cast<order *>(data)->words[0] = price;
    return *end.queue.commit(claim, sizeof price, 0, PEAL_QUIET);
}

int c_read(const c_end &end, uint64_t offset)
{
    const int64_t ticket = peal_read(end.queue, end.remote, offset, peal_slice_of(end.region, 0, 64), 7, 0);

    return peal_wait(end.queue, ticket, nullptr, PEAL_MILLISECOND);
}

int cpp_read(const cpp_end &end, uint64_t offset)
{
    const peal::Ticket ticket = end.queue.read(end.remote, offset, end.region.slice(0, 64), 7);

    return *end.queue.wait(ticket, 1ms);
}

void c_reap(const c_end &end, peal_completion &event)
{
    if (peal_reap(end.queue, &event, 1, 0) == 1)
        peal_release(end.queue, &event);
}

void cpp_reap(const cpp_end &end, peal::Completion &event)
{
    if (*end.queue.reap(&event, 1, peal::no_wait) == 1)
        end.queue.release(event);
}

void c_handle(peal_queue *local, const peal_completion *event, void *)
{
    if (event->kind == PEAL_MESSAGE && peal_send_copy(local, event->channel, "ack", 3, 0, PEAL_QUIET) < 0)
        peal_postpone(local, event);
}

} // extern "C"

/* test.sh takes the handler that this instantiates for cpp_handle. */
peal::ChannelOptions handling(const peal::Runtime &runtime)
{
    return runtime.handled_by([](peal::Local local, const peal::Completion &event) noexcept {
        if (event.kind == PEAL_MESSAGE && !local.send_copy(event.channel, "ack", 0, PEAL_QUIET))
            local.postpone(event);
    });
}
