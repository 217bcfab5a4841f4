/* For the library's parsers: how a refusal must look, and frames that get past the checksum. */
#pragma once

#include "tests/unit/fuzz/common/fuzz.h"
#include "verbs/base/error.h"
#include "verbs/endpoint.h"
#include "verbs/net/wire.h"

enum {
    FRAMING_BYTES = WIRE_HEADER_BYTES + sizeof(uint32_t), /* with the checksum */
};

/* Whether a call succeeds. If it does not, it must give an errno and a message. */
#define ACCEPTS(call) (error_set(""), is_accepted(call))

bool is_accepted(int64_t result);

/*
 * Makes the input a sound frame of this type, with its own bytes as the fields, and likewise any endpoint
 * inside it. Returns the length of `wire->bytes`.
 */
size_t frame_repair(struct wire *wire, enum wire_type type, const uint8_t *bytes, size_t length);

struct endpoint sample_endpoint(enum fabric fabric);
