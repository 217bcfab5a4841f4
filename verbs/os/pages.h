/*
 * Memory from the kernel: private, or shared through a sealed memfd. Nothing is faulted in unless the host
 * and the process's cgroups have room for all of it. Calls that fail set the error text, and name the limit.
 */
#pragma once

#include "ring/base/compiler.h"

size_t page_bytes(void);

/*
 * Zeroed memory for peal's own state, or NULL. A forked child sees zeroes there: it has nothing with which
 * to hurt its parent, and the parent takes no copy-on-write fault.
 */
void *pages_reserve(size_t length, const char *purpose);
/* As pages_reserve(), pre-faulted. */
void *pages_alloc(size_t length, const char *purpose);
/* As pages_alloc(), for receive buffers. Zeroes could pass for a message, so a child faults instead. */
void *pages_alloc_for_messages(size_t length, const char *purpose);

enum user_pages {
    USER_PAGES_UNTOUCHED,
    USER_PAGES_FAULTED,
    USER_PAGES_WITHHELD, /* faulted in, and a forked child faults on them */
};

/* Zeroed memory for the application, in huge pages where it can be, which may round the mapping up. */
void *pages_alloc_for_user(size_t length, enum user_pages kind, size_t *mapped_bytes);
/* For all of the mappings here. `address` may be NULL. */
void pages_free(void *address, size_t length);

/* Faults a range in, which checks that it is mapped with the rights needed. Gives 0, -EFAULT or -ENOMEM. */
int pages_prefault(void *address, size_t length, bool writable);

/* A forked child faults on the mappings of the functions below. */

/* Makes and maps a memfd whose size can never change. Returns the descriptor, or a negative errno. */
int pages_share(size_t length, bool peer_may_write, void **address);

struct file_terms {
    bool writable; /* by this process */
    bool peer_may_write;
};

/* What peers can be given of a file, and still be unable to take its pages away. */
enum file_sharing {
    FILE_MAPPED,
    FILE_MAPPED_TO_READ, /* though they have the right to write */
    FILE_UNMAPPED,       /* no descriptor at all */
};

/* Maps the whole of an application's file. Returns an enum file_sharing, or a negative errno. */
int pages_map_file(int fd, struct file_terms terms, void **address, size_t *length);
/* Seals that file before a peer gets it. No seal comes off, so call this after all else that can fail. */
int pages_seal_file(int fd, struct file_terms terms, size_t length);
/* Maps a peer's memfd, if it is sealed so that no access to the range can raise SIGBUS. */
int pages_map_shared(int fd, size_t length, bool writable, void **address);
