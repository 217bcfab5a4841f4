/*
 * Atomics, plain and masked, within a pass. The masked ones are worked out a bit at a time from their
 * definition, so that they share no arithmetic with a program under test.
 */
#include "tests/lab/nic/model/model.h"

#include <limits.h>
#include <string.h>
#include <sys/param.h>

enum {
    WORD_BYTES = sizeof(uint64_t),
    WORD_BITS = WORD_BYTES * CHAR_BIT,
};

/* The order of the operands in a WQE. */
enum operand {
    ADD = 0,
    BOUNDARY = 1,
    SWAP = 0,
    COMPARE = 1,
    SWAP_MASK = 2,
    COMPARE_MASK = 3,
};

/* Host-order words. A 4-byte value is the low half of the first. */
struct value {
    uint64_t words[MAX_ATOMIC_BYTES / WORD_BYTES];
};

static enum nic_atomic_operation operation_of(uint8_t opcode)
{
    if (is_masked_atomic(opcode))
        return opcode == MLX5_OPCODE_ATOMIC_MASKED_CS ? NIC_MASKED_COMPARE_SWAP : NIC_MASKED_FETCH_ADD;
    return opcode == MLX5_OPCODE_ATOMIC_CS ? NIC_COMPARE_SWAP : NIC_FETCH_ADD;
}

bool atomic_is_supported(uint8_t opcode, uint32_t bytes)
{
    const struct nic_settings *settings = &nic.settings;
    return settings->atomics && settings->atomic_operations & operation_of(opcode) &&
           settings->atomic_sizes & bytes;
}

uint32_t atomic_operand_bytes(uint8_t opcode, uint32_t bytes)
{
    return MAX(SEGMENT_BYTES, bytes * (opcode == MLX5_OPCODE_ATOMIC_MASKED_CS ? MAX_ATOMIC_OPERANDS : 2));
}

static struct value operand(const struct packet *request, enum operand which)
{
    struct value value = {0};
    const uint8_t *bytes = request->operands + (size_t)which * request->length;
    for (uint32_t i = 0; i < request->length; i++)
        value.words[i / WORD_BYTES] = value.words[i / WORD_BYTES] << CHAR_BIT | bytes[i];
    return value;
}

static unsigned bit_of(const struct value *value, uint32_t bit)
{
    return value->words[bit / WORD_BITS] >> bit % WORD_BITS & 1;
}

static void set_bit(struct value *value, uint32_t bit, uint64_t to)
{
    uint64_t *word = &value->words[bit / WORD_BITS];
    *word = (*word & ~(UINT64_C(1) << bit % WORD_BITS)) | to << bit % WORD_BITS;
}

static struct value masked_add(const struct packet *request, struct value target)
{
    struct value add = operand(request, ADD), boundary = operand(request, BOUNDARY);
    uint32_t last_word = (request->length - 1) / WORD_BYTES;
    unsigned carry = 0;
    for (uint32_t step = 0; step < request->length * CHAR_BIT; step++) {
        uint32_t word = nic.settings.carry_to_previous_word ? last_word - step / WORD_BITS : step / WORD_BITS;
        uint32_t bit = word * WORD_BITS + step % WORD_BITS;
        unsigned sum = bit_of(&target, bit) + bit_of(&add, bit) + carry;
        set_bit(&target, bit, sum & 1);
        carry = bit_of(&boundary, bit) ? 0 : sum >> 1;
    }
    return target;
}

static struct value masked_swap(const struct packet *request, struct value target)
{
    struct value swap = operand(request, SWAP), swap_mask = operand(request, SWAP_MASK);
    struct value compare = operand(request, COMPARE), compare_mask = operand(request, COMPARE_MASK);
    for (uint32_t bit = 0; bit < request->length * CHAR_BIT; bit++)
        if (bit_of(&compare_mask, bit) && bit_of(&target, bit) != bit_of(&compare, bit))
            return target;
    for (uint32_t bit = 0; bit < request->length * CHAR_BIT; bit++)
        if (bit_of(&swap_mask, bit))
            set_bit(&target, bit, bit_of(&swap, bit));
    return target;
}

static struct value outcome(const struct packet *request, struct value target)
{
    switch (operation_of(request->opcode)) {
    case NIC_MASKED_FETCH_ADD:
        return masked_add(request, target);
    case NIC_MASKED_COMPARE_SWAP:
        return masked_swap(request, target);
    case NIC_FETCH_ADD:
        return (struct value){{target.words[0] + operand(request, ADD).words[0]}};
    default:
        return target.words[0] == operand(request, COMPARE).words[0] ? operand(request, SWAP) : target;
    }
}

static void update_half_word(const struct packet *request, void *target, uint8_t *old)
{
    uint32_t *half = target, seen = __atomic_load_n(half, __ATOMIC_RELAXED), wanted;
    do
        wanted = (uint32_t)outcome(request, (struct value){{seen}}).words[0];
    while (!__atomic_compare_exchange_n(half, &seen, wanted, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    memcpy(old, &seen, sizeof seen);
}

static void update_word(const struct packet *request, void *target, uint8_t *old)
{
    uint64_t *word = target, seen = __atomic_load_n(word, __ATOMIC_RELAXED), wanted;
    do
        wanted = outcome(request, (struct value){{seen}}).words[0];
    while (!__atomic_compare_exchange_n(word, &seen, wanted, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    memcpy(old, &seen, sizeof seen);
}

static void update_words(const struct packet *request, void *target, uint8_t *old)
{
    struct value before = {0};
    memcpy(&before, target, request->length);
    struct value after = outcome(request, before);
    for (uint32_t i = 0; i < request->length / WORD_BYTES; i++)
        if (after.words[i] != before.words[i])
            __atomic_store_n((uint64_t *)target + i, after.words[i], __ATOMIC_SEQ_CST);
    memcpy(old, &before, request->length);
}

/*
 * Several processes may have registered the same shared memory, and no instruction updates 32 bytes. Plain
 * atomics do without the lock, so that a process which is stopped while it holds it cannot stall them.
 */
void atomic_execute(const struct packet *request, void *target, uint8_t old[MAX_ATOMIC_BYTES])
{
    bool masked = is_masked_atomic(request->opcode);
    if (masked)
        fabric_lock();
    if (request->length < WORD_BYTES)
        update_half_word(request, target, old);
    else if (request->length == WORD_BYTES)
        update_word(request, target, old);
    else
        update_words(request, target, old);
    if (masked)
        fabric_unlock();
}

/*
 * A reply travels in host order. Only one of 8 bytes may be delivered so; others are big-endian word by word.
 */
void atomic_order_reply(uint8_t *reply, uint32_t bytes)
{
    if (bytes == WORD_BYTES && !nic.settings.big_endian_atomics)
        return;
    uint32_t *half = (void *)reply;
    uint64_t *words = (void *)reply;
    if (bytes < WORD_BYTES)
        *half = htobe32(*half);
    for (uint32_t i = 0; i < bytes / WORD_BYTES; i++)
        words[i] = htobe64(words[i]);
}
