/*
 * A public call may be made on a fibre's stack of 16 KiB, and some libraries need more: libmlx5 takes 14 KiB
 * to open a device, and a name service may take anything.
 */
#pragma once

/*
 * Calls a function on this thread, on a stack that is mapped for the call. Returns its result and leaves its
 * errno; or returns -ENOMEM, with errno and the error text set.
 */
int on_large_stack(int (*function)(void *argument), void *argument);
