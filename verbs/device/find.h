/* Chooses a device and port. Calls that fail set the message. */
#pragma once

#include <peal/device.h>

/*
 * The best answer of peal_device_find(), and its errors. `target` and `key` may be NULL, and `port` 0. The
 * topology is loaded only if several devices fit, or if the target is a place.
 */
int device_find(const char *target, uint32_t port, const char *key, struct peal_device_choice *choice);
