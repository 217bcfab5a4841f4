/* Hosts that exist only as files, in a folder that is removed when the test ends. */
#pragma once

#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/check.h"

#define CHECK_HAS(text, part) (strstr(text, part) ? (void)0 : FAIL("\"%s\" lacks \"%s\"", text, part))
#define CHECK_TEXT(text, wanted) \
    (strcmp(text, wanted) == 0 ? (void)0 : FAIL("\"%s\" is not \"%s\"", text, wanted))

const char *scratch_root(void);
/* Writes a file under it, with the folders on the way. */
void scratch_write(const char *text, const char *path, ...) __attribute__((format(printf, 2, 3)));

/*
 * Writes a server's topology as hwloc's XML, and returns the path. It has two sockets of two NUMA nodes, and
 * from the first socket node 3 is nearer than node 2.
 *
 *   node 0   host bridge 00   built-in graphics 00:02.0, management console 02:00.0
 *            host bridge 10   switch: NIC 13:00.0 and .1, GPU 14:00.0, second switch: NIC 17:00.0
 *                             NIC 18:00.0, GPU 19:00.0
 *            host bridge 20   NIC 21:00.0
 *   node 1   host bridge 40   GPU 41:00.0
 *   node 2   host bridge 80   NIC 81:00.0, disk 82:00.0
 *   node 3   host bridge 30   GPU 31:00.0
 *            host bridge c0   NIC c1:00.0
 *   none     host bridge e0   NIC e1:00.0
 */
const char *server_xml(void);
