/*
 * usage: resources [SCENE]...
 * Plays each scene once for every call in it that can fail: first with only that call failing, and then with
 * all that follow it too. The scene must end in success or a clear error, succeed when played again, and
 * leave nothing behind. A failure names a place in this program, for `addr2line -ife`.
 */
#include "tests/faults/resources/ledger.h"
#include "tests/faults/resources/scenes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UNSET_MESSAGE "the message was not set"

struct tally {
    uint32_t points;
    uint32_t errors;
    bool saw_expected;
};

static char context[256];

static void discard_events(void)
{
    struct peal_completion event;

    while (stage.queue && OK(peal_reap(stage.queue, &event, 1, 0)) == 1)
        if (event.kind == PEAL_MESSAGE)
            OK(peal_release(stage.queue, &event));
}

/* Channels are taken down in the background, so this waits. */
static void await_at_most(const struct balance *limit, const char *when)
{
    const int64_t deadline_ns = test_now_ns() + PATIENCE_NS;

    for (;; test_sleep(PEAL_MILLISECOND / 10)) {
        discard_events();

        const struct balance held = ledger_balance();
        size_t over = 0;
        while (over < ACCOUNTS && held.of[over] <= limit->of[over])
            over++;
        if (over == ACCOUNTS)
            return;
        if (test_now_ns() > deadline_ns) {
            ledger_print();
            FAIL("%" PRId64 " %s too many are held %s", held.of[over] - limit->of[over], account_names[over],
                 when);
        }
    }
}

static bool names_cause(const char *message, int error)
{
    return strcasestr(message, strerrordesc_np(error)) || (error == ENOMEM && strstr(message, "memory")) ||
           (error == EMFILE && strstr(message, "RLIMIT_NOFILE"));
}

static bool is_hang_up(int result)
{
    return result == -ECONNRESET || result == -ESHUTDOWN || result == -EPIPE;
}

static bool is_clear(const struct scene *scene, int result, const struct failure *failure, bool lasting)
{
    const char *message = peal_error();

    if (strstr(message, UNSET_MESSAGE) || strstr(message, peal_status_text(1)))
        return false;
    /* The cause of the peer's trouble may not reach us, and of several failures any may be reported. */
    if (failure->side == PEERS || lasting)
        return true;
    if (scene->is_called_first && failure->in_background && !test_on_nic() && is_hang_up(result))
        return true;
    return result == -failure->error && names_cause(message, failure->error);
}

static void close_stage(const struct scene *scene)
{
    if (scene->strike)
        scene->strike();
    stage_close();
}

/*
 * A failure in the background may still be ending what the next attempt would use, such as a shm link. Of a
 * lasting shortage's failures, a control thread may even have one in hand that it has yet to act on.
 */
static void play_again(const struct scene *scene, bool lasting)
{
    int result = scene->play();

    if (lasting && !test_on_nic() && (result == -EMFILE || result == -ENOMEM))
        result = scene->play();
    AWAIT(!is_hang_up(result), result = scene->play());
    OK(result);
}

static void sweep(const struct scene *scene, bool lasting, const char *expected, struct tally *tally)
{
    snprintf(context, sizeof context, "%s, with nothing failing", scene->name);
    scene->set();
    OK(scene->play());
    struct balance after_playing = ledger_balance();
    after_playing.of[HELD_BLOCKS] += scene->spare_blocks;
    close_stage(scene);
    const struct balance after_closing = ledger_balance();

    inject_start_sweep();
    for (bool failed = true; failed;) {
        scene->set();
        (void)peal_set_error(0, UNSET_MESSAGE);
        snprintf(context, sizeof context, "%s, at failure point %u", scene->name, tally->points + 1);
        inject_arm(lasting);
        const int64_t start_ns = test_now_ns();
        const int result = scene->play();
        const struct failure failure = inject_disarm();

        failed = failure.call != NULL;
        if (failed) {
            snprintf(context, sizeof context, "%s, with call %u of %s at %#" PRIxPTR "%s failing%s",
                     scene->name, failure.nth, failure.call, failure.place,
                     lasting ? " and all after it" : "", failure.side == PEERS ? " in the peer" : "");
            tally->points++;
            tally->errors += result < 0;
            tally->saw_expected |= strcmp(failure.call, expected) == 0;
            if (getenv("PEAL_TEST_VERBOSE"))
                printf("%s: %s %s\n", context, strerrorname_np(-result), result < 0 ? peal_error() : "");
        }
        if (test_now_ns() - start_ns >= PATIENCE_NS)
            FAIL("it ended only by a timeout: %s", peal_error());
        if (result < 0 && !(failed && is_clear(scene, result, &failure, lasting)))
            FAIL("%s is not a clear error: %s", strerrorname_np(-result), peal_error());
        if (result < 0)
            play_again(scene, lasting);
        /* A poller keeps the DC initiator that it made for a channel that has failed. */
        if (!test_is_dc())
            await_at_most(&after_playing, "after the scene");
        close_stage(scene);
        await_at_most(&after_closing, "after closing");
    }
}

static bool is_chosen(const struct scene *scene, char **names)
{
    for (char **name = names; *name; name++)
        if (strcmp(*name, scene->name) == 0)
            return true;
    return !*names && !scene->needs_rdma_cm;
}

int main(int argc, char **argv)
{
    const struct scene *const lists[] = {opening_scenes,   connecting_scenes, memory_scenes, group_scenes,
                                         ring_pair_scenes, task_scenes,       feed_scenes};
    int played = 0;

    setlinebuf(stdout);
    check_context = context;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (const struct scene *scene = lists[i]; scene->name; scene++) {
            const char *expected = test_on_rc()                           ? scene->on_nic
                                   : test_on_nic()                        ? scene->on_efa
                                   : test_provider() == PEAL_PROVIDER_SHM ? scene->on_shm
                                                                          : scene->on_tcp;
            const int64_t start_ns = test_now_ns();
            struct tally once = {0};
            struct tally lasting = {0};

            if (!expected || !is_chosen(scene, argv + 1))
                continue;
            sweep(scene, false, expected, &once);
            sweep(scene, true, expected, &lasting);
            if (!once.saw_expected || !lasting.saw_expected)
                FAIL("%s was never made to fail", expected);
            printf("ok: %s: %u failure points gave %u errors; as lasting shortages, %u gave %u (%" PRId64
                   " ms)\n",
                   scene->name, once.points, once.errors, lasting.points, lasting.errors,
                   (test_now_ns() - start_ns) / PEAL_MILLISECOND);
            played++;
        }
    }
    check_context = NULL;
    if (argc > 1 && played != argc - 1)
        FAIL("an argument names no scene of this provider");
    return 0;
}
