/*
 * A client's greeting, one step at a time on a plain socket. It keeps the library's inner names from the
 * tests.
 */
#pragma once

#include <peal.h>

/* Asks in the name of a prepared channel. Returns the socket. */
int greeter_say_hello(int client, struct peal_runtime *runtime, struct peal_channel prepared);
/* Waits for the answer: 0, or a negative errno with its message. */
int greeter_read_answer(int client);

/* Channels whose queue pair is not yet destroyed, announced or not. */
uint32_t standing_channels(struct peal_runtime *runtime);

/* Keeps one runtime's control thread busy, from the first call until the second. */
void control_stall(struct peal_runtime *runtime);
void control_resume(void);
