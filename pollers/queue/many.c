/* Calls on many channels or tickets at once, built from the single ones. Runs on the queue's thread. */
#include "pollers/queue/reap.h"
#include "ring/base/clock.h"
#include "verbs/base/error.h"

static int check_arrays(const void *inputs, const void *outputs, size_t count)
{
    if (count > INT32_MAX || (count > 0 && (!inputs || !outputs)))
        return refuse(EINVAL, "an array is NULL, or its count (%zu) is too large", count);
    return 0;
}

int peal_submit_each(struct peal_queue *queue, const struct peal_op *ops, size_t count, int64_t *results)
{
    int accepted = check_arrays(ops, results, count);

    for (size_t i = 0; accepted >= 0 && i < count; i++)
        accepted += (results[i] = peal_submit(queue, &ops[i], 1, NULL)) > 0;
    return accepted;
}

int peal_multicast(struct peal_queue *queue, const struct peal_op *send, const struct peal_channel *channels,
                   size_t count, int64_t *results)
{
    if (!send || send->kind != PEAL_SEND)
        return refuse(EINVAL, "only a PEAL_SEND can be multicast");

    struct peal_op op = *send;
    int accepted = check_arrays(channels, results, count);
    for (size_t i = 0; accepted >= 0 && i < count; i++) {
        op.channel = channels[i];
        accepted += (results[i] = peal_submit(queue, &op, 1, NULL)) > 0;
    }
    return accepted;
}

/* Returns once every ticket is cached, having reaped none. */
static int await_all(struct peal_queue *queue, const int64_t *tickets, size_t count, int64_t timeout_ns)
{
    const int64_t deadline_ns = timeout_ns > 0 ? deadline_after(timeout_ns) : 0;

    for (size_t i = 0; i < count; i++)
        if (tickets[i] > 0 && !queue_find(queue, tickets[i]))
            return -ENOENT;
    (void)peal_reap(queue, NULL, 0, 0);
    for (size_t i = 0; i < count; i++) {
        const struct request *request = tickets[i] > 0 ? queue_find(queue, tickets[i]) : NULL;
        if (!request || request->record.state == RECORD_CACHED)
            continue;
        const int64_t left_ns = timeout_ns > 0 ? deadline_ns - clock_now_ns() : timeout_ns;
        const int result =
            queue_await(queue, &(struct awaited){.record = &request->record, .ticket = tickets[i]},
                        timeout_ns > 0 ? MAX(left_ns, 0) : timeout_ns);
        if (result < 0)
            return result;
    }
    return 0;
}

int peal_wait_all(struct peal_queue *queue, const int64_t *tickets, size_t count,
                  struct peal_completion *completions, int64_t timeout_ns)
{
    int result = queue->set ? check_arrays(tickets, tickets, count) : refuse_in_child();
    int failures = 0;

    if (result < 0 || (result = await_all(queue, tickets, count, timeout_ns)) < 0)
        return result;
    for (size_t i = 0; i < count; i++) {
        struct peal_completion completion = {.ticket = tickets[i], .flags = PEAL_NEVER_SENT};
        completion.status =
            tickets[i] > 0 ? peal_wait(queue, tickets[i], &completion, 0) : (int32_t)tickets[i];
        failures += completion.status < 0;
        if (completions)
            completions[i] = completion;
    }
    return failures;
}
