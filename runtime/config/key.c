/* Looks keys up, and ranks them by their likeness to a name that is wrong. */
#include "runtime/config/key.h"

#include <string.h>

#include "runtime/config/table.h"
#include "runtime/text/quantity.h"
#include "verbs/base/error.h"

enum {
    NAME_MAX_BYTES = 40, /* of a name, only so many are compared */
    PART_MIN_BYTES = 3,
    TYPO_COST = 4,
    LONG_KEY_BYTES = 8, /* two typos in a shorter key make other words: host from port */
};

/* The names that verbs and its tools give to some keys. They are not accepted, only corrected, since their
 * values may be codes. */
static const struct {
    const char *name;
    const char *key;
} foreign_names[] = {
    {"timeout", "ack_timeout"},
    {"retry_cnt", "retry_count"},
    {"rnr_retry", "rnr_retry_count"},
    {"max_rd_atomic", "read_depth"},
    {"sq_psn", "send_psn"},
    {"max_dest_rd_atomic", "responder_depth"},
    {"rq_psn", "receive_psn"},
    {"sl", "service_level"},
    {"tos", "traffic_class"},
    {"tclass", "traffic_class"},
    {"dscp", "traffic_class"},
    {"max_inline_data", "inline_size"},
    {"max_send_wr", "send_depth"},
    {"max_recv_wr", "receive_depth"},
    {"max_send_sge", "send_sge"},
    {"max_recv_sge", "receive_sge"},
    {"tx_depth", "send_depth"},
    {"rx_depth", "receive_depth"},
    {"recv_depth", "receive_depth"},
    {"recv_sge", "receive_sge"},
    {"sq_sig_all", "signal"},
    {"cqe", "cq_entries"},
    {"mtu", "path_mtu"},
};

const struct setting *key_find(struct span name)
{
    for (each_setting(setting, config_settings))
        if (span_is(name, setting->key))
            return setting;
    return NULL;
}

/* The fewest insertions, deletions, changes and swaps of neighbours that turn one into the other. */
static size_t edit_distance(const char *from, const char *to)
{
    const size_t rows = strnlen(from, NAME_MAX_BYTES);
    const size_t columns = strnlen(to, NAME_MAX_BYTES);
    uint8_t cost[NAME_MAX_BYTES + 1][NAME_MAX_BYTES + 1] = {{0}};

    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            cost[i][j] = (uint8_t)(MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            cost[i][j] = (uint8_t)MIN(cost[i][j], cost[i - 1][j - 1] + (from[i - 1] != to[j - 1]));
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
                cost[i][j] = (uint8_t)MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[rows][columns];
}

/* A whole part that is left out or added, as in mtu for path_mtu, counts for little more than one typo. */
static size_t unlikeness(const char *name, const char *key)
{
    const bool part = strlen(name) >= PART_MIN_BYTES && (strstr(key, name) || strstr(name, key));
    const size_t edits = edit_distance(name, key);

    return part ? TYPO_COST + edits : TYPO_COST * edits;
}

/* Writes a name as keys are written, and a foreign name as its key. */
static void fold(struct span name, char folded[NAME_MAX_BYTES + 1])
{
    for (size_t i = 0; i < ARRAY_LENGTH(foreign_names); i++)
        if (span_is(name, foreign_names[i].name))
            name = span_of(foreign_names[i].key);
    memset(folded, 0, NAME_MAX_BYTES + 1);
    for (size_t i = 0; i < MIN(span_length(name), NAME_MAX_BYTES); i++)
        folded[i] = name_fold(name.begin[i]);
}

static const struct setting *key_nearest(struct span name)
{
    const struct setting *nearest = config_settings;
    char folded[NAME_MAX_BYTES + 1];

    fold(name, folded);
    for (each_setting(setting, config_settings))
        if (unlikeness(folded, setting->key) < unlikeness(folded, nearest->key))
            nearest = setting;
    return nearest;
}

const struct setting *key_near_miss(struct span name)
{
    char folded[NAME_MAX_BYTES + 1];

    fold(name, folded);
    for (each_setting(setting, config_settings)) {
        struct span rest = span_of(folded);
        const bool has_unit = span_skip(&rest, setting->key) && span_skip(&rest, "_") && is_unit(rest);

        if (has_unit)
            return setting;
        if (edit_distance(folded, setting->key) <= (strlen(setting->key) < LONG_KEY_BYTES ? 1 : 2))
            return key_nearest(name);
    }
    return NULL;
}

int key_require(struct span name, const struct setting **setting)
{
    *setting = key_find(name);
    if (!*setting)
        return refuse(EINVAL, "\"%.*s\" is not a key; the nearest is %s", SPAN_SHOWN(name),
                      key_nearest(name)->key);
    return 0;
}
