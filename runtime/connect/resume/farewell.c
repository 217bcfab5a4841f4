/* Proves, keeps and delivers the farewells of channels that have ended. Runs on the control thread. */
#include "runtime/connect/resume/farewell.h"

#include <sodium.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "ring/base/clock.h"

enum {
    KEPT_LEAST = 1024, /* or max_channels, if that is more */
    TRY_NS = 1000000000,
    SHORTEST_PAUSE_NS = 1000000,
    LONGEST_PAUSE_NS = 100000000,
};

struct kept_farewell {
    struct list node;
    uint64_t peer_token[2];
    struct farewell farewell;
};

struct delivery {
    struct list node;
    struct peal_runtime *runtime;
    struct farewell farewell;
    struct address address;
    uint32_t tries;
    int64_t deadline_ns;
    int64_t pause_ns;
    struct watch watch;
    struct timer step; /* the limit on a try, or the pause before the next */
};

void farewell_fields(struct wire *wire, struct farewell *farewell)
{
    wire_u32(wire, &farewell->to);
    wire_u8(wire, &farewell->is_orderly);
    wire_bytes(wire, farewell->proof, sizeof farewell->proof);
}

static struct farewell farewell_make(uint32_t to, uint8_t is_orderly, const uint64_t token[2])
{
    const uint64_t key[] = {htobe64(token[0]), htobe64(token[1])};
    struct farewell farewell = {.to = to, .is_orderly = is_orderly};

    secret_prove((const uint8_t *)key, &is_orderly, sizeof is_orderly, farewell.proof);
    return farewell;
}

static struct farewell farewell_of(const struct channel_control *control, const uint64_t token[2])
{
    return farewell_make(control->peer_address, load_relaxed(&control->channel->cause) == 0, token);
}

bool farewell_is_proven(const struct farewell *farewell, const uint64_t senders_token[2])
{
    const struct farewell expected = farewell_make(farewell->to, farewell->is_orderly, senders_token);

    return secret_proofs_equal(farewell->proof, expected.proof);
}

static void forget_oldest(struct peal_runtime *runtime)
{
    struct kept_farewell *kept = container_of(runtime->kept_farewells.next, struct kept_farewell, node);

    list_remove(&kept->node);
    runtime->kept_farewell_count--;
    free(kept);
}

void farewell_keep(const struct channel_control *control, const uint64_t own_token[2],
                   const uint64_t peer_token[2])
{
    struct peal_runtime *runtime = control->runtime;
    struct kept_farewell *kept = malloc(sizeof *kept);

    if (!kept)
        return;
    *kept = (struct kept_farewell){.peer_token = {peer_token[0], peer_token[1]},
                                   .farewell = farewell_of(control, own_token)};
    list_append(&runtime->kept_farewells, &kept->node);
    if (++runtime->kept_farewell_count > MAX(runtime->config.max_channels, (uint32_t)KEPT_LEAST))
        forget_oldest(runtime);
}

void farewell_find(const struct peal_runtime *runtime, const struct resume_greeting *greeting,
                   struct private_data *data)
{
    struct wire wire;

    data->length = 0;
    list_for_each_of (struct kept_farewell, kept, &runtime->kept_farewells, node) {
        if (sodium_memcmp(kept->peer_token, greeting->token, sizeof kept->peer_token) != 0)
            continue;
        wire_start_encoding_bare(&wire);
        farewell_fields(&wire, &kept->farewell);
        data->length = (uint32_t)wire.position;
        memcpy(data->bytes, wire.bytes, wire.position);
        return;
    }
}

static void hang_up(struct delivery *delivery)
{
    timer_cancel(&delivery->step);
    loop_unwatch(&delivery->runtime->loop, &delivery->watch);
    socket_close(delivery->watch.fd);
    delivery->watch.fd = -1;
}

static void delivery_free(struct delivery *delivery)
{
    hang_up(delivery);
    list_remove(&delivery->node);
    free(delivery);
}

static void begin_try(struct timer *timer);

static void end_try(struct delivery *delivery, bool is_delivered)
{
    struct peal_runtime *runtime = delivery->runtime;

    hang_up(delivery);
    /* A runtime that is closing waits for one try at each address. */
    if (delivery->tries < delivery->address.choice_count &&
        (is_delivered || delivery->tries + 1 == delivery->address.choice_count)) {
        runtime_lock(runtime);
        runtime->standing--;
        runtime_unlock(runtime);
    }
    if (is_delivered ||
        (++delivery->tries >= delivery->address.choice_count && clock_now_ns() >= delivery->deadline_ns)) {
        delivery_free(delivery);
        return;
    }
    timer_start(&runtime->loop, &delivery->step, delivery->pause_ns, begin_try);
    delivery->pause_ns = MIN(2 * delivery->pause_ns, LONGEST_PAUSE_NS);
}

static void time_out(struct timer *timer)
{
    end_try(container_of(timer, struct delivery, step), false);
}

/* A listener answers whether or not it has the channel. */
static void hear_answer(struct watch *watch)
{
    uint8_t byte;
    const ssize_t count = recv(watch->fd, &byte, sizeof byte, MSG_DONTWAIT);

    if (count >= 0 || errno != EAGAIN)
        end_try(container_of(watch, struct delivery, watch), count > 0);
}

static void send_frame(struct watch *watch)
{
    struct delivery *delivery = container_of(watch, struct delivery, watch);
    struct wire wire;

    wire_start_encoding(&wire, WIRE_FAREWELL);
    farewell_fields(&wire, &delivery->farewell);
    loop_unwatch(&delivery->runtime->loop, watch);
    watch->ready = hear_answer;
    if (frame_send(watch->fd, &wire, -1) < 0 || loop_watch(&delivery->runtime->loop, watch, EPOLLIN) < 0)
        end_try(delivery, false);
}

static void begin_try(struct timer *timer)
{
    struct delivery *delivery = container_of(timer, struct delivery, step);
    struct peal_runtime *runtime = delivery->runtime;
    const uint32_t choices = delivery->address.choice_count;
    const int fd = socket_dial(&delivery->address.choices[delivery->tries % choices], SOCK_STREAM);

    delivery->watch = (struct watch){MAX(fd, -1), send_frame};
    if (fd < 0 || loop_watch(&runtime->loop, &delivery->watch, EPOLLOUT) < 0)
        end_try(delivery, false);
    else if (delivery->tries < choices)
        timer_start(&runtime->loop, timer, MIN(runtime->config.close_timeout_ns, TRY_NS) / choices, time_out);
    else
        timer_start(&runtime->loop, timer, TRY_NS, time_out);
}

void farewell_take_to_listener(const struct channel_control *control, const uint64_t own_token[2],
                               const struct connect_params *params)
{
    struct peal_runtime *runtime = control->runtime;
    struct delivery *delivery = malloc(sizeof *delivery);

    if (!delivery)
        return;
    *delivery = (struct delivery){.runtime = runtime,
                                  .farewell = farewell_of(control, own_token),
                                  .address = params->address,
                                  .deadline_ns = deadline_after(params->options.transport.resume_timeout_ns),
                                  .pause_ns = SHORTEST_PAUSE_NS};
    list_append(&runtime->farewell_deliveries, &delivery->node);
    runtime_lock(runtime);
    runtime->standing++;
    runtime_unlock(runtime);
    begin_try(&delivery->step);
}

void farewells_close_all(struct peal_runtime *runtime)
{
    list_for_each_of (struct kept_farewell, kept, &runtime->kept_farewells, node)
        free(kept);
    list_for_each_of (struct delivery, delivery, &runtime->farewell_deliveries, node)
        delivery_free(delivery);
}
