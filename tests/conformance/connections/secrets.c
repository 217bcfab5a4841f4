/* Runtimes with a secret_file, on every kind of address. */
#include "tests/conformance/listening.h"
#include "tests/support/secret.h"

Test(secrets, holders_of_one_secret_connect_whatever_its_line_end)
{
    static const char *const spellings[] = {SECRET, SECRET "\n", SECRET "\r\n"};
    struct end server = end_with_secret(SECRET "\n");
    struct peal_listener *listener = LISTEN(&server, .queue = server.queue, SAYS(LONGEST_TEXT));
    const struct memory theirs = end_alloc(&server, 64, REMOTE_ALL | PEAL_SHARED);

    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        struct end client = end_with_secret(spellings[i]);

        client.peer = &server;
        DIAL(&client, listener, SAYS(LONGEST_TEXT));
        EXPECT(&client, PEAL_CONNECTED, 0);
        server.channel = EXPECT(&server, PEAL_ACCEPTED, 0).channel;
        CHECK_HEARD(&client, LONGEST_TEXT);
        CHECK_HEARD(&server, LONGEST_TEXT);
        CHECK_DELIVERS(&client);
        DONE(&client, peal_write_copy(client.queue, end_import(&client, theirs), i, "x", 1, 0, 0));
        CHECK_EQ(theirs.bytes[i], 'x');
        peal_close(client.runtime);
        EXPECT(&server, PEAL_CLOSED, -ESHUTDOWN);
    }
    peal_close(server.runtime);
}

Test(secrets, many_clients_prove_it_at_once)
{
    enum {
        CLIENTS = 12
    };
    struct end server = end_with_secret(SECRET);
    struct end client = end_with_secret(SECRET);
    struct peal_listener *listener = LISTEN(&server, .queue = server.queue);

    for (int i = 0; i < CLIENTS; i++)
        DIAL(&client, listener, .tag = 0);
    for (int i = 0; i < CLIENTS; i++) {
        EXPECT(&client, PEAL_CONNECTED, 0);
        EXPECT(&server, PEAL_ACCEPTED, 0);
    }
    peal_close(client.runtime);
    peal_close(server.runtime);
}

Test(secrets, a_rejection_keeps_its_private_data)
{
    struct end server = end_with_secret(SECRET);
    struct end client = end_with_secret(SECRET);
    struct peal_listener *listener = LISTEN(&server, .tag = 0);

    DIAL(&client, listener, SAYS("may I?"));
    const struct peal_request request = next_request(listener);
    CHECK(request.private_length == sizeof "may I?" &&
          strcmp((const char *)request.private_data, "may I?") == 0);
    OK(peal_reject(listener, &request, LONGEST_TEXT, sizeof LONGEST_TEXT));
    EXPECT(&client, PEAL_CLOSED, -ECONNREFUSED);
    CHECK_HEARD(&client, LONGEST_TEXT);
    peal_close(client.runtime);
    peal_close(server.runtime);
}

Test(secrets, a_peer_with_another_or_none_is_refused_and_makes_no_request)
{
    static const struct {
        const char *server, *client, *cause;
    } cases[] = {
        {SECRET, OTHER_SECRET, "another secret"},
        {SECRET, NULL, "secret_file, and the client has none"},
        {NULL, SECRET, "secret_file, and the listener has none"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct end server = end_with_secret(cases[i].server);
        struct end client = end_with_secret(cases[i].client);
        struct peal_listener *listener = LISTEN(&server, .tag = 0);
        struct peal_request request = {.size = sizeof request};

        CHECK_REFUSED(peal_connect(client.runtime, peal_listener_address(listener), NULL, &client.channel),
                      EACCES, cases[i].cause);
        CHECK_EQ(peal_next_request(listener, &request, 0), -ETIME);
        peal_close(client.runtime);
        peal_close(server.runtime);
    }
}
