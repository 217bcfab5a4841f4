/* Times 8-byte writes on a looped-back NIC, by peal and by hand-written verbs, in a trial's one process. */
#include "perf/bench/trial/drivers.h"

#include "perf/bench/nic/writer.h"

static struct writer writer;

static struct peal_device_choice find_device(void)
{
    struct peal_device_choice device = {.size = sizeof device};
    struct peal_capabilities capabilities = {.size = sizeof capabilities};
    const int found = peal_device_find(PEAL_DEVICE_QUERY(.target = trial.setup->device), &device, 1);

    if (trial.setup->device)
        must(found);
    if (found < 0 || peal_capabilities(device.name, trial.contender->provider, &capabilities) < 0)
        trial_absent(peal_error());
    trial_label(text_of(
        "%.32s%s", device.name,
        capabilities.flags & PEAL_IS_HARDWARE ? "" : ", EMULATED: these times say nothing of hardware"));
    return device;
}

static ALWAYS_INLINE void write_and_wait(enum api api)
{
    writer_post(&writer, api, 1);
    while (writer.outstanding > 0)
        writer_poll(&writer, api, 1);
}

/* With a batch of 1 it times round trips, and otherwise a rate. */
static ALWAYS_INLINE void drive(enum api api)
{
    const struct peal_device_choice device = find_device();

    if (api == API_PEAL)
        writer.loopback = loopback_open(
            *PEAL_CONFIG(.provider = trial.contender->provider, .device = device.name, .port = device.port),
            (struct loopback_shape){1, 0, NIC_WINDOW, 0});
    else
        raw_open(&writer.raw, &device, api == API_EXTENDED ? RAW_EXTENDED_WRITES : RAW_LISTED_WRITES);
    if (trial.contender->batch == BATCH)
        TIME_STREAM(writer_stream(&writer, api, NIC_WINDOW));
    else
        TIME_ROUND_TRIPS(write_and_wait(api));
    if (*(volatile uint64_t *)(api == API_PEAL ? writer.loopback.landing : writer.raw.landing) != UINT64_MAX)
        die("nothing was written");
}

DRIVER(nic_peal, drive(API_PEAL), false);
DRIVER(nic_post_send, drive(API_POST_SEND), false);
DRIVER(nic_extended, drive(API_EXTENDED), false);
