/* The reference for masked atomics. It shares no formula with the library or the software NIC. */
#include "tests/support/masked.h"

#include <stdlib.h>
#include <string.h>

enum {
    WORD_BITS = 64,
    WORDS_MAX = 4,
};

static bool bit_of(const uint64_t *words, size_t bit)
{
    return words[bit / WORD_BITS] >> bit % WORD_BITS & 1;
}

static void set_bit(uint64_t *words, size_t bit, bool value)
{
    words[bit / WORD_BITS] ^= (uint64_t)(bit_of(words, bit) != value) << bit % WORD_BITS;
}

static void reference_add(uint64_t *target, const struct peal_masked *operands, size_t bits)
{
    bool carry = false;

    for (size_t bit = 0; bit < bits; bit++) {
        const int sum = bit_of(target, bit) + bit_of(operands->operand, bit) + carry;

        set_bit(target, bit, sum & 1);
        carry = sum > 1 && !bit_of(operands->mask, bit) && bit % WORD_BITS != WORD_BITS - 1;
    }
}

static void reference_swap(uint64_t *target, const struct peal_masked *operands, size_t bits)
{
    for (size_t bit = 0; bit < bits; bit++)
        if (bit_of(operands->compare_mask, bit) && bit_of(target, bit) != bit_of(operands->expected, bit))
            return;
    for (size_t bit = 0; bit < bits; bit++)
        if (bit_of(operands->mask, bit))
            set_bit(target, bit, bit_of(operands->operand, bit));
}

static uint64_t draw(unsigned short state[3])
{
    const uint64_t high = (uint32_t)jrand48(state);

    return high << 32 | (uint32_t)jrand48(state);
}

/* No bit, every bit, a few or about half. */
static uint64_t draw_mask(unsigned short state[3])
{
    uint64_t mask = draw(state);

    switch (draw(state) % 4) {
    case 0:
        return 0;
    case 1:
        return UINT64_MAX;
    case 2:
        for (int i = 0; i < 3; i++)
            mask &= draw(state);
        return mask;
    default:
        return mask;
    }
}

/* A comparison matches, or fails by one bit. Words past the target's end are junk that must be ignored. */
static struct peal_masked draw_operands(unsigned short state[3], const uint64_t *target, size_t bits)
{
    struct peal_masked operands;

    for (size_t i = 0; i < WORDS_MAX; i++) {
        operands.operand[i] = draw(state);
        operands.mask[i] = draw_mask(state);
        operands.compare_mask[i] = draw_mask(state);
        operands.expected[i] = target[i] ^ (draw(state) & ~operands.compare_mask[i]);
    }
    if (draw(state) % 2) {
        const size_t bit = draw(state) % bits;

        set_bit(operands.compare_mask, bit, true);
        set_bit(operands.expected, bit, !bit_of(target, bit));
    }
    return operands;
}

void check_masked(const char *file, int line, struct end *end, struct peal_remote remote, uint64_t offset,
                  void *target, size_t length, size_t count)
{
    static unsigned short state[3] = {1, 2, 3};
    struct step {
        enum peal_kind kind;
        uint64_t before[WORDS_MAX];
    } *steps = calloc(count, sizeof *steps);
    uint64_t model[WORDS_MAX];

    pattern_fill(model, sizeof model, draw(state));
    memcpy(target, model, length);
    for (size_t i = 0; i < count; i++) {
        const struct peal_masked operands = draw_operands(state, model, 8 * length);
        const bool adds = draw(state) % 2;

        steps[i].kind = adds ? PEAL_MASKED_FETCH_ADD : PEAL_MASKED_COMPARE_SWAP;
        memcpy(steps[i].before, model, length);
        (adds ? reference_add : reference_swap)(model, &operands, 8 * length);
        check_succeeded(file, line, "submitting",
                        (adds ? peal_masked_fetch_add : peal_masked_compare_swap)(end->queue, remote, offset,
                                                                                  &operands, length, i, 0));
    }
    for (size_t i = 0; i < count; i++) {
        const struct peal_completion completion = end_expect(file, line, end, steps[i].kind, 0);

        check_equal(file, line, "the tag", (int64_t)completion.tag, (int64_t)i);
        check_equal(file, line, "the length", (int64_t)completion.length, (int64_t)length);
        if (memcmp(completion.values, steps[i].before, length) != 0)
            check_failed(file, line, "reply %zu, of %zu bytes, differs from the reference", i, length);
    }
    if (memcmp(target, model, length) != 0)
        check_failed(file, line, "the target, of %zu bytes, differs from the reference", length);
    free(steps);
}
