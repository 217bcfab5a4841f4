/* Decodes the store instruction at which a thread has faulted, and steps the thread over it. x86-64 only. */
#include "tests/lab/nic/model/model.h"

#include <string.h>
#include <ucontext.h>

#ifdef __x86_64__

/* What precedes the opcode, the same whether it came as legacy prefixes or as VEX. */
struct prefixes {
    uint8_t mandatory; /* 0x66, 0xf2, 0xf3 or none */
    bool wide;
    bool high_register;
    bool escaped; /* the opcode is in the 0x0f map */
};

static const uint8_t *decode_prefixes(const uint8_t *code, struct prefixes *prefixes)
{
    static const uint8_t implied[] = {0, 0x66, 0xf3, 0xf2};
    *prefixes = (struct prefixes){0};

    if (code[0] == 0xc4 || code[0] == 0xc5) {
        bool is_long = code[0] == 0xc4;
        uint8_t last = code[is_long ? 2 : 1];
        bool is_256_bits = last & 4;
        if (is_256_bits || (is_long && (code[1] & 0x1f) != 1))
            return NULL;
        *prefixes = (struct prefixes){implied[last & 3], is_long && last & 0x80, !(code[1] & 0x80), true};
        return code + (is_long ? 3 : 2);
    }

    if (*code == 0x66 || *code == 0xf2 || *code == 0xf3)
        prefixes->mandatory = *code++;
    if ((*code & 0xf0) == 0x40) {
        prefixes->wide = *code & 8;
        prefixes->high_register = *code++ & 4;
    }
    prefixes->escaped = *code == 0x0f;
    return code + prefixes->escaped;
}

/* The fault gives the address, so only the length of the operand's encoding matters. */
static size_t memory_operand_bytes(const uint8_t *operand)
{
    unsigned mode = operand[0] >> 6, base = operand[0] & 7;
    bool has_index_byte = base == 4;
    if (has_index_byte)
        base = operand[1] & 7;
    size_t displacement = mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0;
    return 1 + has_index_byte + displacement;
}

static size_t vector_store_bytes(uint8_t opcode, const struct prefixes *prefixes)
{
    switch (opcode) {
    case 0x11: /* movups, movsd, movss */
        return prefixes->mandatory == 0xf2 ? 8 : prefixes->mandatory == 0xf3 ? 4 : 16;
    case 0x29: /* movaps */
    case 0x2b: /* movntps */
        return 16;
    case 0x7f: /* movdqa, movdqu */
    case 0xe7: /* movntdq */
        return prefixes->mandatory ? 16 : 0;
    case 0x7e: /* movd, movq */
        return prefixes->wide ? 8 : 4;
    case 0x13: /* movlps */
    case 0x17: /* movhps */
    case 0xd6: /* movq */
        return 8;
    default:
        return 0;
    }
}

bool store_take(void *signal_context, struct store *store)
{
    static const int general[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                  REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    mcontext_t *machine = &((ucontext_t *)signal_context)->uc_mcontext;
    const uint8_t *start = (const uint8_t *)machine->gregs[REG_RIP];
    struct prefixes prefixes;
    const uint8_t *code = decode_prefixes(start, &prefixes);
    if (!code)
        return false;

    bool swaps = prefixes.escaped && code[0] == 0x38 && code[1] == 0xf1; /* movbe */
    code += swaps;
    uint8_t opcode = *code++;
    unsigned source = (*code >> 3 & 7) + (prefixes.high_register ? 8 : 0);
    const uint8_t *end = code + memory_operand_bytes(code);
    if (swaps) {
        memcpy(store->data, &(uint64_t){htobe64((uint64_t)machine->gregs[general[source]])},
               sizeof(uint64_t));
        store->bytes = prefixes.wide ? 8 : 4;
    } else if (opcode == 0xc7 && !prefixes.escaped) { /* mov of a constant, which is sign-extended */
        int32_t constant;
        memcpy(&constant, end, sizeof constant);
        memcpy(store->data, &(int64_t){constant}, sizeof(int64_t));
        store->bytes = prefixes.wide ? 8 : 4;
        end += sizeof constant;
    } else if (opcode == (prefixes.escaped ? 0xc3 : 0x89)) { /* movnti, mov */
        store->bytes = prefixes.wide ? 8 : 4;
        memcpy(store->data, &machine->gregs[general[source]], sizeof(greg_t));
    } else {
        const uint8_t *vector = (const uint8_t *)&machine->fpregs->_xmm[source];
        store->bytes = prefixes.escaped ? vector_store_bytes(opcode, &prefixes) : 0;
        memcpy(store->data, vector + (opcode == 0x17 ? 8 : 0), store->bytes);
    }
    if (store->bytes)
        machine->gregs[REG_RIP] = (greg_t)end;
    return store->bytes;
}

const bool store_can_be_taken = true;

#else

bool store_take(void *signal_context, struct store *store)
{
    (void)signal_context;
    (void)store;
    return false;
}

const bool store_can_be_taken = false;

#endif
