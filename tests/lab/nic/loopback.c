/* Preloaded into stock test servers, which listen on every address, to keep them on the loopback one. */
#include <dlfcn.h>
#include <netdb.h>

int hooked_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **result) __asm__("getaddrinfo");

int hooked_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **result)
{
    __typeof__(hooked_getaddrinfo) *next = dlsym(RTLD_NEXT, "getaddrinfo");
    return next(host ? host : "127.0.0.1", service, hints, result);
}
