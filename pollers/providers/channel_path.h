/* The part of a provider's struct path that its channels use: submitting, posting and flushing. */
#pragma once

#include "pollers/channel/events.h"
#include "pollers/queue/submit.h"

/* clang-format off */
#define CHANNEL_PATH {send_copy, send_slice, write_copy, write_slice, read_slice}, take_send_copy, take_write_copy, take_keyed_copy, post, ring_nop, .flush = flush
/* clang-format on */
