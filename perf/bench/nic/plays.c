/* Times 8-byte writes on a NIC, by peal and by hand-written verbs, in a turn's one process. */
#include "perf/bench/nic/plays.h"

#include "perf/bench/nic/loopback.h"
#include "perf/bench/nic/raw.h"

enum way {
    WAY_PEAL,
    WAY_POST_SEND,
    WAY_EXTENDED,
};

struct writer {
    const struct turn *turn;
    uint64_t outstanding;
    struct loopback loopback;
    struct raw raw;
};

static struct peal_device_choice find_device(const struct turn *turn)
{
    struct peal_device_choice device = {.size = sizeof device};
    struct peal_capabilities capabilities = {.size = sizeof capabilities};
    const char *wanted = turn->arena->device;

    if (peal_device_find(PEAL_DEVICE_QUERY(.target = wanted), &device, 1) < 0) {
        if (wanted)
            turn_fail(turn, "%s", peal_error());
        turn_absent(turn, "%s", peal_error());
    }
    if (peal_capabilities(device.name, turn->contender->provider, &capabilities) < 0)
        turn_absent(turn, "%s", peal_error());
    turn_label(turn, "%.32s%s", device.name,
               capabilities.flags & PEAL_IS_HARDWARE ? ""
                                                     : ", EMULATED: these times say nothing of hardware");
    return device;
}

TIGHT void post(struct writer *writer, enum way way, unsigned batch)
{
    if (way == WAY_PEAL) {
        if (!loopback_post(&writer->loopback, writer->loopback.remotes[0], batch, 0))
            turn_fail(writer->turn, "%s", peal_error());
    } else {
        const int error =
            way == WAY_EXTENDED ? raw_post_extended(&writer->raw, batch) : raw_post(&writer->raw, batch);

        if (error)
            turn_fail(writer->turn, "cannot post: %s", strerror(error));
    }
    writer->outstanding += batch;
}

TIGHT uint64_t collect(struct writer *writer, enum way way, unsigned batch)
{
    const int count = way == WAY_PEAL       ? loopback_poll(&writer->loopback, batch)
                      : way == WAY_EXTENDED ? raw_poll_extended(&writer->raw) * (int)batch
                                            : raw_poll(&writer->raw) * (int)batch;

    if (count < 0)
        turn_fail(writer->turn, "a write failed");
    writer->outstanding -= (uint64_t)count;
    return (uint64_t)count;
}

TIGHT void write_and_wait(struct writer *writer, enum way way)
{
    post(writer, way, 1);
    while (writer->outstanding > 0)
        collect(writer, way, 1);
}

TIGHT uint64_t write_batch(struct writer *writer, enum way way)
{
    if (writer->outstanding + BATCH > NIC_WINDOW)
        return collect(writer, way, BATCH);
    post(writer, way, BATCH);
    return 0;
}

TIGHT void play(struct turn *turn, enum way way, void (*trip)(void *state), step_function *step)
{
    const struct peal_device_choice device = find_device(turn);
    const struct peal_config config =
        *PEAL_CONFIG(.provider = turn->contender->provider, .device = device.name, .port = device.port);
    static struct writer writer;

    writer.turn = turn;
    if (way == WAY_PEAL
            ? loopback_open(&writer.loopback, config, (struct loopback_shape){1, 0, NIC_WINDOW, 0})
            : raw_open(&writer.raw, &device, way == WAY_EXTENDED ? RAW_EXTENDED_WRITES : RAW_LISTED_WRITES))
        turn_fail(turn, "%s", reason());
    if (turn->contender->batch == BATCH)
        time_stream(turn, step, &writer);
    else
        time_round_trips(turn, trip, &writer);
    if (*(volatile uint64_t *)(way == WAY_PEAL ? writer.loopback.landing : writer.raw.landing) != UINT64_MAX)
        turn_fail(turn, "nothing was written");
}

#define DEFINE_PLAY(name, way)                     \
    TIGHT void name##_trip(void *state)            \
    {                                              \
        write_and_wait(state, way);                \
    }                                              \
    TIGHT uint64_t name##_step(void *state)        \
    {                                              \
        return write_batch(state, way);            \
    }                                              \
    static void name##_play(struct turn *turn)     \
    {                                              \
        play(turn, way, name##_trip, name##_step); \
    }                                              \
    const struct play name = {name##_play, NULL}

DEFINE_PLAY(nic_peal, WAY_PEAL);
DEFINE_PLAY(nic_post_send, WAY_POST_SEND);
DEFINE_PLAY(nic_extended, WAY_EXTENDED);
