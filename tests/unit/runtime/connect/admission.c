/* The options that name users, as far as one user can test them. tests/faults/host/forking has several. */
#include "tests/unit/runtime/connect/server.h"

Test(admission, options_that_cannot_be_honoured_are_refused)
{
    struct peal_runtime *runtime = RUNTIME();
    struct peal_listener *listener;
    struct peal_channel channel;
    char address[64];

    snprintf(address, sizeof address, "shm://admission-%d", getpid());
    CHECK_REFUSED(
        peal_listen(runtime, address, PEAL_CHANNEL_OPTIONS(.admit_users = "root,no-such"), &listener), EINVAL,
        "admit_users names \"no-such\"");
    CHECK_REFUSED(
        peal_listen(runtime, address, PEAL_CHANNEL_OPTIONS(.admit_groups = "4294967296"), &listener), EINVAL,
        "admit_groups names \"4294967296\"");
    CHECK_REFUSED(peal_listen(runtime, address, PEAL_CHANNEL_OPTIONS(.peer_user = "root"), &listener), EINVAL,
                  "for a client");
    CHECK_REFUSED(peal_connect(runtime, address, PEAL_CHANNEL_OPTIONS(.peer_user = ""), &channel), EINVAL,
                  "peer_user names");
    CHECK_REFUSED(peal_connect(runtime, address, PEAL_CHANNEL_OPTIONS(.admit_users = "root"), &channel),
                  EINVAL, "for a listener");
    CHECK_REFUSED(peal_prepare(runtime, PEAL_CHANNEL_OPTIONS(.peer_user = "root"), &channel), EINVAL,
                  "peer_user");
    if (test_provider() != PEAL_PROVIDER_SHM)
        CHECK_REFUSED(
            peal_listen(runtime, test_address(), PEAL_CHANNEL_OPTIONS(.admit_users = "root"), &listener),
            EINVAL, "shm://");
    peal_close(runtime);
}

Test(admission, a_request_names_a_user_only_on_shm)
{
    const struct server server = start_listener(0, false);
    const bool on_shm = test_provider() == PEAL_PROVIDER_SHM;
    struct peal_request request = {.size = sizeof request};
    struct peal_channel channel;

    OK(peal_connect_async(server.end.runtime, server.address, NULL, &channel));
    OK(peal_next_request(server.listener, &request, PATIENCE_NS));
    CHECK_EQ(request.uid, on_shm ? geteuid() : PEAL_NO_ID);
    CHECK_EQ(request.gid, on_shm ? getegid() : PEAL_NO_ID);
    CHECK_EQ(request.pid, on_shm ? getpid() : 0);
    peal_close(server.end.runtime);
}
