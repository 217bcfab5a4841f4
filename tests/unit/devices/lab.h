/*
 * For tests under the software NIC, as tests/run.steps sets it up: four devices of two ports, at the PCI
 * addresses 13:00.0, 18:00.0, 81:00.0 and c1:00.0 of the generated server.
 */
#pragma once

#include <errno.h>

#include "tests/support/hosts/hosts.h"
#include "tests/unit/support/lab.h"

#define LAB_SUITE(name) TestSuite(name, .init = lab_enter, .fini = lab_leave)

extern unsigned topology_loads;

void lab_enter(void);
/* Whatever was asked, and however it ended, nothing may be left open. */
void lab_leave(void);
