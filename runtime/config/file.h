/* Brings a small text file into memory. */
#ifndef PEAL_RUNTIME_CONFIG_FILE_H
#define PEAL_RUNTIME_CONFIG_FILE_H

#include "runtime/text/text.h"

/* The arguments of "%s%s". A long path loses its start, so that the cause still fits in the message. */
#define PATH_SHOWN(path) path_tail(path) == (path) ? "" : "...", path_tail(path)

const char *path_tail(const char *path);

/*
 * Returns the file's length, with its text in `bytes`, which has room for PEAL_CONFIG_FILE_MAX and one more.
 * Refuses anything that is larger or is not text, and sets the message.
 */
int file_read_text(const char *path, char *bytes);

#endif
