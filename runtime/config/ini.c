/*
 * Reads an INI file with inih, which finds its sections and keys.
 *
 * inih's line limit, comment marks and continuation lines are process-wide variables that belong to the
 * application. So that none of them matters, inih gets each line trimmed and cut after its separator, and the
 * value goes around it.
 */
#include <ini.h>
#include <peal/config.h>
#include <stdlib.h>

#include "runtime/config/draft.h"
#include "runtime/config/file.h"
#include "runtime/config/key.h"
#include "runtime/config/value.h"
#include "verbs/error.h"

#define COMMENT_MARKS "#;"
#define SEPARATORS "=:"

struct parse {
    struct draft draft;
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

static int refuse_line(struct span line)
{
    return refuse(EINVAL, "expected key = value, [" CONFIG_SECTION "] or a comment, and found \"%.*s\"",
                  SPAN_SHOWN(line));
}

static int write_heading(struct writer *head, struct span line)
{
    const struct span heading = without_comment(line);

    /* inih would pass over whatever follows the bracket. */
    if (span_find(heading, "]") != heading.end - 1)
        return refuse_line(line);
    writer_add(head, "[%.*s]", SPAN_SHOWN(span_trim((struct span){heading.begin + 1, heading.end - 1})));
    return 0;
}

static int write_key(struct writer *head, struct span line, struct span *value)
{
    const char *separator = span_find(line, SEPARATORS COMMENT_MARKS);
    const struct span key = span_trim((struct span){line.begin, separator});

    if (separator == line.end || span_find(line, SEPARATORS) != separator || span_length(key) == 0 ||
        span_length(key) > SPAN_SHOWN_BYTES)
        return refuse_line(line);
    *value = without_comment((struct span){separator + 1, line.end});
    writer_add(head, "%.*s=", SPAN_SHOWN(key));
    return 0;
}

static char *next_line(char *buffer, int capacity, void *stream)
{
    struct parse *parse = stream;

    if (parse->result < 0 || span_length(parse->rest) == 0)
        return NULL;

    struct writer head = writer_of(buffer, (size_t)capacity);
    const struct span line = span_trim(take_line(&parse->rest));

    parse->line_number++;
    if (span_find(line, COMMENT_MARKS) != line.begin)
        parse->result =
            *line.begin == '[' ? write_heading(&head, line) : write_key(&head, line, &parse->value);
    writer_add(&head, "\n");
    if (parse->result == 0 && head.length >= head.capacity)
        parse->result = refuse(EINVAL, "this program has set inih's lines to %d bytes, too few", capacity);
    return parse->result < 0 ? NULL : buffer;
}

static int assign(struct parse *parse, struct span section, struct span key)
{
    const struct setting *setting = NULL;

    if (span_length(section) > 0 && !span_is(section, CONFIG_SECTION))
        return refuse(EINVAL, "%.*s is in the section [%.*s], and the only section is [" CONFIG_SECTION "]",
                      SPAN_SHOWN(key), SPAN_SHOWN(section));

    const int result = key_require(key, &setting);
    if (result < 0)
        return result;

    const uint32_t earlier = draft_claim(&parse->draft, setting, parse->line_number);
    if (earlier)
        return refuse(EINVAL, "%s is repeated: line %u has set it already", setting->key, earlier);
    return draft_set(&parse->draft, setting, parse->value);
}

static int on_key(void *user, const char *section, const char *key, const char *empty_value)
{
    struct parse *parse = user;

    (void)empty_value;
    parse->result = assign(parse, span_of(section), span_of(key));
    return parse->result == 0;
}

static int parse_text(struct parse *parse, const char *path)
{
    const int bad_line = ini_parse_stream(next_line, parse, on_key, parse);

    if (parse->result < 0)
        return refuse(-parse->result, "%s%s:%u: %s", PATH_SHOWN(path), parse->line_number, peal_error());
    if (bad_line < 0)
        return refuse(ENOMEM, "inih has no memory to read %s%s", PATH_SHOWN(path));
    if (bad_line > 0)
        return refuse(EINVAL, "%s%s:%d: the line is not valid INI", PATH_SHOWN(path), bad_line);
    return draft_commit(&parse->draft);
}

int peal_config_load(struct peal_config *config, const char *path)
{
    struct parse parse = {0};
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
        result = parse_text(&parse, path);
    }
    free(bytes);
    return result;
}
