/*
 * The trader: strategy threads send orders over one channel, and the main thread takes the answers. When all
 * are answered, or the gateway has died, it lists what became of each order.
 */
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>

#include "../common.h"
#include "messages.h"

enum {
    STRATEGIES = 4,
    ORDERS_EACH = 500,
    ORDERS = STRATEGIES * ORDERS_EACH,
    BATCH = 32
};

static struct peal_runtime *runtime;
static struct peal_channel gateway;

/* By order ID. */
static bool answered[ORDERS + 1];   /* Written by the main thread. */
static bool never_sent[ORDERS + 1]; /* Written by the order's strategy. */

/*
 * A send that succeeded has reached the gateway's host, which may yet die with it unread: only an answer
 * says more. So the one thing to learn from a send is that it never left.
 */
static int reap_sends(struct peal_queue *queue)
{
    struct peal_completion sends[BATCH];
    const int count = (int)check(peal_reap(queue, sends, BATCH, PEAL_FOREVER));

    for (int i = 0; i < count; i++)
        never_sent[sends[i].tag] = sends[i].flags & PEAL_NEVER_SENT;
    return count;
}

static void *run_strategy(void *first_id)
{
    const uint64_t first = (uintptr_t)first_id;
    struct peal_queue *queue;
    int in_flight = 0;

    check(peal_queue_open(runtime, NULL, &queue));
    for (uint64_t id = first; id < first + ORDERS_EACH; id++) {
        const struct order order = {
            .id = id, .price = 100 + (int64_t)id % 7, .quantity = 10, .symbol = "BELL"};
        int64_t ticket;

        while ((ticket = peal_send_copy(queue, gateway, &order, sizeof order, id, 0)) == -EAGAIN)
            in_flight -= reap_sends(queue);
        if (ticket > 0)
            in_flight++;
        else
            never_sent[id] = true;
        peal_flush(queue);
    }
    while (in_flight > 0) /* Every accepted send completes, whatever happens to the gateway. */
        in_flight -= reap_sends(queue);
    peal_queue_close(queue);
    return NULL;
}

static void take_answers(struct peal_queue *queue)
{
    for (int count = 0; count < ORDERS; count++) {
        struct peal_completion event;

        check(peal_reap(queue, &event, 1, PEAL_FOREVER));
        if (event.kind == PEAL_CLOSED) {
            warnx("lost the gateway: %s", peal_status_text(event.status));
            return;
        }
        const struct answer *answer = event.data;
        if (event.length != sizeof *answer || answer->order_id > ORDERS)
            errx(1, "the gateway sent something that answers no order");
        answered[answer->order_id] = true;
        check(peal_release(queue, &event));
    }
}

static const char *fate_of(int id)
{
    return answered[id] ? "answered" : never_sent[id] ? "never sent" : "unknown";
}

static void list_orders(void)
{
    for (int first = 1, id = 1; id <= ORDERS; id++) {
        if (id == ORDERS || answered[id + 1] != answered[id] || never_sent[id + 1] != never_sent[id]) {
            printf("orders %4d to %4d: %s\n", first, id, fate_of(id));
            first = id + 1;
        }
    }
}

int main(int argc, char **argv)
{
    struct peal_queue *answers;
    pthread_t strategies[STRATEGIES];

    if (argc != 2)
        errx(2, "usage: trader ORDER_ADDRESS");
    runtime = open_runtime(PEAL_CONFIG(.receive_size = MESSAGE_BYTES));
    check(peal_queue_open(runtime, NULL, &answers));
    /* With a buffer for every answer, the gateway never has to wait for this process. */
    check(peal_connect(runtime, argv[1], PEAL_CHANNEL_OPTIONS(.queue = answers, .receive_depth = ORDERS),
                       &gateway));

    for (uintptr_t i = 0; i < STRATEGIES; i++)
        if ((errno = pthread_create(&strategies[i], NULL, run_strategy, (void *)(1 + i * ORDERS_EACH))))
            err(1, "cannot start a strategy");
    take_answers(answers);
    for (int i = 0; i < STRATEGIES; i++)
        pthread_join(strategies[i], NULL);

    list_orders();
    peal_close(runtime);
    return 0;
}
