/*
 * Annotations for a program that is built with ThreadSanitizer and links an uninstrumented libpeal. The
 * sanitizer then sees the program's accesses and peal's calls of libc, but none of peal's atomics. In any
 * other program each annotation is a branch that is never taken; in an instrumented libpeal it compiles to
 * nothing.
 */
#pragma once

#include "ring/base/compiler.h"

#if defined(__has_feature)
#if __has_feature(thread_sanitizer) && !defined(__SANITIZE_THREAD__)
#define __SANITIZE_THREAD__ 1
#endif
#if __has_feature(address_sanitizer) && !defined(__SANITIZE_ADDRESS__)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif

/* Null unless ThreadSanitizer's runtime is linked. */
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
 * Tells the sanitizer that what this thread does next happens after all that any thread did before an earlier
 * call. Call it before publishing work or a result, and before the application sees one. All calls share one
 * token, since cause and effect can be joined by a NIC, or by another process.
 */
INLINE void sanitizer_order(void)
{
    if (sanitizer_is_outside())
        sanitizer_pass_token();
}

/* Hides a thread that runs none of the application's code. The thread must be unhidden before it exits. */
void sanitizer_hide_thread(bool is_hidden);
