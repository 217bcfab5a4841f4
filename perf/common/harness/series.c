/* Widens and merges time series. */
#include "perf/common/harness/series.h"

void series_widen(struct series *series)
{
    for (size_t i = 1; i < SERIES_SLOTS; i++) {
        series_slot_add(&series->slots[i / 2], series->slots[i]);
        series->slots[i] = (struct series_slot){0};
    }
    series->doublings++;
}

void series_merge(struct series *into, struct series *from)
{
    while (into->doublings != from->doublings)
        series_widen(into->doublings < from->doublings ? into : from);
    for (size_t i = 0; i < SERIES_SLOTS; i++)
        series_slot_add(&into->slots[i], from->slots[i]);
}

size_t series_length(const struct series *series)
{
    size_t length = SERIES_SLOTS;

    while (length > 0 && series->slots[length - 1].ops == 0)
        length--;
    return length;
}
