/* Keeps what peers sent when they connected, by slot, so that it outlives a rejected channel. Any thread. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "pollers/state/subscription.h"
#include "runtime/control/channel_control.h"
#include "verbs/base/error.h"

struct kept_data {
    uint64_t channel;
    struct private_data data;
};

int private_data_open(struct peal_runtime *runtime)
{
    runtime->private_data = calloc(runtime->set.channels.capacity, sizeof *runtime->private_data);
    return runtime->private_data ? 0 : refuse(ENOMEM, "no memory for the channels' private data");
}

int private_data_read(struct private_data *data, const void *bytes, size_t length, size_t limit)
{
    if (length > limit)
        return refuse(EINVAL, "private_length is %zu, and must be at most %s (%zu)", length,
                      limit == PEAL_PRIVATE_MAX ? "PEAL_PRIVATE_MAX" : "what rdma_cm carries", limit);
    if (length > 0 && !bytes)
        return refuse(EINVAL, "private_length is %zu, and private_data is NULL", length);
    *data = (struct private_data){.length = (uint32_t)length};
    if (length > 0)
        memcpy(data->bytes, bytes, length);
    return 0;
}

void private_data_keep(const struct channel_control *control, const struct private_data *data)
{
    struct peal_runtime *runtime = control->runtime;

    runtime_lock(runtime);
    runtime->private_data[id_index(control->handle.id)] = (struct kept_data){control->handle.id, *data};
    runtime_unlock(runtime);
}

int peal_private_data(struct peal_runtime *runtime, struct peal_channel handle, void *buffer, size_t capacity)
{
    struct private_data data = {0};
    const int result = runtime_check(runtime);

    if (result < 0)
        return result;
    runtime_lock(runtime);
    const bool is_known = load_relaxed(&channel_at(&runtime->set, handle.id)->slot.id) == handle.id;
    if (is_known && runtime->private_data[id_index(handle.id)].channel == handle.id)
        data = runtime->private_data[id_index(handle.id)].data;
    runtime_unlock(runtime);

    if (!is_known)
        return refuse(ENOTCONN, "channel %#" PRIx64 " %s", handle.id, why_no_channel(handle.id));
    if (!buffer && capacity == 0)
        return (int)data.length;
    if (!buffer)
        return refuse(EINVAL, "the buffer for the private data is NULL");
    /* Only a plain peer's is this long, and rdma_cm has padded it. */
    while (data.length > MAX(capacity, (size_t)PEAL_PRIVATE_MAX) && data.bytes[data.length - 1] == 0)
        data.length--;
    if (capacity < data.length)
        return refuse(ENOSPC, "the private data takes %u bytes, and the buffer has %zu", data.length,
                      capacity);
    memcpy(buffer, data.bytes, data.length);
    return (int)data.length;
}
