/* A poller with more shm links than one look covers hears every peer, however it waits. */
#include "tests/support/concurrent.h"
#include "tests/unit/support/lab.h"

enum {
    PEERS = 14,            /* about three looks' worth: see SHM_LINKS_PER_LOOK */
    STREAMED_PER_REAP = 2, /* so that the streaming peer's link is never empty */
    REAPS_TO_BE_HEARD = 2 * PEERS,
};

TestSuite(many_links, .timeout = 120);

/* The hub has a channel to each peer, tagged with its number. Each peer is a runtime with a direct poller. */
static struct star {
    struct end hub[PEERS];
    struct end peers[PEERS];
} star;

static struct end open_end(struct peal_config config)
{
    struct end end = {0};

    config.size = sizeof config;
    config.provider = PEAL_PROVIDER_SHM;
    OK(peal_open(&config, &end.runtime));
    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    return end;
}

static void open_star(struct peal_config config)
{
    const struct end hub = open_end(config);

    for (uint64_t i = 0; i < PEERS; i++) {
        struct end *near = &star.hub[i], *far = &star.peers[i];

        *near = hub;
        *far = open_end((struct peal_config){.direct_pollers = 1, .idle = PEAL_IDLE_SPIN});
        near->peer = far;
        far->peer = near;
        OK(peal_prepare(near->runtime, PEAL_CHANNEL_OPTIONS(.queue = near->queue, .tag = i), &near->channel));
        OK(peal_prepare(far->runtime, PEAL_CHANNEL_OPTIONS(.queue = far->queue), &far->channel));
        end_handshake(near, far);
        CHECK_DELIVERS(near);
        CHECK_DELIVERS(far);
    }
}

static void close_star(void)
{
    for (int i = 0; i < PEERS; i++)
        peal_close(star.peers[i].runtime);
    peal_close(star.hub->runtime);
}

static void speak(struct end *peer)
{
    OK(peal_send_copy(peer->queue, peer->channel, "here", 4, 0, PEAL_QUIET));
    CHECK_EQ(peal_reap(peer->queue, NULL, 0, 0), 0);
}

/* Gives the number of the peer whose message one call has brought. */
static uint64_t hear(int64_t timeout_ns)
{
    struct peal_completion message;

    CHECK_EQ(peal_reap(star.hub->queue, &message, 1, timeout_ns), 1);
    CHECK(message.kind == PEAL_MESSAGE && message.length == 4);
    OK(peal_release(star.hub->queue, &message));
    return message.tag;
}

/* Each follows each, so that the link to be found is at every distance from the last. */
Test(many_links, one_call_hears_any_peer_with_a_timeout_of_0_or_none)
{
    open_star((struct peal_config){.direct_pollers = 1, .idle = PEAL_IDLE_SPIN});
    for (int i = 0; i < 2 * PEERS * PEERS; i++) {
        const int pair[] = {i / PEERS % PEERS, i % PEERS};

        for (size_t turn = 0; turn < COUNT_OF(pair); turn++) {
            speak(&star.peers[pair[turn]]);
            CHECK_EQ(hear(i < PEERS * PEERS ? 0 : PEAL_FOREVER), pair[turn]);
        }
    }
    close_star();
}

/* The streaming peer stays within its credits, so that all it has sent is in its link. */
static void check_heard_beside_a_stream(int streamer, int speaker, int64_t timeout_ns)
{
    int unheard = 0;
    bool is_heard = false;

    for (int reaps = -1; !is_heard; reaps++) {
        CHECK(reaps < REAPS_TO_BE_HEARD);
        for (int i = 0; i < STREAMED_PER_REAP; i++, unheard++)
            speak(&star.peers[streamer]);
        if (reaps == 0)
            speak(&star.peers[speaker]);
        is_heard = hear(timeout_ns) == (uint64_t)speaker;
        unheard -= !is_heard;
    }
    for (; unheard > 0; unheard--)
        CHECK_EQ(hear(timeout_ns), streamer);
    end_settle(&star.hub[streamer]);
}

Test(many_links, each_peer_is_heard_while_another_streams)
{
    for (enum peal_idle idle = PEAL_IDLE_ADAPTIVE; idle <= PEAL_IDLE_SPIN; idle++) {
        open_star((struct peal_config){.direct_pollers = 1, .idle = idle, .receive_depth = 256});
        for (int streamer = 0; streamer < PEERS; streamer++) {
            for (int speaker = 0; speaker < PEERS; speaker++) {
                if (speaker == streamer)
                    continue;
                check_heard_beside_a_stream(streamer, speaker, 0);
                check_heard_beside_a_stream(streamer, speaker, PEAL_FOREVER);
            }
        }
        close_star();
    }
}

static int speaker_of(int turn)
{
    return turn * (turn / PEERS + 1) % PEERS;
}

static _Atomic int turns_heard;

/* Every other message waits for the hub to fall asleep, and the rest race with that. */
static void speak_in_turn(void *argument)
{
    (void)argument;
    for (int turn = 0; turn < PEERS * PEERS; turn++) {
        if (turn % 2)
            AWAIT(inside_is_asleep(star.hub->queue), continue);
        speak(&star.peers[speaker_of(turn)]);
        AWAIT(turns_heard > turn, continue);
    }
}

Test(many_links, each_peer_wakes_an_adaptive_poller)
{
    for (uint32_t direct = 0; direct <= 1; direct++) {
        struct worker worker;

        open_star((struct peal_config){.direct_pollers = direct, .idle = PEAL_IDLE_ADAPTIVE, .spin_ns = 1});
        turns_heard = 0;
        worker_start(&worker, speak_in_turn, NULL);
        for (; turns_heard < PEERS * PEERS; turns_heard++)
            CHECK_EQ(hear(PEAL_FOREVER), speaker_of(turns_heard));
        worker_join(&worker, NULL);
        close_star();
    }
}
