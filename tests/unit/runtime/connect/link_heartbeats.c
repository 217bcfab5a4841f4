/* A shm link gets its heartbeats whatever else the runtime is busy with. */
#include "runtime/control/heartbeat.h"
#include "tests/unit/runtime/connect/server.h"
#include "verbs/shm/link_table.h"

enum {
    STEP_NS = 1000000,
};

static _Atomic bool is_released;

static void do_nothing(void *unused)
{
    (void)unused;
}

static void take_a_while(struct mailbox_message *message)
{
    (void)message;
    if (!is_released)
        nanosleep(&(struct timespec){.tv_nsec = STEP_NS}, NULL);
}

static uint32_t beats_sent(const struct end *end)
{
    const struct shm_qp *shm = channel_at(&end->runtime->set, end->channel.id)->connection.state;

    return atomic_load(&atomic_load(&shm->link)->out_area->beats);
}

/* Leaves the channels prepared, and the first runtime's heartbeat running. */
static void open_beating_pair(struct pair *pair)
{
    if (test_provider() != PEAL_PROVIDER_SHM)
        cr_skip_test("only shm has links");
    pair_open(pair, (struct variant){"", .direct = true}, PAIR_OPTIONS(.prepared = true));
    heartbeat_keep_up_with(pair->a.runtime, PEER_TIMEOUT_MIN_NS);
    loop_call(&pair->a.runtime->loop, do_nothing, NULL);
}

/* Thousands of channels that close leave such a backlog. This one outlasts the test's patience. */
Test(link_heartbeats, start_while_the_control_thread_has_a_backlog_of_messages)
{
    const size_t count = 2 * (size_t)(PATIENCE_NS / STEP_NS);
    struct mailbox_message *backlog = calloc(count, sizeof *backlog);
    struct pair pair;

    open_beating_pair(&pair);
    for (size_t i = 0; i < count; i++) {
        backlog[i].run = take_a_while;
        mailbox_post(&pair.a.runtime->loop.mailbox, &backlog[i]);
    }
    end_handshake(&pair.a, &pair.b);
    AWAIT(beats_sent(&pair.a) > 0, end_step(&pair.a));
    is_released = true;
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
    free(backlog);
}

/* A thread holds the lock while it maps a new link, and may do so for many links in a row. */
Test(link_heartbeats, go_on_while_another_thread_holds_the_link_table)
{
    struct pair pair;

    open_beating_pair(&pair);
    end_handshake(&pair.a, &pair.b);
    CHECK_DELIVERS(&pair.a);
    CHECK_DELIVERS(&pair.b);
    loop_call(&pair.a.runtime->loop, do_nothing, NULL);

    pthread_mutex_t *lock = &link_table_of(&pair.a.runtime->set.domains.all[DOMAIN_SHM])->lock;
    pthread_mutex_lock(lock);
    const uint32_t before = beats_sent(&pair.a);
    AWAIT(beats_sent(&pair.a) - before >= 2, end_step(&pair.a));
    pthread_mutex_unlock(lock);
    pair_close(&pair);
}
