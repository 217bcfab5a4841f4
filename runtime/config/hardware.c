/* Reads the lists in `cpus` and `device`, on the thread that loads a configuration or opens a runtime. */
#include "runtime/config/hardware.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "runtime/config/intern.h"
#include "runtime/text/cpu_list.h"
#include "runtime/text/text.h"
#include "verbs/base/error.h"
#include "verbs/device/host/target.h"

int cpus_read(const char *list, int32_t cpus[POLLERS_MAX])
{
    const int count = cpu_list_read(list, cpus, POLLERS_MAX);

    if (count == -ENOMEM)
        return refuse(ENOMEM, "there is no memory to read cpus");
    if (count < 0)
        return refuse(EINVAL, "cpus is \"%.100s\", and must be a list such as \"2-3,8\", of CPUs up to %d",
                      list, CPU_SETSIZE - 1);
    if (count > POLLERS_MAX)
        return refuse(EINVAL, "cpus is \"%.100s\", and a runtime has at most %d pollers", list, POLLERS_MAX);
    for (int i = 0; i < count; i++)
        for (int earlier = 0; earlier < i; earlier++)
            if (cpus[earlier] == cpus[i])
                return refuse(EINVAL, "cpus is \"%.100s\", which names CPU %d twice", list, cpus[i]);
    return count;
}

int cpus_check(const char *list)
{
    int32_t cpus[POLLERS_MAX];
    const int count = cpus_read(list, cpus);

    return MIN(count, 0);
}

int device_take_target(const char **list, char target[DEVICE_TARGET_BYTES])
{
    const char *end = strchrnul(*list, ',');
    const struct span item = span_trim((struct span){*list, end});

    *list = *end ? end + 1 : NULL;
    if (span_length(item) == 0 || span_length(item) >= DEVICE_TARGET_BYTES)
        return refuse(EINVAL,
                      "device has the target \"%.*s\", and each of its targets must have 1 to %d bytes",
                      SPAN_SHOWN(item), DEVICE_TARGET_BYTES - 1);
    snprintf(target, DEVICE_TARGET_BYTES, "%.*s", (int)span_length(item), item.begin);
    return 0;
}

int device_check(const char *list)
{
    char text[DEVICE_TARGET_BYTES];
    struct target target;
    int result = 0;

    while (result == 0 && list && (result = device_take_target(&list, text)) == 0)
        result = target_parse(text, &target);
    return result;
}

int hardware_blame(const char *value, int result)
{
    const char *origin =
        result < 0 && result != -EAGAIN && !error_is_shortage(-result) ? intern_origin(value) : "";

    return *origin ? refuse(-result, "%s: %s", origin, peal_error()) : result;
}
