/* Only the same peer can resume a channel: a client that knows all but the token is turned away. */
#include <poll.h>
#include <unistd.h>

#include "runtime/connect/resume/resumption.h"
#include "tests/support/device.h"
#include "tests/support/suite.h"
#include "tests/unit/runtime/connect/greeter.h"

static int say_hello(const char *text, const struct endpoint *endpoint, const struct resume_greeting *resume)
{
    struct address address;

    OK(address_parse(&address, text));
    OK(address_resolve(&address));

    const int fd = (int)OK(socket_dial(address.choices, SOCK_STREAM));
    CHECK_EQ(poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, PATIENCE_NS / PEAL_MILLISECOND), 1);
    OK(greeting_send(fd, NULL, WIRE_HELLO, endpoint, NULL, resume));

    const int result = greeter_read_answer(fd);
    close(fd);
    return result;
}

Test(impostors, a_wrong_token_or_runtime_disturbs_nothing)
{
    NEEDS(test_provider() != PEAL_PROVIDER_SHM, "shm has no connection to lose");

    struct end a = END(.transport.resume_timeout_ns = PATIENCE_NS),
               b = END(.transport.resume_timeout_ns = PATIENCE_NS);
    struct peal_listener *listener;
    struct resume_greeting right;

    a.peer = &b;
    OK(peal_listen(b.runtime, test_address(), PEAL_CHANNEL_OPTIONS(.queue = b.queue), &listener));
    const char *address = peal_listener_address(listener);
    CHECK_EQ(end_connect(&a, address, (struct peal_channel_options){0}), 0);
    b.channel = EXPECT(&b, PEAL_ACCEPTED, 0).channel;

    const struct channel_control *control = channel_at(&a.runtime->set, a.channel.id)->owner;
    resumption_describe(control, &right);
    right.attempt = 1;
    right.is_early = false;
    for (int lie = 0; lie < 5; lie++) {
        struct resume_greeting resume = right;
        struct endpoint endpoint = control->local;

        resume.token[0] ^= lie == 0 ? 2 : 0;
        resume.token[1] ^= lie == 1;
        resume.to ^= lie == 2 ? UINT32_MAX : 0;
        endpoint.runtime.words[1] ^= lie == 3;
        endpoint.address ^= lie == 4;
        CHECK_EQ(say_hello(address, &endpoint, &resume), -ESTALE);
    }
    CHECK_DELIVERS(&a);
    CHECK_EQ(say_hello(address, &control->local, &right), 0);
    CHECK_EQ(NEXT(&b).kind, PEAL_INTERRUPTED);
    peal_close(a.runtime);
    peal_close(b.runtime);
}
