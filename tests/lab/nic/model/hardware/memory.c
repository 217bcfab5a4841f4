/* The NIC's reads and writes of registered memory. Any thread. */
#include "tests/lab/nic/model/model.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

/* The first bytes of a range, as far as they lie in one MR. It has no `mr` if they lead nowhere. */
struct run memory_run(uint32_t key, uint64_t address, uint64_t bytes)
{
    for (unsigned depth = 0; depth < MAX_INDIRECTION; depth++) {
        const struct indirect *indirect = indirect_find(key);
        if (!indirect || !lies_within(address, bytes, indirect->address, indirect->bytes))
            break;

        const struct mlx5_wqe_umr_klm_seg *entry = indirect->entries, *end = entry + indirect->capacity;
        uint64_t offset = address - indirect->address;
        for (; entry < end && entry->byte_count && offset >= be32toh(entry->byte_count); entry++)
            offset -= be32toh(entry->byte_count);
        if (entry == end || !entry->byte_count)
            break;
        key = be32toh(entry->mkey);
        address = be64toh(entry->address) + offset;
        bytes = MIN(bytes, be32toh(entry->byte_count) - offset);
    }
    struct mr *mr = mr_find(key);
    return (struct run){mr && mr_contains(mr, address, bytes) ? mr : NULL, address, bytes};
}

/* The key that a request names must have the rights. An MR behind that key need only be writable. */
static bool key_allows(const struct object *pd, uint32_t key, struct use use)
{
    const struct mr *mr = mr_find(key);
    const struct indirect *indirect = indirect_find(key);
    if (!indirect)
        return mr && (mr->access & use.access) == use.access;
    return indirect->pd == pd && (indirect->access & use.access) == use.access &&
           indirect_serves(indirect, use.responder) &&
           (use.responder || indirect->object.kind != OBJECT_WINDOW);
}

bool memory_allows(const struct object *pd, uint32_t key, uint64_t address, uint64_t bytes, struct use use)
{
    bool writes = use.access & ~(unsigned)IBV_ACCESS_REMOTE_READ;
    if (!key_allows(pd, key, use))
        return false;

    for (struct run run; bytes; address += run.bytes, bytes -= run.bytes) {
        run = memory_run(key, address, bytes);
        if (!run.mr || run.mr->pd != pd || (writes && !(run.mr->access & IBV_ACCESS_LOCAL_WRITE)))
            return false;
        if (run.mr->access & IBV_ACCESS_ON_DEMAND &&
            (!(nic.settings.odp_rc_operations & use.paging_operation) ||
             !paging_fault_in(run.mr, run.address, run.bytes, writes)))
            return false;
    }
    return true;
}

/* Whether a peer's write, read or atomic may go ahead. The key of an empty request is not checked. */
bool memory_admits(const struct qp *qp, const struct packet *request)
{
    unsigned access = is_atomic(request->opcode)      ? IBV_ACCESS_REMOTE_ATOMIC
                      : has_response(request->opcode) ? IBV_ACCESS_REMOTE_READ
                                                      : IBV_ACCESS_REMOTE_WRITE;
    struct use use = {access, paging_operation(qp, request->opcode), qp->number};
    if (!(qp->attr.qp_access_flags & access) ||
        (request->length &&
         !memory_allows(qp->pd, request->rkey, request->remote_address, request->length, use)))
        return false;
    if (!is_atomic(request->opcode))
        return true;

    struct run run = memory_run(request->rkey, request->remote_address, request->length);
    return (nic.settings.indirect_atomics || mr_find(request->rkey)) && run.bytes == request->length &&
           !(run.address & (request->length - 1));
}

/* Programs poll on the end of a write. It comes last, and in one piece if it is an aligned word. */
static void place(uint8_t *target, const uint8_t *source, size_t bytes)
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

/* For a range that has been allowed: its first byte. `*bytes` is cut to as many as follow that in memory. */
uint8_t *memory_at(uint32_t key, uint64_t address, uint64_t *bytes)
{
    struct run run = memory_run(key, address, *bytes);
    assert(run.mr);
    *bytes = run.bytes;
    return mr_memory_at(run.mr, run.address);
}

void memory_write(uint32_t key, uint64_t address, const uint8_t *source, uint64_t bytes)
{
    for (uint64_t part; (part = bytes); address += part, source += part, bytes -= part) {
        uint8_t *target = memory_at(key, address, &part);
        place(target, source, part);
    }
}

void memory_read(uint32_t key, uint64_t address, uint8_t *target, uint64_t bytes)
{
    for (uint64_t part; (part = bytes); address += part, target += part, bytes -= part) {
        const uint8_t *source = memory_at(key, address, &part);
        memcpy(target, source, part);
    }
}

void memory_scatter(struct qp *qp, const struct spans *spans, const uint8_t *source, size_t bytes)
{
    for (unsigned i = 0; i < spans->count && bytes; i++) {
        size_t part = MIN(bytes, spans->at[i].bytes);
        memory_write(spans->at[i].key, spans->at[i].address, source, part);
        COUNT(qp, payload_writes);
        source += part;
        bytes -= part;
    }
}

void memory_gather(struct qp *qp, const struct spans *spans, uint8_t *target)
{
    for (const struct span *span = spans->at; span < spans->at + spans->count; target += span++->bytes) {
        if (span->inline_data) {
            memcpy(target, span->inline_data, span->bytes);
        } else {
            memory_read(span->key, span->address, target, span->bytes);
            COUNT(qp, payload_reads);
        }
    }
}
