/* Runs a function one instruction at a time, to count its instructions or to interrupt it at a chosen one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Both need x86-64's trap flag, and skip the test elsewhere. */
uint64_t count_instructions(void (*run)(void));

/*
 * Calls `interruption` on this thread once `run` has executed that many instructions, as if another core had
 * done all of it at that moment. If `run` ends first, it is called afterwards, and the result is false.
 */
bool interrupt_after(uint64_t instructions, void (*run)(void), void (*interruption)(void));
