/* What follows a handshake, outside any frame: a control socket's records, and the credit word of a NIC. */
#include "tests/unit/formats/sample.h"

#include "pollers/state/work.h"
#include "runtime/connect/socket/control_record.h"

Test(unframed, control_socket_records)
{
    const enum control_record_kind kinds[] = {CONTROL_RECORD_BEAT, CONTROL_RECORD_JOIN,
                                              CONTROL_RECORD_GOODBYE, CONTROL_RECORD_FAILED};
    struct control_record_bytes records[COUNT_OF(kinds)];

    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        records[i] = control_record_encode(kinds[i], 0x11121314, 0x21222324);
    check_round_trip(SAMPLES "control-records.hex", records, sizeof records);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const struct control_record read = control_record_decode(records[i]);
        CHECK(read.kind == kinds[i] && read.to == 0x11121314 && read.from == 0x21222324);
    }
}

/* One channel plays both ends. It has only what its credits touch. */
Test(unframed, credit_word)
{
    struct channel channel = {.words.outbound.credits = credit_word_of(0x01020304)};

    check_round_trip(SAMPLES "credit.hex", &channel.words.outbound, sizeof channel.words.outbound.credits);
    CHECK_EQ(channel_credit_limit(&channel), 0);
    channel.words.inbound = channel.words.outbound;
    CHECK_EQ(channel_credit_limit(&channel), 0x01020304);
}
