/*
 * peal's one use of liburcu. The bp flavour asks nothing of a host that uses liburcu too, but it aborts in
 * two places, and peal keeps out of both:
 *
 * - Its wait for a grace period aborts if membarrier() is refused, which a filter can begin to do at any
 *   moment. So peal makes that call itself, and looks at the read sections of its own pollers.
 * - Registering a thread aborts if a mapping fails. So a thread is registered only where that can be ruled
 *   out, and never by a pass. Any other thread counts its read sections in the poller.
 *
 * Of liburcu's inline code, only functions that it offers to callers of any licence are used.
 */
#include "pollers/poller/queue_table.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <urcu/static/urcu-bp.h>

#include "ring/base/sanitizer.h"
#include "verbs/base/error.h"

enum {
    SPARE_BYTES = 1 << 20, /* far more than liburcu maps for a thread */
};

/* ThreadSanitizer cannot see liburcu's barriers, so it is told what they mean. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
static char grace_period;
#define annotate_leave() __tsan_release(&grace_period)
#define annotate_synchronized() __tsan_acquire(&grace_period)
#else
#define annotate_leave() ((void)0)
#define annotate_synchronized() ((void)0)
#endif

/*
 * A child may inherit liburcu with its locks held. The calls that prevent this are the host's to make, and
 * deadlock if made twice. So a child registers no thread.
 */
static bool is_forked;

static void note_fork(void)
{
    is_forked = true;
}

static __attribute__((constructor)) void watch_for_forks(void)
{
    (void)pthread_atfork(NULL, NULL, note_fork);
}

/* Under a limit, another thread could take the last of the memory just after the trial. */
static bool has_memory_to_spare(void)
{
    struct rlimit space;
    struct rlimit data;

    if (getrlimit(RLIMIT_AS, &space) != 0 || space.rlim_cur != RLIM_INFINITY ||
        getrlimit(RLIMIT_DATA, &data) != 0 || data.rlim_cur != RLIM_INFINITY)
        return false;

    void *trial = mmap(NULL, SPARE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return trial != MAP_FAILED && munmap(trial, SPARE_BYTES) == 0;
}

void queue_table_register_thread(void)
{
    if (!URCU_TLS(urcu_bp_reader) && !is_forked && has_memory_to_spare())
        urcu_bp_register();
}

/*
 * READER: enter the read section first, and load the table second. The thread that frees a table pays for the
 * ordering with membarrier(), as for HOLD in region.h, so here only the compiler needs restraining.
 */
void queue_table_enter(struct poller *poller)
{
    const uint32_t depth = load_relaxed(&poller->unregistered_depth);
    const struct urcu_bp_reader *reader = URCU_TLS(urcu_bp_reader);

    if (likely(depth == 0 && reader)) {
        /* This is liburcu's read lock, less the part that registers a thread. */
        _urcu_bp_read_lock_update(reader->ctr);
        store_relaxed(&poller->reader, reader);
    } else {
        store_relaxed(&poller->unregistered_depth, depth + 1);
    }
    atomic_signal_fence(memory_order_seq_cst);
}

void queue_table_leave(struct poller *poller)
{
    const uint32_t depth = load_relaxed(&poller->unregistered_depth);

    annotate_leave();
    atomic_signal_fence(memory_order_seq_cst);
    if (likely(depth == 0))
        _urcu_bp_read_unlock();
    else
        store_relaxed(&poller->unregistered_depth, depth - 1);
}

/* liburcu keeps a reader's state mapped after the thread has ended, and writes it without C11's atomics. */
__attribute__((no_sanitize("thread"))) bool queue_table_is_entered(const struct poller *poller)
{
    const struct urcu_bp_reader *reader = load_relaxed(&poller->reader);
    const bool is_entered = load_relaxed(&poller->unregistered_depth) > 0 ||
                            (reader && CMM_LOAD_SHARED(reader->ctr) & URCU_BP_GP_CTR_NEST_MASK);

    annotate_synchronized();
    return is_entered;
}

static int replace(struct poller *poller, struct ring_pair *added, const struct ring_pair *removed,
                   struct fifo *replaced)
{
    struct queue_table *old = load_relaxed(&poller->queue_table);
    const uint32_t old_count = old ? old->count : 0;
    struct queue_table *fresh = malloc(sizeof *fresh + (old_count + 1) * sizeof(void *));

    if (!fresh)
        return refuse(ENOMEM, "no memory for a poller's table of queues");
    fresh->count = 0;
    for (uint32_t i = 0; i < old_count; i++)
        if (old->pairs[i] != removed)
            fresh->pairs[fresh->count++] = old->pairs[i];
    if (added)
        fresh->pairs[fresh->count++] = added;
    if (fresh->count == 0) {
        free(fresh);
        fresh = NULL;
    }
    /*
     * TABLE: a table and its pairs are built before they can be found. Pairs with ring_pairs.c and untaken.c.
     */
    store_release(&poller->queue_table, fresh);
    poller_find_lone_source(poller);
    if (old)
        fifo_push(replaced, &old->node);
    return 0;
}

int queue_table_add(struct poller *poller, struct ring_pair *pair, struct fifo *replaced)
{
    return replace(poller, pair, NULL, replaced);
}

int queue_table_remove(struct poller *poller, const struct ring_pair *pair, struct fifo *replaced)
{
    return replace(poller, NULL, pair, replaced);
}

void queue_table_free_all(struct fifo *replaced)
{
    for (struct fifo_node *node; (node = fifo_pop(replaced));)
        free(container_of(node, struct queue_table, node));
}
