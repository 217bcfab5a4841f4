/* Strings that last as long as the process, so that a struct which points to them has no owner. */
#pragma once

/*
 * `origin` says where the text was read, or is "". Equal pairs share one copy, so reloading a file costs
 * nothing more. NULL without memory. Any thread.
 */
const char *intern(const char *text, const char *origin);
/* The origin of a pointer that intern() returned; "" for any other. */
const char *intern_origin(const char *text);
