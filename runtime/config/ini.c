/*
 * Reads an INI file with inih, on the calling thread.
 *
 * inih's line length and comment marks are fixed when it is built, or in Debian's build are variables that
 * belong to the application. So that neither matters, inih gets each line without its comment or its spare
 * spaces. inih finds the section, the key and the start of the value. The value's end may lie beyond inih's
 * buffer.
 */
#include <fcntl.h>
#include <ini.h>
#include <peal/config.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ring/base/cancel.h"
#include "runtime/config/draft.h"
#include "runtime/config/key.h"
#include "runtime/config/value.h"
#include "verbs/base/error.h"

#define COMMENT_MARKS "#;"

enum {
    NAME_BYTES = 200,    /* a longer path loses its start, so that the cause still fits in a message */
    LINE_MIN_BYTES = 32, /* for the longest key and its separator */
};

struct parse {
    struct draft draft;
    const char *name; /* of the file, for messages */
    struct span rest;
    struct span line;
    const char *inih_line; /* inih's buffer, which it parses in place */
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

/* Writes the first `count` bytes of a trimmed line, with one plain space for each run. Returns the rest. */
static struct span squeeze(struct span line, size_t count, struct writer *writer)
{
    for (; count > 0 && line.begin < line.end; count--) {
        const char *next = span_trim(line).begin;

        writer_add(writer, "%c", next > line.begin ? ' ' : *next);
        line.begin = MAX(next, line.begin + 1);
    }
    return line;
}

static int refuse_line(void)
{
    return refuse(EINVAL, "expected key = value, [" CONFIG_SECTION "] or a comment");
}

static char *next_line(char *buffer, int capacity, void *stream)
{
    struct parse *parse = stream;
    struct writer writer = writer_of(buffer, (size_t)capacity);

    if (parse->result < 0 || span_length(parse->rest) == 0)
        return NULL;
    parse->line = span_trim(take_line(&parse->rest));
    parse->inih_line = buffer;
    parse->line_number++;

    const struct span line = without_comment(parse->line);
    const bool is_heading = span_length(line) > 0 && *line.begin == '[';
    if (capacity < LINE_MIN_BYTES)
        parse->result = refuse(EINVAL, "this program has set inih's lines to %d bytes, too few", capacity);
    /* inih would pass over whatever follows the bracket. */
    else if (is_heading && span_find(line, "]") + 1 != line.end)
        parse->result = refuse_line();
    if (parse->result < 0)
        return NULL;
    squeeze(line, (size_t)capacity - sizeof "]\n", &writer);
    writer_add(&writer, "%s\n", is_heading ? "]" : "");
    return buffer;
}

static int assign(struct parse *parse, struct span section, const char *key, struct span value)
{
    const struct setting *setting = NULL;
    char origin[NAME_BYTES + sizeof ":65536"];

    if (span_length(section) > 0 && !span_is(section, CONFIG_SECTION))
        return refuse(EINVAL, "%s is in the section [%.*s], and the only section is [" CONFIG_SECTION "]",
                      key, SPAN_SHOWN(section));

    const int result = key_require(span_of(key), &setting);
    if (result < 0)
        return result;

    const uint32_t earlier = draft_claim(&parse->draft, setting, parse->line_number);
    if (earlier)
        return refuse(EINVAL, "%s is repeated: line %u has set it already", setting->key, earlier);
    snprintf(origin, sizeof origin, "%s:%u", parse->name, parse->line_number);
    return draft_set(&parse->draft, setting, without_comment(value), origin);
}

static int on_key(void *user, const char *section, const char *key, const char *value)
{
    struct parse *parse = user;

    if (!*key || !value)
        return false;

    const struct span whole = squeeze(parse->line, (size_t)(value - parse->inih_line), &(struct writer){0});
    parse->result = assign(parse, span_trim(span_of(section)), key, whole);
    return true;
}

static int parse_text(struct parse *parse)
{
    const int bad_line = ini_parse_stream(next_line, parse, on_key, parse);

    if (bad_line < 0)
        return refuse(ENOMEM, "inih has no memory to read %s", parse->name);
    if (bad_line > 0) {
        parse->result = refuse_line();
        parse->line_number = (uint32_t)bad_line;
    }
    if (parse->result < 0)
        return refuse(-parse->result, "%s:%u: %s", parse->name, parse->line_number, peal_error());
    return draft_commit(&parse->draft);
}

/* A pipe, a device or a file in /proc has no known size, so this reads one byte past the limit. */
static int read_up_to_limit(int fd, const char *name, char *bytes)
{
    struct stat status;
    size_t length = 0;

    if (fstat(fd, &status) < 0 || fcntl(fd, F_SETFL, 0) < 0)
        return refuse_errno("cannot read %s", name);
    while (length <= PEAL_CONFIG_FILE_MAX) {
        const ssize_t count = read(fd, bytes + length, PEAL_CONFIG_FILE_MAX + 1 - length);

        if (count == 0)
            break;
        if (count < 0 && errno != EINTR)
            return refuse_errno("cannot read %s", name);
        length += (size_t)MAX(count, 0);
    }
    if (length == 0 && S_ISFIFO(status.st_mode))
        return refuse(ENODATA, "%s is a pipe, and nothing was written to it", name);
    return (int)length;
}

/* Returns the length. Refuses a file that is too large, or is not text. */
static int read_text(const char *path, const char *name, char *bytes)
{
    /* Without O_NONBLOCK, opening a pipe that has no writer would never return. */
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

    if (fd < 0)
        return refuse_errno("cannot open the configuration file \"%s\"", name);

    const int length = read_up_to_limit(fd, name, bytes);
    close(fd);
    if (length < 0)
        return length;
    if (length > PEAL_CONFIG_FILE_MAX)
        return refuse(EFBIG, "%s has more than %d bytes, which is the limit for a configuration file", name,
                      PEAL_CONFIG_FILE_MAX);

    const char *nul = memchr(bytes, '\0', (size_t)length);
    if (nul)
        return refuse(
            EINVAL,
            "%s has a NUL byte at offset %td, as UTF-16, UTF-32 and binary files do: save it as UTF-8", name,
            nul - bytes);
    return length;
}

int peal_config_load(struct peal_config *config, const char *path)
{
    PUT_OFF_CANCELLATION();
    char name[NAME_BYTES];
    struct parse parse = {.name = name};
    int result =
        path ? draft_begin(&parse.draft, config) : refuse(EINVAL, "the configuration's path is NULL");

    if (result < 0)
        return result;

    const size_t cut = strlen(path) - MIN(strlen(path), sizeof name - sizeof "...");
    snprintf(name, sizeof name, "%s%s", cut > 0 ? "..." : "", path + cut);

    char *bytes = malloc(PEAL_CONFIG_FILE_MAX + 1);
    if (!bytes)
        return refuse(ENOMEM, "there is no memory to read %s", name);
    result = read_text(path, name, bytes);
    if (result >= 0) {
        parse.rest = (struct span){bytes, bytes + result};
        result = parse_text(&parse);
    }
    free(bytes);
    return result;
}
