/* Stands between the conformance suite and the library, as a library that ignores PEAL_FENCE. */
#include <peal.h>

__typeof__(peal_send) __real_peal_send, __wrap_peal_send;
__typeof__(peal_write_copy) __real_peal_write_copy, __wrap_peal_write_copy;

int64_t __wrap_peal_send(struct peal_queue *queue, struct peal_channel channel, struct peal_slice source,
                         uint64_t tag, uint32_t flags)
{
    return __real_peal_send(queue, channel, source, tag, flags & ~(uint32_t)PEAL_FENCE);
}

int64_t __wrap_peal_write_copy(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                               const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    return __real_peal_write_copy(queue, remote, offset, data, length, tag, flags & ~(uint32_t)PEAL_FENCE);
}
