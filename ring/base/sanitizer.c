/* The calls into ThreadSanitizer's runtime, which are null in any other program. */
#include "ring/base/sanitizer.h"

__attribute__((weak)) void AnnotateIgnoreWritesEnd(const char *file, int line);
__attribute__((weak)) void AnnotateHappensBefore(const char *file, int line, const volatile void *token);
__attribute__((weak)) void AnnotateHappensAfter(const char *file, int line, const volatile void *token);

void sanitizer_pass_token(void)
{
    static char token;

    AnnotateHappensAfter(__FILE__, __LINE__, &token);
    AnnotateHappensBefore(__FILE__, __LINE__, &token);
}

/* Ignoring writes makes ThreadSanitizer ignore reads too. */
void sanitizer_hide_thread(bool is_hidden)
{
    if (sanitizer_is_outside())
        (is_hidden ? AnnotateIgnoreWritesBegin : AnnotateIgnoreWritesEnd)(__FILE__, __LINE__);
}
