/* Linked into every cross-compiled program, to make up for what qemu-user does not do. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    ARGUMENTS_MAX = 256,
};

/* Criterion starts each test by running its own program again. This way needs no binfmt_misc. */
int execve(const char *path, char *const argv[], char *const envp[])
{
    const char *emulator = getenv("PEAL_EMULATOR");
    const char *longer[ARGUMENTS_MAX] = {emulator, "-0", argv[0], path};

    syscall(SYS_execve, path, argv, envp);
    if (errno != ENOEXEC || !emulator)
        return -1;
    for (size_t i = 1; argv[i]; i++) {
        if (i + 4 == ARGUMENTS_MAX) {
            errno = E2BIG;
            return -1;
        }
        longer[i + 3] = argv[i];
    }
    return (int)syscall(SYS_execve, emulator, longer, envp);
}

/* QEMU claims success for advice that it ignores. Refusing it, as a kernel before 5.14 does, is the truth. */
int madvise(void *addr, size_t len, int advice)
{
    if (advice != MADV_POPULATE_READ && advice != MADV_POPULATE_WRITE)
        return (int)syscall(SYS_madvise, addr, len, advice);
    errno = EINVAL;
    return -1;
}
