/* Tests of the checker itself: the classic shapes must have exactly the outcomes that C11 gives them. */
#include "ring/base/compiler.h"
#include "tests/stress/ordering/model/model.h"

static _Atomic unsigned x, y;
static unsigned plain;
static unsigned r0, r1, r2, r3;

static void tell_registers(void)
{
    model_outcome(r0 | r1 << 1 | r2 << 2 | r3 << 3);
}

#define THREAD(name, ...)  \
    static void name(void) \
    {                      \
        __VA_ARGS__;       \
    }
#define FENCE(order) atomic_thread_fence(memory_order_##order)
#define LITMUS(name, allowed, ...) \
    SCENARIO(litmus_##name, .threads = {__VA_ARGS__}, .finish = tell_registers, .outcomes = (allowed))

THREAD(x_then_y, store_release(&x, 1), r0 = load_acquire(&y))
THREAD(y_then_x, store_release(&y, 1), r1 = load_acquire(&x))
THREAD(x_fence_y, store_relaxed(&x, 1), FENCE(seq_cst), r0 = load_relaxed(&y))
THREAD(y_fence_x, store_relaxed(&y, 1), FENCE(seq_cst), r1 = load_relaxed(&x))
LITMUS(stores_are_buffered, OUTCOMES(0, 3), x_then_y, y_then_x);
LITMUS(one_fence_leaves_stores_buffered, OUTCOMES(0, 3), x_fence_y, y_then_x);
LITMUS(two_fences_do_not, OUTCOMES(1, 3), x_fence_y, y_fence_x);

THREAD(relaxed_sender, store_relaxed(&x, 1), store_relaxed(&y, 1))
THREAD(releasing_sender, store_relaxed(&x, 1), store_release(&y, 1))
THREAD(fencing_sender, store_relaxed(&x, 1), FENCE(release), store_relaxed(&y, 1))
THREAD(relaxed_receiver, r0 = load_relaxed(&y), r1 = load_relaxed(&x))
THREAD(acquiring_receiver, r0 = load_acquire(&y), r1 = load_relaxed(&x))
THREAD(fencing_receiver, r0 = load_relaxed(&y), FENCE(acquire), r1 = load_relaxed(&x))
LITMUS(a_message_needs_a_release, OUTCOMES(0, 3), acquiring_receiver, relaxed_sender);
LITMUS(a_message_needs_an_acquire, OUTCOMES(0, 3), relaxed_receiver, releasing_sender);
LITMUS(a_message_passes, OUTCOME(0) | OUTCOMES(2, 3), acquiring_receiver, releasing_sender);
LITMUS(a_message_passes_by_fences, OUTCOME(0) | OUTCOMES(2, 3), fencing_receiver, fencing_sender);

THREAD(set_x, store_release(&x, 1))
THREAD(set_y, store_release(&y, 1))
THREAD(see_x_y, r0 = load_acquire(&x), r1 = load_acquire(&y))
THREAD(see_y_x, r2 = load_acquire(&y), r3 = load_acquire(&x))
THREAD(see_x_x, r0 = load_relaxed(&x), r1 = load_acquire(&x))
LITMUS(readers_may_disagree_on_two_stores, OUTCOMES(0, 15), see_x_y, see_y_x, set_x, set_y);
LITMUS(a_reader_never_goes_back, OUTCOME(0) | OUTCOMES(2, 3), see_x_x, set_x);

THREAD(x_one_y_zero, store_release(&x, 1), store_release(&y, 0))
THREAD(y_one_x_zero, store_release(&y, 1), store_release(&x, 0))
THREAD(tell_objects, model_outcome(load_relaxed(&x) | load_relaxed(&y) << 1))
SCENARIO(litmus_both_first_stores_may_win, .threads = {x_one_y_zero, y_one_x_zero}, .finish = tell_objects,
         .outcomes = OUTCOMES(0, 3));

THREAD(add_first, r0 = atomic_fetch_add_explicit(&x, 1, memory_order_relaxed))
THREAD(add_second, r1 = atomic_fetch_add_explicit(&x, 1, memory_order_relaxed))
LITMUS(updates_are_atomic, OUTCOMES(1, 2), add_first, add_second);

THREAD(write_then_fence, plain = 1, FENCE(seq_cst), store_relaxed(&x, 1))
THREAD(read_without_fence, r0 = load_relaxed(&x) && plain)
THREAD(read_after_fence, FENCE(seq_cst), r0 = plain)
SCENARIO(litmus_a_relaxed_flag_races, .threads = {write_then_fence, read_without_fence}, .races = true);
SCENARIO(litmus_fences_alone_race, .threads = {write_then_fence, read_after_fence}, .races = true);
