/* Applies settings, given as text, to the channels of a pair on the software NIC. */
#pragma once

#include "tests/unit/config/common.h"
#include "tests/unit/support/lab.h"

enum scope {
    AS_RUNTIME_DEFAULT,
    AS_CHANNEL_OVERRIDE,
};

#define each_scope(scope)                  \
    enum scope scope = AS_RUNTIME_DEFAULT; \
    (scope) <= AS_CHANNEL_OVERRIDE;        \
    (scope)++

struct peal_channel_options channel_options_of(const char *text);
/* Options that give both ends these settings. */
struct pair_options pair_options_of(enum scope scope, const char *text);
/* Opens the pair anew, with direct pollers and these settings at both ends. */
void reopen_with(struct pair *pair, enum scope scope, const char *text);
