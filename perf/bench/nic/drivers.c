/* Times 8-byte writes on a NIC, by peal and by hand-written verbs, in a turn's one process. */
#include "perf/bench/nic/drivers.h"

#include "perf/bench/nic/loopback.h"
#include "perf/bench/nic/raw.h"

enum way {
    WAY_PEAL,
    WAY_POST_SEND,
    WAY_EXTENDED,
};

struct writer {
    const struct trial *trial;
    uint64_t outstanding;
    struct loopback loopback;
    struct raw raw;
};

static struct peal_device_choice find_device(const struct trial *trial)
{
    struct peal_device_choice device = {.size = sizeof device};
    struct peal_capabilities capabilities = {.size = sizeof capabilities};
    const char *wanted = trial->setup->device;

    if (peal_device_find(PEAL_DEVICE_QUERY(.target = wanted), &device, 1) < 0) {
        if (wanted)
            trial_fail(trial, "%s", peal_error());
        trial_absent(trial, "%s", peal_error());
    }
    if (peal_capabilities(device.name, trial->contender->provider, &capabilities) < 0)
        trial_absent(trial, "%s", peal_error());
    trial_label(trial, "%.32s%s", device.name,
                capabilities.flags & PEAL_IS_HARDWARE ? ""
                                                      : ", EMULATED: these times say nothing of hardware");
    return device;
}

static ALWAYS_INLINE void post(struct writer *writer, enum way way, unsigned batch)
{
    if (way == WAY_PEAL) {
        if (!loopback_post(&writer->loopback, writer->loopback.remotes[0], batch, 0))
            trial_fail(writer->trial, "%s", peal_error());
    } else {
        const int error =
            way == WAY_EXTENDED ? raw_post_extended(&writer->raw, batch) : raw_post(&writer->raw, batch);

        if (error)
            trial_fail(writer->trial, "cannot post: %s", strerror(error));
    }
    writer->outstanding += batch;
}

static ALWAYS_INLINE uint64_t collect(struct writer *writer, enum way way, unsigned batch)
{
    const int count = way == WAY_PEAL       ? loopback_poll(&writer->loopback, batch)
                      : way == WAY_EXTENDED ? raw_poll_extended(&writer->raw) * (int)batch
                                            : raw_poll(&writer->raw) * (int)batch;

    if (count < 0)
        trial_fail(writer->trial, "a write failed");
    writer->outstanding -= (uint64_t)count;
    return (uint64_t)count;
}

static ALWAYS_INLINE void write_and_wait(struct writer *writer, enum way way)
{
    post(writer, way, 1);
    while (writer->outstanding > 0)
        collect(writer, way, 1);
}

static ALWAYS_INLINE uint64_t write_batch(struct writer *writer, enum way way)
{
    if (writer->outstanding + BATCH > NIC_WINDOW)
        return collect(writer, way, BATCH);
    post(writer, way, BATCH);
    return 0;
}

static ALWAYS_INLINE void driver(struct trial *trial, enum way way, void (*trip)(void *state),
                                 step_function *step)
{
    const struct peal_device_choice device = find_device(trial);
    const struct peal_config config =
        *PEAL_CONFIG(.provider = trial->contender->provider, .device = device.name, .port = device.port);
    static struct writer writer;

    writer.trial = trial;
    if (way == WAY_PEAL
            ? loopback_open(&writer.loopback, config, (struct loopback_shape){1, 0, NIC_WINDOW, 0})
            : raw_open(&writer.raw, &device, way == WAY_EXTENDED ? RAW_EXTENDED_WRITES : RAW_LISTED_WRITES))
        trial_fail(trial, "%s", reason());
    if (trial->contender->batch == BATCH)
        time_stream(trial, step, &writer);
    else
        time_round_trips(trial, trip, &writer);
    if (*(volatile uint64_t *)(way == WAY_PEAL ? writer.loopback.landing : writer.raw.landing) != UINT64_MAX)
        trial_fail(trial, "nothing was written");
}

#define DEFINE_DRIVER(name, way)                           \
    static ALWAYS_INLINE void name##_trip(void *state)     \
    {                                                      \
        write_and_wait(state, way);                        \
    }                                                      \
    static ALWAYS_INLINE uint64_t name##_step(void *state) \
    {                                                      \
        return write_batch(state, way);                    \
    }                                                      \
    static void name##_driver(struct trial *trial)         \
    {                                                      \
        driver(trial, way, name##_trip, name##_step);      \
    }                                                      \
    const struct driver name = {name##_driver, NULL}

DEFINE_DRIVER(nic_peal, WAY_PEAL);
DEFINE_DRIVER(nic_post_send, WAY_POST_SEND);
DEFINE_DRIVER(nic_extended, WAY_EXTENDED);
