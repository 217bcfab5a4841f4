/* Accepts a test's channels, on a thread that has ended before anything is measured. */
#include "perf/tool/server/acceptor.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>

static void place_beside(const char *server_address, uint64_t port, struct invitation *invitation)
{
    const int up_to_port = (int)(strrchr(server_address, ':') - server_address);

    if (address_is_shm(server_address))
        snprintf(invitation->address, ADDRESS_BYTES, "shm://peal-perf-test-%016" PRIx64, invitation->test_id);
    else
        snprintf(invitation->address, ADDRESS_BYTES, "%.*s:%" PRIu64, up_to_port, server_address, port);
}

enum status invitation_read(json_object *reply, const char *server_address, struct invitation *invitation)
{
    invitation->test_id = json_count(reply, "test_id");
    place_beside(server_address, json_count(reply, "port"), invitation);
    return json_at(reply, "test_id") ? STATUS_OK : fail("the server did not say where its test listens");
}

struct token invitation_token(const struct invitation *invitation, uint64_t channel_index)
{
    struct token token = {""};

    snprintf(token.text, sizeof token.text, "%" PRIx64 " %" PRIu32, invitation->test_id,
             (uint32_t)channel_index);
    return token;
}

/* Returns whether the target has one more channel. A stranger is turned away, and is no fault of the test. */
static bool admit(struct acceptor *acceptor, const struct peal_request *request)
{
    char token[PEAL_PRIVATE_MAX + 1] = "", *rest;

    memcpy(token, request->private_data, request->private_length);
    if (strtoull(token, &rest, 16) == acceptor->test_id) {
        const uint64_t index = strtoull(rest, NULL, 10);

        if (target_accept(acceptor->target, acceptor->listener, request, index,
                          (uint32_t)(1 + index % acceptor->pollers)) == STATUS_OK)
            return true;
        error_log_add(&acceptor->target->error_log, 1);
    }
    peal_reject(acceptor->listener, request, NULL, 0);
    return false;
}

static void *accept_all(void *argument)
{
    struct acceptor *acceptor = argument;

    for (uint64_t left = acceptor->target->workload.channels; left > 0 && !acceptor->stopping;) {
        struct peal_request request = {.size = sizeof request};

        if (peal_next_request(acceptor->listener, &request, WORKLOAD_WAIT_NS) == 0)
            left -= admit(acceptor, &request);
    }
    return NULL;
}

static enum status listen_beside(struct acceptor *acceptor, const char *server_address, uint64_t first_port)
{
    struct invitation invitation = {.test_id = acceptor->test_id};
    int error = -EADDRINUSE;

    for (uint64_t i = 0; error == -EADDRINUSE && i < (first_port ? ACCEPTOR_PORTS : 1); i++) {
        place_beside(server_address, first_port + i, &invitation);
        error = peal_listen(acceptor->target->runtime, invitation.address, NULL, &acceptor->listener);
    }
    return error < 0 ? fail("%s", peal_error()) : STATUS_OK;
}

enum status acceptor_start(struct acceptor *acceptor, struct target *target, uint64_t pollers,
                           const char *server_address, uint64_t first_port, json_object *reply)
{
    *acceptor = (struct acceptor){.target = target, .pollers = pollers};
    if (getrandom(&acceptor->test_id, sizeof acceptor->test_id, 0) != sizeof acceptor->test_id)
        return fail("cannot draw a number for the test: %s", strerror(errno));
    if (listen_beside(acceptor, server_address, first_port))
        return STATUS_FAILED;
    json_add_count(reply, "test_id", acceptor->test_id);
    json_add_count(reply, "port",
                   strtoull(strrchr(peal_listener_address(acceptor->listener), ':') + 1, NULL, 10));
    const int error = pthread_create(&acceptor->thread, NULL, accept_all, acceptor);

    acceptor->running = error == 0;
    return error ? fail("cannot start a thread: %s", strerror(error)) : STATUS_OK;
}

void acceptor_stop(struct acceptor *acceptor)
{
    acceptor->stopping = true;
    if (acceptor->running)
        pthread_join(acceptor->thread, NULL);
    acceptor->running = false;
}
