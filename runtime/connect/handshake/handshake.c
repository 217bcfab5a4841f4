/* What all handshakes share: their arguments, on the calling thread, and their end, on the control thread. */
#include "runtime/connect/handshake/handshake.h"

#include <stdio.h>
#include <string.h>

#include "verbs/base/error.h"
#include "verbs/net/users.h"

static size_t private_data_limit(const struct peal_channel_options *options, enum role role)
{
    if (!(options->flags & PEAL_PLAIN_PEER))
        return PEAL_PRIVATE_MAX;
    return role == ROLE_CLIENT ? PEAL_PLAIN_REQUEST_MAX : PEAL_PLAIN_ACCEPT_MAX;
}

static int check_user_options(const struct peal_channel_options *options, enum role role, bool on_shm)
{
    const bool admits = options->admit_users || options->admit_groups;

    if (!on_shm && (admits || options->listener_user))
        return refuse(EINVAL, "admit_users, admit_groups and listener_user need a shm:// address: a network "
                              "tells no user. Use secret_file there");
    if (role == ROLE_CLIENT && admits)
        return refuse(EINVAL, "admit_users and admit_groups are for a listener; a client has listener_user");
    if (role == ROLE_LISTENER && options->listener_user)
        return refuse(EINVAL, "listener_user is for a client; a listener has admit_users and admit_groups");
    return 0;
}

int plan_read_options(struct plan *plan, enum role role, const struct peal_channel_options *given)
{
    const struct peal_runtime *runtime = plan->runtime;
    const struct peal_channel_options *options = &plan->options;
    const bool on_shm = plan->address.scheme == SCHEME_SHM;
    int result = channel_options_read(&plan->options, given, &runtime->config);

    if (result < 0 ||
        (result = private_data_read(&plan->private_data, options->private_data, options->private_length,
                                    private_data_limit(options, role))) < 0 ||
        (result = check_user_options(options, role, on_shm)) < 0 ||
        (result = connection_domain(runtime, options, on_shm, &plan->domain)) < 0)
        return result;
    if (!on_shm && plan->domain->index == DOMAIN_SHM)
        return refuse(ENODEV, "rdma:// and cm:// need an RDMA device, and this runtime has none: %s",
                      runtime->config.provider == PEAL_PROVIDER_SHM
                          ? "its provider is shm"
                          : "no device had an active port; on one host, use shm://NAME");
    if (!on_shm && options->flags & PEAL_SAME_HOST)
        return refuse(EINVAL, "PEAL_SAME_HOST asks for shm, and the address for a NIC");
    if (plan->address.scheme != SCHEME_CM && options->flags & PEAL_PLAIN_PEER)
        return refuse(EINVAL, "PEAL_PLAIN_PEER needs a cm:// address");
    if (runtime->secret && options->flags & PEAL_PLAIN_PEER)
        return refuse(EINVAL, "this runtime has a secret_file, and a PEAL_PLAIN_PEER can prove no secret: "
                              "give it a runtime of its own");
    if (plan->address.scheme == SCHEME_CM && (options->transport.send_psn || options->transport.receive_psn))
        return refuse(EINVAL,
                      "rdma_cm chooses the PSNs: leave send_psn and receive_psn unset, or use rdma://");
    return connection_check_options(runtime, options, plan->domain);
}

int plan_read(struct plan *plan, struct peal_runtime *runtime, enum role role, const char *text,
              const struct peal_channel_options *given)
{
    int result = runtime_check_may_block(runtime);

    plan->runtime = runtime;
    if (result < 0 || (result = address_parse(&plan->address, text)) < 0 ||
        (result = plan_read_options(plan, role, given)) < 0 ||
        (plan->options.listener_user &&
         (result = user_look_up(plan->options.listener_user, &plan->address.user)) < 0))
        return result;
    return address_resolve(&plan->address);
}

static bool is_on_route(const struct cm_route *route, const struct domain *domain)
{
    return !*route->device ||
           (strcmp(route->device, domain_name(domain)) == 0 && route->port == domain->port);
}

int route_check(struct cm_route route, const struct domain *domain)
{
    if (!is_on_route(&route, domain))
        return refuse(ENETUNREACH, "the route is by %s port %u, and the channel's domain is on %s port %u",
                      route.device, route.port, domain_name(domain), domain->port);
    return 0;
}

int plan_follow_route(struct plan *plan, struct cm_route route)
{
    const struct domains *domains = &plan->runtime->set.domains;

    if (*route.device && plan->options.domain == 0)
        for (uint32_t i = domains_count(domains) - 1; i > DOMAIN_SHM; i--)
            if (is_on_route(&route, &domains->all[i]))
                plan->domain = &domains->all[i];
    return route_check(route, plan->domain);
}

void verdict_init(struct verdict *verdict)
{
    sem_init(&verdict->given, 0, 0);
}

void verdict_give(struct verdict *verdict, int result)
{
    verdict->result = result;
    if (result < 0)
        snprintf(verdict->message, sizeof verdict->message, "%s", peal_error());
    sem_post(&verdict->given);
}

int verdict_await(struct verdict *verdict, struct peal_runtime *runtime)
{
    runtime_await_post(runtime, &verdict->given);
    sem_destroy(&verdict->given);
    return verdict->result < 0 ? refuse(-verdict->result, "%s", verdict->message) : 0;
}

static void expire(struct timer *timer)
{
    meeting_end(container_of(timer, struct meeting, deadline),
                refuse(ETIMEDOUT, "the peer did not answer within timeout_ns, or connect_timeout_ns"));
}

void meeting_begin(struct meeting *meeting, struct connection *connection, int64_t timeout_ns)
{
    meeting->connection = connection;
    connection->meeting = meeting;
    timer_start(&connection->runtime->control, &meeting->deadline, timeout_ns, expire);
}

void meeting_end(struct meeting *meeting, int result)
{
    struct connection *connection = meeting->connection;
    struct verdict *verdict = meeting->verdict;

    timer_cancel(&meeting->deadline);
    if (meeting->listed) {
        list_remove(&meeting->node);
        --*meeting->listed;
    }
    connection->meeting = NULL;
    if (result == 0) {
        connection_start(connection);
    } else {
        runtime_lock(connection->runtime);
        connection_fail(connection, result);
        runtime_unlock(connection->runtime);
    }
    if (verdict)
        verdict_give(verdict, result);
    meeting->leave(meeting, result);
}

void meeting_cut_short(struct connection *connection)
{
    /* A client whose peal_connect() has returned must get its channel. */
    if (connection->meeting && connection->meeting->catch_up)
        connection->meeting->catch_up(connection->meeting);
    if (!connection->meeting)
        return;

    const int cause = load_relaxed(&connection->channel->cause);
    const int result = cause < 0 ? cause : -ECANCELED;
    meeting_end(connection->meeting, refuse(-result, "%s", peal_status_text(result)));
}
