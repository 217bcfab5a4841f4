/* Makes sure of what peal needs from the process around it. Any thread. */
#pragma once

/* Refuses with -EPERM if this thread, and so those that it starts, may not read the time-stamp counter. */
int process_check_counter(void);

/*
 * Fills any of descriptors 0 to 2 that is closed with one that can be neither read nor written. A descriptor
 * of peal's would otherwise get that number, and the application's output would land in a socket or a shared
 * region.
 */
void process_fill_standard_descriptors(void);
