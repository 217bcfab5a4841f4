/*
 * Reads an INI file with inih, which tells headings from keys and finds the lines that are neither.
 *
 * inih holds 200 bytes of a line and knows nothing of quotes, and Debian's takes its comment marks and
 * continuation lines from variables that belong to the application. So it gets each line trimmed, without its
 * comment and its value.
 */
#include <ini.h>
#include <peal/config.h>
#include <stdio.h>
#include <stdlib.h>

#include "ring/base/cancel.h"
#include "runtime/config/draft.h"
#include "runtime/config/file.h"
#include "runtime/config/key.h"
#include "runtime/config/value.h"
#include "verbs/base/error.h"

#define COMMENT_MARKS "#;"

struct parse {
    struct draft draft;
    const char *path;
    struct span rest;
    struct span value; /* of the current line */
    uint32_t line_number;
    int result; /* a failure ends the reading, so it is the current line's */
};

/* A line ends in LF, CRLF or CR. Converting a file twice gives CR CR LF. */
static struct span take_line(struct span *rest)
{
    const struct span line = {rest->begin, span_find(*rest, "\r\n")};

    rest->begin = line.end;
    if (!span_skip(rest, "\r\r\n") && !span_skip(rest, "\r\n") && !span_skip(rest, "\r"))
        span_skip(rest, "\n");
    return line;
}

/* A mark needs a space or a closing quote before it, or else `read;write` would quietly mean `read`. */
static struct span without_comment(struct span text)
{
    const char *quoted_end = value_quoted_end(span_trim(text));
    const char *mark = quoted_end ? quoted_end : text.begin;

    for (; (mark = span_find((struct span){mark, text.end}, COMMENT_MARKS)) < text.end; mark++) {
        const struct span before = span_trim((struct span){text.begin, mark});

        if (mark == quoted_end || before.end < mark || span_length(before) == 0)
            return before;
    }
    return span_trim(text);
}

static char *next_line(char *buffer, int capacity, void *stream)
{
    struct parse *parse = stream;

    if (parse->result < 0 || span_length(parse->rest) == 0)
        return NULL;

    const struct span whole = span_trim(take_line(&parse->rest));
    struct span line = without_comment(whole);
    const bool heading = span_skip(&line, "[");
    const char *mark = span_find(line, heading ? "]" : "=:");
    const struct span name = span_trim((struct span){line.begin, mark});
    /* Without its mark, inih refuses what it would misread: text after a bracket, or a key that was cut. */
    const bool marked =
        heading ? mark + 1 == line.end : mark < line.end && span_length(name) <= SPAN_SHOWN_BYTES;

    parse->line_number++;
    parse->value = without_comment((struct span){mark + marked, whole.end});
    if (snprintf(buffer, (size_t)capacity, "%s%.*s%.*s\n", heading ? "[" : "", SPAN_SHOWN(name), marked,
                 mark) < capacity)
        return buffer;
    parse->result = refuse(EINVAL, "this program has set inih's lines to %d bytes, too few", capacity);
    return NULL;
}

static int assign(struct parse *parse, const char *section, const char *key)
{
    const struct setting *setting = NULL;
    char origin[256];

    if (*section && !span_is(span_of(section), CONFIG_SECTION))
        return refuse(EINVAL, "%s is in the section [%s], and the only section is [" CONFIG_SECTION "]", key,
                      section);

    const int result = key_require(span_of(key), &setting);
    if (result < 0)
        return result;

    const uint32_t earlier = draft_claim(&parse->draft, setting, parse->line_number);
    if (earlier)
        return refuse(EINVAL, "%s is repeated: line %u has set it already", setting->key, earlier);
    snprintf(origin, sizeof origin, "%s%s:%u", PATH_SHOWN(parse->path), parse->line_number);
    return draft_set(&parse->draft, setting, parse->value, origin);
}

static int on_key(void *user, const char *section, const char *key, const char *no_value)
{
    struct parse *parse = user;

    if (!*key || !no_value)
        return false;
    parse->result = assign(parse, section, key);
    return true;
}

static int parse_text(struct parse *parse)
{
    const int bad_line = ini_parse_stream(next_line, parse, on_key, parse);

    if (bad_line < 0)
        return refuse(ENOMEM, "inih has no memory to read %s%s", PATH_SHOWN(parse->path));
    if (bad_line > 0)
        return refuse(EINVAL, "%s%s:%d: expected key = value, [" CONFIG_SECTION "] or a comment",
                      PATH_SHOWN(parse->path), bad_line);
    if (parse->result < 0)
        return refuse(-parse->result, "%s%s:%u: %s", PATH_SHOWN(parse->path), parse->line_number,
                      peal_error());
    return draft_commit(&parse->draft);
}

int peal_config_load(struct peal_config *config, const char *path)
{
    PUT_OFF_CANCELLATION();
    struct parse parse = {.path = path};
    int result =
        path ? draft_begin(&parse.draft, config) : refuse(EINVAL, "the configuration's path is NULL");

    if (result < 0)
        return result;

    char *bytes = malloc(PEAL_CONFIG_FILE_MAX + 1);
    if (!bytes)
        return refuse(ENOMEM, "there is no memory to read %s%s", PATH_SHOWN(path));
    result = file_read_text(path, bytes);
    if (result >= 0) {
        parse.rest = (struct span){bytes, bytes + result};
        result = parse_text(&parse);
    }
    free(bytes);
    return result;
}
