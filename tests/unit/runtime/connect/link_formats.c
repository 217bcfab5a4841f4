/* A shm peer with another link format is refused, whichever way the two meet. */
#include "runtime/connect/handshake/greeting.h"
#include "runtime/control/channel_control.h"
#include "tests/unit/runtime/connect/greeter.h"
#include "tests/unit/runtime/connect/server.h"
#include "verbs/os/pages.h"
#include "verbs/shm/link_table.h"

#define ADVICE "run the same release of peal at both ends"

/* Format 1 is the one whose endpoints do not name it. */
static const uint32_t other_format = SHM_FORMAT == 1 ? 2 : 1;

static void skip_unless_shm(void)
{
    if (test_provider() != PEAL_PROVIDER_SHM)
        cr_skip_test("only shm has links");
}

TestSuite(link_formats, .init = skip_unless_shm);

static struct endpoint foreign_endpoint(void)
{
    return (struct endpoint){.runtime = {{1, 2}}, .fabric = FABRIC_SHM, .shm.format = other_format};
}

PAIR_TEST(link_formats, a_handshake_is_refused_and_the_channel_stays_prepared, .prepared = true)
{
    const struct endpoint endpoint = foreign_endpoint();
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    const size_t length = OK(endpoint_encode(&endpoint, bytes, sizeof bytes));

    CHECK_REFUSED(peal_handshake(a->runtime, a->channel, bytes, length), EPROTONOSUPPORT, ADVICE);
    end_handshake(a, b);
    CHECK_DELIVERS(a);
}

Test(link_formats, a_listener_tells_its_client_why)
{
    for (int accepts_all = 0; accepts_all < 2; accepts_all++) {
        struct server server = start_listener(0, accepts_all);
        const struct endpoint endpoint = foreign_endpoint();
        const int client = plain_client(&server);

        OK(greeting_send(client, NULL, WIRE_HELLO, &endpoint, NULL, NULL));
        if (!accepts_all) {
            struct peal_request request = {.size = sizeof request};
            struct peal_channel channel;

            OK(peal_next_request(server.listener, &request, PATIENCE_NS));
            CHECK_REFUSED(peal_accept(server.listener, &request, NULL, &channel), EPROTONOSUPPORT, ADVICE);
        }
        CHECK_REFUSED(greeter_read_answer(client), EPROTONOSUPPORT, ADVICE);
        check_dropped(client);
        peal_close(server.end.runtime);
    }
}

/* As a listener of release 0.1 does, which cannot tell. */
static void welcome_anyone(void *argument)
{
    const struct endpoint endpoint = foreign_endpoint();
    struct frame_reader reader = {0};
    struct private_data data;
    struct endpoint theirs;
    const int client = accept(*(const int *)argument, NULL, NULL);

    AWAIT(greeting_read(client, NULL, &reader, WIRE_HELLO, &theirs, &data, &(struct resume_greeting){0}) == 0,
          test_sleep(PEAL_MICROSECOND));
    OK(greeting_send(client, NULL, WIRE_WELCOME, &endpoint, NULL, NULL));
    check_dropped(client);
}

Test(link_formats, a_client_refuses_a_welcome_and_hangs_up)
{
    struct server server = start_server(0);
    struct peal_channel channel;
    struct worker worker;
    int fd = plain_socket(&server);

    peal_listener_close(server.listener);
    CHECK_EQ(bind(fd, (const struct sockaddr *)&server.socket_address, server.socket_address_length), 0);
    CHECK_EQ(listen(fd, 1), 0);
    worker_start(&worker, welcome_anyone, &fd);
    CHECK_REFUSED(peal_connect(server.end.runtime, server.address, NULL, &channel), EPROTONOSUPPORT, ADVICE);
    worker_join(&worker, NULL);
    close(fd);
    peal_close(server.end.runtime);
}

/* That is all that tells a prepared channel of release 0.1. */
Test(link_formats, the_listener_hangs_up_on_an_offer)
{
    struct peal_runtime *runtime = RUNTIME();
    void *area;
    const int memfd = OK(pages_share(shm_area_bytes(), true, &area));
    const int fd = OK(shm_listener_dial(&runtime->id, geteuid()));

    OK(shm_listener_offer(fd, NULL, &(struct link_offer){.format = other_format, .from = runtime->id},
                          memfd));
    check_dropped(fd);
    close(memfd);
    pages_free(area, shm_area_bytes());
    peal_close(runtime);
}
