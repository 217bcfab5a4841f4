/* Allocates and frees a QP's memory windows of type 2, off the poller. */
#include <stdlib.h>

#include "verbs/base/error.h"
#include "verbs/nic/nic.h"

static int compare_keys(const void *a, const void *b)
{
    const uint32_t first = ((const struct window *)a)->key;
    const uint32_t second = ((const struct window *)b)->key;

    return (first > second) - (first < second);
}

int nic_windows_open(const struct domain *domain, struct windows *windows)
{
    windows->turn_mask = UINT8_MAX;
    for (struct window *window = windows->all; window < windows->all + windows->count; window++) {
        if (!(window->mw = ibv_alloc_mw(domain->pd, IBV_MW_TYPE_2))) {
            const int result = domain_refuse(domain, "a memory window");
            nic_windows_close(windows);
            return result;
        }
        window->key = window->mw->rkey;
    }
    qsort(windows->all, windows->count, sizeof *windows->all, compare_keys);
    return 0;
}

/* Should the device keep a window that is bound, it also refuses to deregister the MR, which is reported. */
void nic_windows_close(struct windows *windows)
{
    for (uint32_t i = 0; windows && i < windows->count; i++) {
        if (windows->all[i].mw)
            (void)ibv_dealloc_mw(windows->all[i].mw);
        windows->all[i].mw = NULL;
    }
}
