/*
 * Tells ThreadSanitizer what it cannot see, in a program that it watches and that links a library which it
 * did not compile. It then sees the program's accesses and our calls of libc, but none of our atomics. In any
 * other program each of these is a branch that is never taken; in an instrumented library, nothing.
 */
#ifndef PEAL_RING_BASE_SANITIZER_H
#define PEAL_RING_BASE_SANITIZER_H

#include "ring/base/compiler.h"

#if defined(__has_feature)
#if __has_feature(thread_sanitizer) && !defined(__SANITIZE_THREAD__)
#define __SANITIZE_THREAD__ 1
#endif
#if __has_feature(address_sanitizer) && !defined(__SANITIZE_ADDRESS__)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif

/* Only ThreadSanitizer's runtime defines it. */
__attribute__((weak)) void AnnotateIgnoreWritesBegin(const char *file, int line);

INLINE bool sanitizer_is_outside(void)
{
#ifdef __SANITIZE_THREAD__
    return false;
#else
    return unlikely(AnnotateIgnoreWritesBegin);
#endif
}

RARE void sanitizer_pass_token(void);

/*
 * Orders what this thread does next after what any thread did before it came by here. It goes before work or
 * a result is published, and before the application sees one. All share one token, since cause and effect can
 * be joined by a NIC, or by another process.
 */
INLINE void sanitizer_order(void)
{
    if (sanitizer_is_outside())
        sanitizer_pass_token();
}

/* For a thread that runs none of the application's code. It must be seen again before it ends. */
void sanitizer_hide_thread(bool is_hidden);

#endif
