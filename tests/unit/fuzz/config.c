/*
 * A configuration, as a file and line by line as keys and as variables. A refusal changes nothing, and what
 * is accepted prints as a file that reads back the same.
 */
#include <peal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/config/intern.h"
#include "tests/unit/fuzz/common/frames.h"

enum {
    STRINGS_MAX = 1 << 16,
    LINES_TRIED = 2,
};

static char *strings[STRINGS_MAX];
static size_t string_count;

__typeof__(intern) __wrap_intern;

/* The library would keep the strings of every input for good. */
const char *__wrap_intern(const char *text, const char *origin)
{
    (void)origin;
    REQUIRE(string_count < STRINGS_MAX);
    return strings[string_count++] = strdup(text);
}

void fuzz_start(void)
{
    static const char file[] =
        "\xef\xbb\xbf# note\r\n[peal]\ncpus = 2-3,8 ; two\ndevice: \"cpu:0, 0000:3b:00.0\"\n"
        "spin = 1.5us\nreceive_size = 4KiB\n";
    struct peal_config_entry entry = {.size = sizeof entry};
    char line[256];

    fuzz_seed(file, strlen(file));
    /* A range names the words that its key takes. */
    for (uint32_t i = 0; peal_config_entry(NULL, i, &entry) == 0; i++) {
        snprintf(line, sizeof line, "%s = %.64s # %s\n", entry.key, entry.value, entry.range);
        fuzz_seed(line, strlen(line));
    }
}

static size_t print(const struct peal_config *config, char text[PEAL_CONFIG_FILE_MAX])
{
    const int length = peal_config_print(config, text, PEAL_CONFIG_FILE_MAX);

    REQUIRE(length > 0 && length < PEAL_CONFIG_FILE_MAX);
    return (size_t)length;
}

static void judge(const struct peal_config *config, bool accepted)
{
    static const struct peal_config untouched = PEAL_CONFIG_INIT;
    static char first[PEAL_CONFIG_FILE_MAX];
    static char second[PEAL_CONFIG_FILE_MAX];
    struct peal_config again = untouched;
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c): it has no padding. */
    const bool is_untouched = memcmp(config, &untouched, sizeof untouched) == 0;

    REQUIRE(accepted || is_untouched);
    if (is_untouched)
        return;
    REQUIRE(peal_config_load(&again, fuzz_file(first, print(config, first))) == 0);
    print(&again, second);
    REQUIRE(strcmp(first, second) == 0);
}

static void try_variable(const char *line)
{
    struct peal_config config = PEAL_CONFIG_INIT;
    char **const real = environ;
    char *variables[2] = {NULL};

    REQUIRE(asprintf(variables, "PEAL_%s", line) > 0);
    environ = variables;

    const bool accepted = ACCEPTS(peal_config_load_env(&config));
    environ = real;
    judge(&config, accepted);
    free(variables[0]);
}

static void try_line(char *line)
{
    struct peal_config config = PEAL_CONFIG_INIT;
    char *value = strchr(line, '=');

    try_variable(line);
    if (!value)
        return;
    *value++ = '\0';
    judge(&config, ACCEPTS(peal_config_set(&config, line, value)));
}

void fuzz_one(const uint8_t *bytes, size_t length)
{
    struct peal_config config = PEAL_CONFIG_INIT;
    char *text = fuzz_text(bytes, length);
    char *rest = text;

    judge(&config, ACCEPTS(peal_config_load(&config, fuzz_file(bytes, length))));
    for (int i = 0; i < LINES_TRIED && rest; i++)
        try_line(strsep(&rest, "\n"));
    free(text);
    while (string_count > 0)
        free(strings[--string_count]);
}
