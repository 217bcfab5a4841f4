/*
 * Libraries built for glibc before 2.33 call __xstat(). This sends them to stat(), which the software NIC
 * hooks.
 */
#include <sys/stat.h>

int __xstat(int version, const char *path, struct stat *status);

int __xstat(int version, const char *path, struct stat *status)
{
    (void)version;
    return stat(path, status);
}
