/* Parses --mix. On the main thread. */
#include "perf/tool/setup/mix.h"

#include "perf/tool/setup/settings.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

static enum status parse_entry(char *entry, uint32_t *size, double *weight)
{
    const char *size_text = strsep(&entry, ":");
    double bytes;

    *weight = 1;
    if (option_parse_number(option_named(option_specs, "size"), size_text, &bytes))
        return refuse("--mix takes sizes and weights, as in 64:7,256:2,4K:1, and %s", reason());
    if (entry && (!unit_parse(entry, UNIT_COUNT, weight) || *weight <= 0))
        return refuse("--mix: the weight '%s' is not a number above 0%s", entry,
                      unit_advice(entry, UNIT_COUNT));
    *size = (uint32_t)bytes;
    return STATUS_OK;
}

enum status mix_parse(const char *text, struct mix *mix)
{
    struct text copy = text_of("%s", text);
    double totals[MIX_MAX] = {0}, total = 0;

    *mix = (struct mix){0};
    if (option_check_list("mix", text))
        return STATUS_USAGE;
    for (char *rest = copy.text; rest; mix->count++) {
        double weight;

        if (mix->count == MIX_MAX)
            return refuse("--mix takes at most %d sizes", MIX_MAX);
        if (parse_entry(strsep(&rest, ","), &mix->sizes[mix->count], &weight))
            return STATUS_USAGE;
        totals[mix->count] = total += weight;
    }
    for (uint32_t i = 0; i < mix->count; i++) {
        mix->ends[i] = (uint16_t)round(totals[i] / total * MIX_PERIOD);
        if (mix->ends[i] == (i > 0 ? mix->ends[i - 1] : 0))
            return refuse("--mix: %s has too small a share to be drawn; the least is 1 in %d",
                          format_bytes(mix->sizes[i]).text, MIX_PERIOD);
    }
    return STATUS_OK;
}

uint64_t mix_largest(const struct mix *mix)
{
    uint64_t largest = 0;

    for (uint32_t i = 0; i < mix->count; i++)
        largest = MAX(largest, mix->sizes[i]);
    return largest;
}

double mix_mean(const struct mix *mix)
{
    double sum = 0;

    for (uint32_t i = 0; i < mix->count; i++)
        sum += (double)mix->sizes[i] * (mix->ends[i] - (i > 0 ? mix->ends[i - 1] : 0));
    return sum / MIX_PERIOD;
}
