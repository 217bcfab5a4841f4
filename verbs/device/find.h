/* Chooses a device and port. Calls that fail set the message. */
#pragma once

#include <peal/device.h>

/*
 * As peal_device_find(), but without the ports that keep_candidates_for() drops. The topology is loaded only
 * if several devices fit, or if the target is a place.
 */
int device_find(const struct peal_device_query *query, enum peal_provider provider,
                struct peal_device_choice *choices, size_t capacity);
