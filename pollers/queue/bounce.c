/*
 * Bounce buffers, for the copies and claims that are too long for a queue's copy space. Runs on the queue's
 * thread. A buffer holds one send, and is kept for later ones, so only a new peak maps and registers memory.
 */
#include "pollers/state/queue.h"
#include "ring/base/cancel.h"
#include "verbs/base/error.h"
#include "verbs/os/pages.h"

static void bounce_free(struct bounce_buffer *buffer, const struct domains *domains)
{
    if (registration_close(&buffer->registration, domains))
        pages_free(buffer, sizeof *buffer + buffer->range.length);
}

/* Under the domain lock. */
static void free_idle(struct peal_queue *queue)
{
    for (struct bounce_buffer **link = &queue->bounce_buffers, *buffer; (buffer = *link);) {
        if (copy_span_is_in_use(&buffer->span)) {
            link = &buffer->next;
        } else {
            *link = buffer->next;
            bounce_free(buffer, &queue->set->domains);
        }
    }
}

/* The new buffer replaces the idle ones, which are all too short. */
static RARE struct bounce_buffer *bounce_add(struct peal_queue *queue, size_t length)
{
    PUT_OFF_CANCELLATION();
    struct bounce_buffer *buffer = pages_alloc(sizeof *buffer + length, "a long copy");

    if (!buffer)
        return NULL;
    buffer->range = range_of(buffer->bytes, length);
    pthread_mutex_lock(queue->set->domain_lock);
    free_idle(queue);
    if (registration_add_all(&buffer->registration, &buffer->range, &queue->set->domains) == 0) {
        buffer->next = queue->bounce_buffers;
        queue->bounce_buffers = buffer;
    } else {
        bounce_free(buffer, &queue->set->domains);
        buffer = NULL;
    }
    pthread_mutex_unlock(queue->set->domain_lock);
    return buffer;
}

uint32_t bounce_count_held(const struct peal_queue *queue, uint64_t channel_id)
{
    uint32_t count = 0;

    for (const struct bounce_buffer *buffer = queue->bounce_buffers; buffer; buffer = buffer->next)
        count += copy_span_is_in_use(&buffer->span) && buffer->span.record->channel == channel_id;
    return count;
}

int bounce_stage(struct peal_queue *queue, struct record *record, bool may_add)
{
    /* Rounding up to a quarter of a power of two spares a slowly growing length a new buffer each time. */
    const size_t step = (size_t)1 << (61 - __builtin_clzll(record->length));
    struct bounce_buffer *buffer = queue->bounce_buffers;

    while (buffer && (buffer->range.length < record->length || copy_span_is_in_use(&buffer->span)))
        buffer = buffer->next;
    if (!buffer && !may_add)
        return -ENOBUFS;
    if (!buffer && !(buffer = bounce_add(queue, round_up(record->length, step))))
        return -ENOMEM;
    buffer->span = (struct copy_span){.record = record, .ticket = record->ticket};
    record->extras->staged = buffer->bytes;
    record->extras->staged_keys = buffer->registration.keys;
    record->extras->span = &buffer->span;
    return 0;
}

void bounce_free_idle(struct peal_queue *queue)
{
    if (!queue->bounce_buffers)
        return;
    pthread_mutex_lock(queue->set->domain_lock);
    free_idle(queue);
    pthread_mutex_unlock(queue->set->domain_lock);
}

void bounce_free_all(struct peal_queue *queue)
{
    for (struct bounce_buffer *buffer; (buffer = queue->bounce_buffers);) {
        queue->bounce_buffers = buffer->next;
        bounce_free(buffer, &queue->set->domains);
    }
}
