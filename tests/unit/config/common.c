/* What the tests of the reader and the printer share. */
#include "tests/unit/config/common.h"

#include <sys/mman.h>
#include <unistd.h>

const char *file_of(const void *bytes, size_t length)
{
    static char path[32];
    static int fd = -1;

    if (fd >= 0)
        close(fd);
    fd = memfd_create("peal.ini", MFD_CLOEXEC);
    CHECK_EQ(write(fd, bytes, length), length);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

int load_text(struct peal_config *config, const char *text)
{
    return peal_config_load(config, file_of(text, strlen(text)));
}

struct peal_config config_of(const char *text)
{
    struct peal_config config = PEAL_CONFIG_INIT;

    OK(load_text(&config, text));
    return config;
}

const char *printed(const struct peal_config *config)
{
    static char text[PEAL_CONFIG_FILE_MAX];

    CHECK(OK(peal_config_print(config, text, sizeof text)) < (int64_t)sizeof text);
    return text;
}

bool entry_at(const struct peal_config *config, uint32_t index, struct peal_config_entry *entry)
{
    entry->size = sizeof *entry;

    const int result = peal_config_entry(config, index, entry);
    return result != -ENOENT && OK(result) == 0;
}

struct peal_config_entry entry_of(const struct peal_config *config, const char *key)
{
    struct peal_config_entry entry;

    for (uint32_t i = 0; entry_at(config, i, &entry); i++)
        if (strcmp(entry.key, key) == 0)
            return entry;
    FAIL("there is no key %s", key);
}

void check_same_config(const char *file, int line, const struct peal_config *actual,
                       const struct peal_config *expected)
{
    struct peal_config_entry ours, theirs;

    for (uint32_t i = 0; entry_at(actual, i, &ours) && entry_at(expected, i, &theirs); i++)
        if (strcmp(ours.value, theirs.value) != 0)
            check_failed(file, line, "%s is %s, not %s", ours.key, ours.value, theirs.value);
}
