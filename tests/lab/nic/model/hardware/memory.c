/* The NIC's reads and writes of registered memory. Any thread. */
#include "tests/lab/nic/model/model.h"

#include <string.h>
#include <sys/param.h>

uint8_t *memory_translate(const struct object *pd, uint32_t key, uint64_t address, uint64_t bytes,
                          struct use use)
{
    struct mr *mr = mr_find(key);
    if (!mr || mr->pd != pd || (mr->access & use.access) != use.access || !mr_contains(mr, address, bytes))
        return NULL;

    uint8_t *memory = mr_memory_at(mr, address);
    if (!(mr->access & IBV_ACCESS_ON_DEMAND))
        return memory;
    bool writes = use.access & ~(unsigned)IBV_ACCESS_REMOTE_READ;
    return nic.settings.odp_rc_operations & use.paging_operation &&
                   paging_fault_in(mr, address, bytes, writes)
               ? memory
               : NULL;
}

/* Programs poll on the end of a write. It comes last, and in one piece if it is an aligned word. */
void memory_place(uint8_t *target, const uint8_t *source, size_t bytes)
{
    uint64_t word;
    if (bytes >= sizeof word && (uintptr_t)(target + bytes) % sizeof word == 0) {
        size_t body = bytes - sizeof word;
        memcpy(target, source, body);
        memcpy(&word, source + body, sizeof word);
        __atomic_store_n((uint64_t *)(void *)(target + body), word, __ATOMIC_RELEASE);
    } else if (bytes) {
        memcpy(target, source, bytes - 1);
        __atomic_store_n(target + bytes - 1, source[bytes - 1], __ATOMIC_RELEASE);
    }
}

void memory_scatter(struct qp *qp, const struct spans *spans, const uint8_t *source, size_t bytes)
{
    for (unsigned i = 0; i < spans->count && bytes; i++) {
        size_t part = MIN(bytes, spans->at[i].bytes);
        memory_place(spans->at[i].start, source, part);
        COUNT(qp, payload_writes);
        source += part;
        bytes -= part;
    }
}

void memory_gather(struct qp *qp, const struct spans *spans, uint8_t *target)
{
    for (unsigned i = 0; i < spans->count; i++) {
        target = mempcpy(target, spans->at[i].start, spans->at[i].bytes);
        if (!spans->at[i].is_inline)
            COUNT(qp, payload_reads);
    }
}
