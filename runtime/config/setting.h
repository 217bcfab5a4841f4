/* One option: where its struct keeps it, its default, and the values that it takes. */
#pragma once

#include "runtime/text/text.h"

enum {
    AUTOMATIC = -1, /* a default that depends on the device, the peer or another option */
};

enum setting_kind {
    SETTING_NUMBER,
    SETTING_POWER_OF_TWO,
    SETTING_DURATION,
    SETTING_CHOICE, /* one of `words` */
    SETTING_SET,    /* any of `words`, as bits */
    SETTING_SWITCH, /* a `bit` that is set to depart from the default */
    SETTING_TEXT,
};

struct setting {
    const char *key;
    const char *field_name;
    size_t offset;
    size_t channel_offset; /* in struct peal_channel_options; 0 if a channel cannot override it */
    enum setting_kind kind;
    uint32_t bit;
    int64_t fallback;
    int64_t minimum;
    int64_t maximum;
    int64_t zero; /* what the field holds for an explicit zero, since 0 takes the default */
    const struct word *words;
    int (*check)(const char *text); /* for text with a syntax of its own; sets the message */
    const char *help;
};

/* `field` is the address of the setting's field in an option struct. */

size_t setting_bytes(const struct setting *setting);
bool setting_is_given(const struct setting *setting, const void *field);
/* Not given, and with no fixed default. */
bool setting_is_automatic(const struct setting *setting, const void *field);
void setting_clear(const struct setting *setting, void *field);

/* A number as it is meant: the default if none is given, and 0 for an explicit zero. */
int64_t setting_number(const struct setting *setting, const void *field);
void setting_put_number(const struct setting *setting, void *field, int64_t number);
bool setting_allows(const struct setting *setting, int64_t number);

const char *setting_text(const void *field);
void setting_put_text(void *field, const char *text);
