/* Two threads stop one task with a descriptor. Whichever is told first that it is over may reuse the number.
 */
#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/support/suite.h"
#include "tests/unit/pollers/stepper.h"

static struct end end;
static struct peal_task first, second;
static int fd;

static int note_call(struct peal_queue *local, void *was_called)
{
    (void)local;
    *(bool *)was_called = true;
    return 0;
}

static bool first_was_called, second_was_called;

static void watch_new_descriptor(unsigned count, bool *was_called, struct peal_task *task)
{
    fd = (int)OK(eventfd(count, EFD_CLOEXEC));
    OK(peal_task_start(end.runtime,
                       PEAL_TASK_OPTIONS(.flags = PEAL_WHEN_READABLE, .fd = fd, .function = note_call,
                                         .context = was_called),
                       task));
}

static void stop_first(void)
{
    (void)peal_task_stop(end.runtime, first, 0);
}

static void stop_first_and_reuse_its_descriptor(void)
{
    const int result = peal_task_stop(end.runtime, first, 0);
    const int number = fd;

    CHECK(result == 0 || result == -ESTALE);
    close(fd);
    watch_new_descriptor(1, &second_was_called, &second);
    CHECK_EQ(fd, number);
}

Test(stoppers, the_slower_one_leaves_the_next_descriptor_of_that_number_alone)
{
    bool was_inside = true;

    end = END(.direct_pollers = 1);
    /* Binds the symbols that a stop needs, which would take thousands of instructions. */
    watch_new_descriptor(0, &first_was_called, &first);
    stop_first();
    close(fd);
    for (uint64_t instructions = 0; was_inside; instructions++) {
        watch_new_descriptor(0, &first_was_called, &first);
        second_was_called = false;
        was_inside = interrupt_after(instructions, stop_first, stop_first_and_reuse_its_descriptor);
        AWAIT(second_was_called, end_step(&end));
        OK(peal_task_stop(end.runtime, second, 0));
        close(fd);
    }
    CHECK(!first_was_called);
    peal_close(end.runtime);
}
