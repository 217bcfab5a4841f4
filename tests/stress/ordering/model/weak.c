/*
 * The memory model: C11's releases, acquires and fences, without load buffering.
 *
 * An atomic object keeps every value that it has had, in modification order. A load may read any that is no
 * older than the newest which its thread has seen, or has learnt that another has. A store may go anywhere
 * after that one.
 */
#include <stdatomic.h>
#include <string.h>

#include "tests/stress/ordering/model/checker.h"

enum {
    OBJECTS_MAX = 8192,
    VALUES_MAX = 24,
    SPINS_MAX = 1000,
};

/*
 * Sequential fences pass on what has been seen, which limits stale reads, but they make nothing happen
 * before.
 */
struct view {
    struct clock happened;
    struct clock seen;
};

struct value {
    uint64_t bits;
    struct view released;
    struct clock first_seen; /* when each thread wrote it or first read it; 0 if never */
    uint32_t serial;         /* the object's `stores` before it */
    struct site *store;      /* NULL for the first */
    int writer;
    bool is_update; /* nothing may come between it and the one before */
};

struct object {
    uintptr_t address;
    uint32_t writers; /* a bit for each thread that has stored to it, in any execution */
    uint32_t readers;
    bool is_abridged;
    uint64_t execution; /* the one that the rest is about */
    uint32_t stores;
    uint32_t count;
    struct value values[VALUES_MAX];
};

struct thread_state {
    struct view view;
    struct view at_fence;   /* what a relaxed store releases */
    struct view acquirable; /* what an acquire fence would add */
    const struct site *last_site;
    const struct object *last_object;
    uint64_t last_bits;
    uint32_t spins;
};

/* One operation. */
struct step {
    struct site *site;
    struct object *object;
    uint64_t expected;
};

static struct object objects[OBJECTS_MAX];
static struct thread_state states[THREAD_SLOTS];
static uint64_t execution;

static uint8_t strength_of(uint8_t order, uint8_t operation)
{
    const uint8_t both = operation == OPERATION_LOAD    ? STRENGTH_ACQUIRE
                         : operation == OPERATION_STORE ? STRENGTH_RELEASE
                                                        : STRENGTH_ACQUIRE | STRENGTH_RELEASE;

    switch (order) {
    case memory_order_acquire:
        return STRENGTH_ACQUIRE;
    case memory_order_release:
        return STRENGTH_RELEASE;
    case memory_order_acq_rel:
        return both;
    case memory_order_seq_cst:
        return operation == OPERATION_FENCE ? both | STRENGTH_SEQUENTIAL : both;
    default:
        return 0;
    }
}

uint8_t site_strength(const struct site *site)
{
    return strength_of(site->order, site->operation) & ~site->dropped;
}

static void join_clock(struct clock *into, const struct clock *other)
{
    for (int i = 0; i < THREAD_SLOTS; i++)
        if (into->of[i] < other->of[i])
            into->of[i] = other->of[i];
}

static void join(struct view *into, const struct view *other)
{
    join_clock(&into->happened, &other->happened);
    join_clock(&into->seen, &other->seen);
}

static void tick(int thread)
{
    states[thread].view.happened.of[thread]++;
    states[thread].view.seen.of[thread]++;
}

void weak_begin_execution(void)
{
    execution++;
    for (int i = 0; i < THREAD_SLOTS; i++) {
        states[i] = (struct thread_state){0};
        tick(i);
    }
}

void weak_join_all(void)
{
    for (int i = 0; i < THREADS_MAX; i++)
        join(&states[FINISHER].view, &states[i].view);
}

const struct clock *weak_happened(void)
{
    return &states[running].view.happened;
}

static struct object *object_at(const volatile void *address, size_t size)
{
    const uintptr_t canonical = plain_canonical(address);
    size_t index = hash_address(canonical);
    struct object *object;

    for (uint32_t left = OBJECTS_MAX; (object = &objects[index++ % OBJECTS_MAX])->address != canonical;
         left--) {
        if (!object->address)
            break;
        if (left == 0)
            out_of("atomic objects");
    }
    object->address = canonical;
    if (object->execution != execution || running == FINISHER) {
        object->execution = execution;
        object->count = object->stores = 1;
        object->values[0] = (struct value){0};
    }

    /*
     * A ring's mark may be payload on another lap. A plain write hides every earlier value: if it is not
     * ordered with the atomic accesses on both sides of it, that is reported as a race.
     */
    uint64_t bits = 0;
    memcpy(&bits, (const void *)address, size);
    if (bits != object->values[object->count - 1].bits) {
        object->count = 1;
        object->values[0] = (struct value){.bits = bits};
    }
    return object;
}

/* The oldest value that this thread may still read. */
static uint32_t floor_of(const struct object *object)
{
    const struct clock *seen = &states[running].view.seen;

    for (uint32_t index = object->count - 1; index > 0; index--)
        for (int i = 0; i < THREAD_SLOTS; i++)
            if (object->values[index].first_seen.of[i] - 1 < seen->of[i])
                return index;
    return 0;
}

static bool is_updated(const struct object *object, uint32_t index)
{
    return index + 1 < object->count && object->values[index + 1].is_update;
}

static bool would_write(const struct step *step, uint64_t bits)
{
    return step->site->operation == OPERATION_COMPARE_EXCHANGE ? bits == step->expected
                                                               : step->site->operation != OPERATION_LOAD;
}

/*
 * Picks a value to read, or to store after. Waiting is offered only where an earlier execution has shown that
 * another thread may write, which is why insert() restarts the search when it meets a new writer.
 */
static uint32_t pick(const struct step *step)
{
    struct object *object = step->object;
    const bool reads = step->site->operation != OPERATION_STORE;

    object->readers |= (uint32_t)(reads && running != FINISHER) << running;
    if (object->is_abridged && __builtin_popcount(object->readers | object->writers) > 1)
        out_of("values for one atomic object");
    for (uint32_t first_serial = 0;; await_change(&object->stores)) {
        const bool may_wait = reads && object->writers & others_alive();
        uint32_t options[VALUES_MAX];
        uint32_t count = 0;

        for (uint32_t index = object->count, floor = floor_of(object); index-- > floor;)
            if (object->values[index].serial >= first_serial &&
                !(would_write(step, object->values[index].bits) && is_updated(object, index)))
                options[count++] = index;
        if (count + may_wait == 0)
            drop_execution();

        const uint32_t choice = choose(count + may_wait);
        if (choice < count)
            return options[choice];
        first_serial = object->stores;
    }
}

static bool is_foreign(const struct value *value)
{
    return value->store && value->writer != running;
}

static uint64_t read_value(const struct step *step, uint32_t index, uint8_t strength)
{
    struct thread_state *state = &states[running];
    struct value *value = &step->object->values[index];

    if (!value->first_seen.of[running])
        value->first_seen.of[running] = state->view.seen.of[running];
    join(strength & STRENGTH_ACQUIRE ? &state->view : &state->acquirable, &value->released);
    if (is_foreign(value)) {
        step->site->matters |= STRENGTH_ACQUIRE;
        value->store->matters |= STRENGTH_RELEASE;
    }
    trace_add(step->site, value->bits, index + 1 < step->object->count);
    return value->bits;
}

static void insert(struct object *object, uint32_t after, struct value value)
{
    const uint32_t self = (uint32_t)(running != FINISHER) << running;

    if (object->count == VALUES_MAX) {
        /* A counter that is one thread's own needs no past. */
        object->is_abridged = true;
        memmove(object->values, object->values + 1, --object->count * sizeof value);
        after--;
    }
    if (self & ~object->writers && object->readers & ~self)
        search_again();
    object->writers |= self;
    value.writer = running;
    value.serial = object->stores++;
    value.first_seen.of[running] = states[running].view.seen.of[running];
    memmove(&object->values[after + 2], &object->values[after + 1],
            (object->count++ - after - 1) * sizeof value);
    object->values[after + 1] = value;
}

static void write_value(const struct step *step, uint32_t after, uint64_t bits, const volatile void *address,
                        size_t size)
{
    const struct thread_state *state = &states[running];
    struct object *object = step->object;
    struct value value = {
        .bits = size < sizeof bits ? bits & ((UINT64_C(1) << 8 * size) - 1) : bits,
        .released = site_strength(step->site) & STRENGTH_RELEASE ? state->view : state->at_fence,
        .store = step->site,
        .is_update = step->site->operation != OPERATION_STORE,
    };

    /* An update continues the release sequence of what it read. */
    if (value.is_update)
        join(&value.released, &object->values[after].released);
    else
        trace_add(step->site, value.bits, after + 1 < object->count);
    plain_access(address, size, ACCESS_ATOMIC_WRITE, NULL);
    insert(object, after, value);
    memcpy((void *)address, &object->values[object->count - 1].bits, size);
}

static uint64_t combine(uint8_t operation, uint64_t held, uint64_t operand)
{
    switch (operation) {
    case OPERATION_ADD:
        return held + operand;
    case OPERATION_OR:
        return held | operand;
    case OPERATION_AND:
        return held & operand;
    default:
        return operand;
    }
}

#define PASS_THROUGH(type)                                                                              \
    do {                                                                                                \
        volatile __typeof__(type) *word = (volatile void *)address;                                     \
        type held = __atomic_load_n(word, __ATOMIC_SEQ_CST);                                            \
        while (would_write(step, held) &&                                                               \
               !__atomic_compare_exchange_n(word, &held,                                                \
                                            (type)combine(step->site->operation, held, operand), false, \
                                            __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))                        \
            continue;                                                                                   \
        return held;                                                                                    \
    } while (false)

static uint64_t pass_through(const struct step *step, const volatile void *address, size_t size,
                             uint64_t operand)
{
    if (size == 1)
        PASS_THROUGH(uint8_t);
    if (size == 2)
        PASS_THROUGH(uint16_t);
    if (size == 4)
        PASS_THROUGH(uint32_t);
    PASS_THROUGH(uint64_t);
}

/* A spin that sees a new value on a later turn is like one that sees it on the first, which is tried too. */
static bool is_spinning(const struct step *step)
{
    struct thread_state *state = &states[running];

    if (step->site->operation != OPERATION_LOAD || step->site != state->last_site ||
        step->object != state->last_object) {
        state->last_site = step->site;
        state->last_object = step->object;
        state->spins = 0;
        return false;
    }
    if (++state->spins == SPINS_MAX)
        drop_execution();
    return true;
}

static uint64_t perform(struct step step, const volatile void *address, size_t size, uint64_t operand)
{
    const struct site *site = step.site;

    if (running == NO_THREAD)
        return pass_through(&step, address, size, operand);
    step.object = object_at(address, size);
    if (running != FINISHER && is_spinning(&step))
        return states[running].last_bits;

    const uint32_t index = pick(&step);
    const uint64_t held = states[running].last_bits = step.object->values[index].bits;
    const bool writes = would_write(&step, held);
    if (site->operation != OPERATION_STORE) {
        const bool failed = site->operation == OPERATION_COMPARE_EXCHANGE && !writes;
        read_value(&step, index,
                   site_strength(site) & (failed ? strength_of(site->failure_order, OPERATION_LOAD) : 0xff));
        plain_access(address, size, ACCESS_ATOMIC_READ, NULL);
    }
    if (writes)
        write_value(&step, index, combine(site->operation, held, operand), address, size);
    tick(running);
    return held;
}

uint64_t model_atomic(struct site *site, const volatile void *object, size_t size, uint64_t operand)
{
    return perform((struct step){.site = site}, object, size, operand);
}

bool model_compare_exchange(struct site *site, volatile void *object, size_t size, void *expected,
                            uint64_t desired)
{
    struct step step = {.site = site};

    plain_access(expected, size, ACCESS_READ, __builtin_return_address(0));
    memcpy(&step.expected, expected, size);

    const uint64_t held = perform(step, object, size, desired);
    if (held == step.expected)
        return true;
    plain_access(expected, size, ACCESS_WRITE, __builtin_return_address(0));
    memcpy(expected, &held, size);
    return false;
}

/* Sequential fences have one order, as if each updated the same object. */
static void take_turn(struct site *site)
{
    static const uint8_t turns;
    const struct step step = {.site = site, .object = object_at(&turns, sizeof turns)};
    const uint32_t index = pick(&step);
    struct clock *seen = &states[running].view.seen;

    join_clock(seen, &step.object->values[index].released.seen);
    insert(step.object, index, (struct value){.released.seen = *seen, .is_update = true});
}

void model_fence(struct site *site)
{
    const uint8_t strength = site_strength(site);

    if (running == NO_THREAD || running == FINISHER) {
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
        return;
    }

    struct thread_state *state = &states[running];
    site->matters = strength_of(site->order, site->operation);
    state->last_site = NULL;
    if (strength & STRENGTH_ACQUIRE)
        join(&state->view, &state->acquirable);
    if (strength & STRENGTH_SEQUENTIAL)
        take_turn(site);
    if (strength & STRENGTH_RELEASE)
        state->at_fence = state->view;
    trace_add(site, 0, false);
    tick(running);
}
