/* The barriers of other files are obeyed when a scenario meets them, but are not weakened. */
#include "tests/stress/ordering/model/barriers.h"

#include <stddef.h>

const char *const checked_files[] = {"ring/",
                                     "verbs/shm/",
                                     "verbs/soft/",
                                     "verbs/mlx5/",
                                     "pollers/state/ring_pair.h",
                                     "pollers/state/queue.h",
                                     "pollers/queue/queue.",
                                     "pollers/queue/reap.",
                                     "pollers/poller/tasks.",
                                     NULL};

#define OF_THE_CONTROL_THREAD                                                                   \
    "it hands over a link that the control thread makes, which the thread sanitizer checks in " \
    "stress/race/moves.c"

const struct excuse excuses[] = {
    {"ring_has_batch_at", "acquire",
     "its caller reads no entry, and it matters only if a queue's whole ring goes round between two loads"},
    {"mlx5_arm", "release",
     "the record tells of no other memory, and barrier.h orders it before the register"},
    {"shm_tend", "release", OF_THE_CONTROL_THREAD},
    {"is_seeking", "acquire", OF_THE_CONTROL_THREAD},
    {"next_link_state", "acquire", OF_THE_CONTROL_THREAD},
    {0},
};
