/* Calls the application's handlers, on the poller. */
#include "pollers/lane.h"
#include "pollers/queue/queue.h"
#include "pollers/stages.h"

INLINE void call_handler(struct poller *poller, struct request *request, bool is_last)
{
    struct record *record = request->record;
    struct channel *channel = channel_at(poller->set, record->completion.channel.id);
    const uint32_t kind = record->completion.kind;

    if (kind < PEAL_MESSAGE) {
        /* Freed first, so that the handler has room to submit the next. */
        const bool wanted =
            record->state == RECORD_PENDING || (record->state == RECORD_QUIET && request->outcome.status < 0);
        record_fill(poller->local, record, request->outcome);
        const struct peal_completion completion = record->completion;
        record_free(poller->local, record);
        if (wanted)
            channel->handler(poller->local, &completion, channel->context);
        return;
    }

    record_fill(poller->local, record, request->outcome);
    hand_event_over(poller, channel, request, is_last);
}

/* Handlers run between stages, so no channel is ever half-way through a change when one does. */
void poller_call_handlers(struct poller *poller)
{
    poller->in_handler = poller->has_called = true;
    for (struct fifo_node *node = fifo_take_all(&poller->calls), *next; node; node = next) {
        next = node->next;
        call_handler(poller, request_in(node), !next);
    }
    poller->in_handler = false;
}
