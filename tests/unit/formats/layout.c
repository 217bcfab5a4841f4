/* The memory that two processes share has the recorded offsets and numbers. */
#include "tests/unit/formats/sample.h"

#include <stdio.h>
#include <stdlib.h>

#include "verbs/shm/format.h"
#include "verbs/soft/responder.h"

#define VALUE(expression) fprintf(out, "%s = %zu\n", #expression, (size_t)(expression))
#define FIELD(type, member)                                                                     \
    fprintf(out, "%s.%s: %zu bytes at %zu\n", #type, #member, sizeof((struct type *)0)->member, \
            offsetof(struct type, member))

static void print_area(FILE *out)
{
    VALUE(SHM_FORMAT);
    VALUE(shm_area_bytes());
    FIELD(shm_area, reader_asleep);
    FIELD(shm_area, beats);
    FIELD(shm_area, retirement);
    VALUE(sizeof(struct shm_area));
    FIELD(ring, consumed);
    FIELD(ring, bytes[0]);
    VALUE(RING_LINE_BYTES);
    VALUE(RING_ORIGIN);
    VALUE(COUNTER_ORIGIN);
    VALUE(SHM_RING_BYTES);
    VALUE(SHM_CHUNK_BYTES);
    VALUE(RESPONDER_DEPTH);
}

static void print_record(FILE *out)
{
    FIELD(shm_record, mark.batch_end);
    FIELD(shm_record, type);
    FIELD(shm_record, flags);
    FIELD(shm_record, length);
    FIELD(shm_record, address);
    FIELD(shm_record, count);
    FIELD(shm_record, details.key);
    FIELD(shm_record, details.offset);
    FIELD(shm_record, details.size);
    FIELD(shm_record, details.operand);
    FIELD(shm_record, details.immediate);
    FIELD(shm_record, details.expected);
    VALUE(shm_record_bytes(RECORD_MESSAGE, 1));
    VALUE(shm_record_bytes(RECORD_MESSAGE, 256));
    VALUE(shm_record_bytes(RECORD_MESSAGE, 257));
    VALUE(shm_record_bytes(RECORD_CREDIT, 0));
    VALUE(shm_record_bytes(RECORD_SEND, 1));
    VALUE(shm_record_bytes(RECORD_HELLO, 0));
    FIELD(masked_operands, operand);
    FIELD(masked_operands, mask);
    FIELD(masked_operands, expected);
    FIELD(masked_operands, compare_mask);
}

static void print_numbers(FILE *out)
{
    VALUE(RECORD_MESSAGE);
    VALUE(RECORD_CREDIT);
    VALUE(RECORD_SEND);
    VALUE(RECORD_WRITE);
    VALUE(RECORD_NOTIFY);
    VALUE(RECORD_READ);
    VALUE(RECORD_FETCH_ADD);
    VALUE(RECORD_COMPARE_SWAP);
    VALUE(RECORD_MASKED_FETCH_ADD);
    VALUE(RECORD_MASKED_COMPARE_SWAP);
    VALUE(RECORD_FORFEIT);
    VALUE(RECORD_ACK);
    VALUE(RECORD_DATA);
    VALUE(RECORD_CLOSE);
    VALUE(RECORD_HELLO);
    VALUE(RECORD_MOVE);
    VALUE(MOVE_ASK);
    VALUE(MOVE_FOLLOW);
    VALUE(MOVE_STAY);
    VALUE(MOVE_ARRIVE);
    VALUE(RECORD_EARLY);
    VALUE(RECORD_NUMBERED);
    VALUE(RECORD_MORE);
    VALUE(RECORD_IMMEDIATE);
    VALUE(RECORD_WANTS_ACK);
    VALUE(RECORD_INVALIDATE);
    VALUE(CLOSE_ORDERLY);
    VALUE(CLOSE_FAILED);
    VALUE(CLOSE_ACCESS);
    VALUE(CLOSE_TOO_LONG);
}

Test(layout, shm_link)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    CHECK(out);
    print_area(out);
    print_record(out);
    print_numbers(out);
    CHECK_EQ(fclose(out), 0);
    check_text_sample(SAMPLES "shm-link.txt", text);
    free(text);
}
