/* Reads a file or a pipe up to the size limit, and refuses one that is not text. */
#include "runtime/config/file.h"

#include <fcntl.h>
#include <peal/config.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "verbs/base/error.h"

enum {
    PATH_SHOWN_BYTES = 200,
};

const char *path_tail(const char *path)
{
    const size_t length = strlen(path);

    return path + length - MIN(length, PATH_SHOWN_BYTES);
}

/* Its size proves nothing of a pipe, a device or a file in /proc, so this reads one byte past the limit. */
static int read_up_to_limit(int fd, const char *path, char *bytes)
{
    struct stat status;
    size_t length = 0;

    if (fstat(fd, &status) < 0 || fcntl(fd, F_SETFL, 0) < 0)
        return refuse_errno("cannot read %s%s", PATH_SHOWN(path));
    while (length <= PEAL_CONFIG_FILE_MAX) {
        const ssize_t count = read(fd, bytes + length, PEAL_CONFIG_FILE_MAX + 1 - length);

        if (count == 0)
            break;
        if (count < 0 && errno != EINTR)
            return refuse_errno("cannot read %s%s", PATH_SHOWN(path));
        length += (size_t)MAX(count, 0);
    }
    if (length == 0 && S_ISFIFO(status.st_mode))
        return refuse(ENODATA, "%s%s is a pipe, and nothing was written to it", PATH_SHOWN(path));
    return (int)length;
}

int file_read_text(const char *path, char *bytes)
{
    /* Without O_NONBLOCK, opening a pipe that has no writer would never return. */
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

    if (fd < 0)
        return refuse_errno("cannot open the configuration file \"%s%s\"", PATH_SHOWN(path));

    const int length = read_up_to_limit(fd, path, bytes);
    close(fd);
    if (length < 0)
        return length;
    if (length > PEAL_CONFIG_FILE_MAX)
        return refuse(EFBIG, "%s%s has more than %d bytes, which is the limit for a configuration file",
                      PATH_SHOWN(path), PEAL_CONFIG_FILE_MAX);

    const char *nul = memchr(bytes, '\0', (size_t)length);
    if (nul)
        return refuse(
            EINVAL,
            "%s%s has a NUL byte at offset %td, as UTF-16, UTF-32 and binary files do: save it as UTF-8",
            PATH_SHOWN(path), nul - bytes);
    return length;
}
