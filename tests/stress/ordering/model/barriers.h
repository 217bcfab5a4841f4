/* Which barriers the checker weakens, and which of those no scenario needs. */
#pragma once

struct excuse {
    const char *function;
    const char *order; /* acquire, release, or for a fence seq_cst */
    const char *reason;
};

/* Each list ends with zeroes. */
extern const char *const checked_files[]; /* the beginnings of paths */
extern const struct excuse excuses[];
