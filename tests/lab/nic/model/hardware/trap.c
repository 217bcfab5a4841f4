/*
 * Catches stores to the read-only UAR pages, in a SIGSEGV handler on the storing thread. The store is
 * emulated, so a page is never writable and any number of threads can share one.
 *
 * The handler takes locks. That is sound because it interrupts nothing but a doorbell store.
 */
#include "tests/lab/nic/model/model.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

static struct sigaction previous_action;
static unsigned installations;

static void call_arm_hook(const struct store *store, bool armed)
{
    nic_arm_hook *hook = nic.arm_hook;
    void *argument = nic.arm_hook_argument;
    __be32 cq_number;
    if (!hook)
        return;

    memcpy(&cq_number, store->data + sizeof(__be32), sizeof cq_number);
    nic_unlock();
    hook(argument, be32toh(cq_number), armed);
    nic_lock();
}

static bool emulate(const void *address, void *context)
{
    struct store store;
    struct uar *uar = uar_at(address);
    if (!uar)
        return false;
    if (!store_take(context, &store)) {
        violation("a UAR page was written by an instruction other than a plain move of 8 or 16 bytes");
        return false;
    }

    size_t offset = (size_t)((const uint8_t *)address - uar->page);
    if (store.bytes < DOORBELL_BYTES || offset % DOORBELL_BYTES) {
        violation("a store to a UAR page was narrower than 8 bytes, or not aligned");
        return true;
    }

    if (offset == MLX5_CQ_DOORBELL)
        call_arm_hook(&store, false);
    for (size_t done = 0; done < store.bytes; done += DOORBELL_BYTES)
        uar_store(uar, offset + done, store.data + done);
    if (offset == MLX5_CQ_DOORBELL)
        call_arm_hook(&store, true);
    return true;
}

static void pass_on(int number, siginfo_t *info, void *context)
{
    if (previous_action.sa_handler == SIG_DFL || previous_action.sa_handler == SIG_IGN) {
        sigaction(number, &previous_action, NULL);
        raise(number);
    } else if (previous_action.sa_flags & SA_SIGINFO) {
        previous_action.sa_sigaction(number, info, context);
    } else {
        previous_action.sa_handler(number);
    }
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    bool emulated = false;
    if (info->si_code == SEGV_ACCERR && !nic_locked_by_this_thread()) {
        nic_lock();
        emulated = emulate(info->si_addr, context);
        nic_unlock();
    }
    errno = saved_errno;
    if (!emulated)
        pass_on(number, info, context);
}

void trap_install(void)
{
    /* Not deferred, because an arm hook may ring a doorbell. */
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_NODEFER};
    if (installations++ == 0)
        sigaction(SIGSEGV, &action, &previous_action);
}

void trap_remove(void)
{
    if (--installations == 0)
        sigaction(SIGSEGV, &previous_action, NULL);
}
