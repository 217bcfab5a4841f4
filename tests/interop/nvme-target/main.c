/* Runs build/examples/nvme-target on a disk in memory, which takes only aligned I/O, and on a plain file. */
#include "tests/interop/nvme-target/target.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pid_t target;
static int output[2];

static void be_target(void *file)
{
    char path[4096];

    snprintf(path, sizeof path, "%s/examples/nvme-target", getenv("PEAL_BUILD") ?: "build");
    CHECK(dup2(output[1], STDOUT_FILENO) >= 0);
    execl(path, path, TARGET_ADDRESS, file, NULL);
    FAIL("cannot run %s, which is built only where liburing is installed", path);
}

void target_start(const char *file)
{
    char line[256];

    CHECK_EQ(pipe2(output, O_CLOEXEC), 0);
    target = child_start(be_target, (void *)file);
    close(output[1]);
    CHECK(read(output[0], line, sizeof line) > 0);
    close(output[0]);
}

void target_kill(void)
{
    CHECK_EQ(kill(target, SIGKILL), 0);
    CHECK_EQ(child_join(target), -SIGKILL);
}

int main(void)
{
    char plain[] = "/tmp/nvme-XXXXXX";
    const char *const files[] = {"/dev/ram0", plain};
    const int fd = mkstemp(plain);

    setlinebuf(stdout);
    CHECK(getenv("LAB_GUEST"));
    CHECK(fd >= 0 && ftruncate(fd, (off_t)FILE_BLOCKS * BLOCK_BYTES) == 0 && close(fd) == 0);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        check_context = files[i];
        target_start(files[i]);
        try_kernel_host(files[i]);
        if (i == 0)
            try_odd_hosts();
        target_kill();
    }
    return unlink(plain);
}
