/* Preloaded under peal-perf, spoils one operation in each process, to show that --verify can fail. */
#include <dlfcn.h>
#include <peal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static bool is_victim(void)
{
    static atomic_int calls;

    return ++calls == 100;
}

static const void *spoil_last_bit(const void *data, size_t length)
{
    static unsigned char copy[PEAL_COPY_MAX];

    if (length == 0 || !is_victim())
        return data;
    memcpy(copy, data, length);
    copy[length - 1] ^= 1;
    return copy;
}

int64_t peal_send_copy(struct peal_queue *queue, struct peal_channel channel, const void *data, size_t length,
                       uint64_t tag, uint32_t flags)
{
    return REAL(peal_send_copy)(queue, channel, spoil_last_bit(data, length), length, tag, flags);
}

int64_t peal_publish(struct peal_feed *feed, const void *data, size_t length)
{
    return REAL(peal_publish)(feed, spoil_last_bit(data, length), length);
}

int64_t peal_write_copy(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                        const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    return REAL(peal_write_copy)(queue, remote, offset, spoil_last_bit(data, length), length, tag, flags);
}

int64_t peal_read(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                  struct peal_slice destination, uint64_t tag, uint32_t flags)
{
    return REAL(peal_read)(queue, remote, offset + is_victim(), destination, tag, flags);
}

int64_t peal_fetch_add(struct peal_queue *queue, struct peal_remote remote, uint64_t offset, uint64_t addend,
                       uint64_t tag, uint32_t flags)
{
    return REAL(peal_fetch_add)(queue, remote, offset, is_victim() ? 0 : addend, tag, flags);
}

int64_t peal_compare_swap(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                          uint64_t expected, uint64_t desired, uint64_t tag, uint32_t flags)
{
    return REAL(peal_compare_swap)(queue, remote, offset, expected + is_victim(), desired, tag, flags);
}
