/* Keeps pthread_cancel() from unwinding a thread out of the middle of peal. */
#pragma once

#include <pthread.h>

static inline int cancellation_put_off(void)
{
    int state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void cancellation_restore(const int *state)
{
    pthread_setcancelstate(*state, NULL);
}

/*
 * Disables cancellation until the end of the block. Each public call that may reach a cancellation point
 * begins with this. It costs an atomic operation, so on the data path only system calls are wrapped in it.
 */
#define PUT_OFF_CANCELLATION() \
    const int cancel_state __attribute__((cleanup(cancellation_restore), unused)) = cancellation_put_off()
