/* Opens rdma_cm when it is first needed, and passes its events on. Runs on the control thread. */
#include "runtime/connect/cm/context.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "runtime/connect/cm/cm.h"
#include "runtime/connect/cm/service.h"
#include "verbs/base/error.h"
#include "verbs/os/forks.h"

static void hear(struct watch *watch)
{
    struct rdma_cm_event *given;

    errno = 0;
    if (rdma_get_cm_event(container_of(watch, struct cm_context, watch)->events, &given) != 0)
        return;

    /* Where librdmacm's own work on an event fails, the status is -1 and the cause is in errno. */
    const int status = given->status == -1 && errno != 0 ? -errno : given->status;
    /* The kernel gives the depths as this end should answer them. */
    const struct rdma_conn_param *said = &given->param.conn;
    struct cm_event event = {.type = given->event,
                             .status = status,
                             .id = given->id,
                             .peer_serves = said->initiator_depth,
                             .peer_asks = said->responder_resources,
                             .length = said->private_data ? said->private_data_len : 0};
    if (event.length > 0)
        memcpy(event.data, said->private_data, event.length);
    rdma_ack_cm_event(given);

    struct cm_id *cm_id = event.id->context;
    cm_id->hear(cm_id, &event);
}

static int watch_events(struct cm_context *cm, struct event_loop *loop)
{
    forks_hold();
    cm->events = rdma_create_event_channel();
    forks_release(cm->events ? cm->events->fd : -1);
    if (!cm->events && (errno == ENOENT || errno == ENODEV))
        return refuse(ENODEV, "this host has no rdma_cm device: load the module rdma_ucm, or use rdma://");
    if (!cm->events || fcntl(cm->events->fd, F_SETFL, O_NONBLOCK) != 0)
        return refuse_errno("cannot open rdma_cm");
    cm->watch = (struct watch){cm->events->fd, hear};
    return loop_watch(loop, &cm->watch, EPOLLIN);
}

static int cm_open(struct peal_runtime *runtime)
{
    runtime->cm = calloc(1, sizeof *runtime->cm);
    if (!runtime->cm)
        return refuse(ENOMEM, "no memory for rdma_cm");
    list_init(&runtime->cm->services);

    const int result = watch_events(runtime->cm, &runtime->loop);
    if (result < 0)
        cm_close(runtime);
    return result;
}

void cm_close(struct peal_runtime *runtime)
{
    struct cm_context *cm = runtime->cm;

    if (!cm)
        return;
    cm_services_close(&cm->services, NULL);
    if (cm->events)
        rdma_destroy_event_channel(cm->events);
    free(cm);
    runtime->cm = NULL;
}

int cm_id_open(struct cm_id *cm_id, struct peal_runtime *runtime)
{
    const int result = runtime->cm ? 0 : cm_open(runtime);

    if (result < 0)
        return result;
    if (rdma_create_id(runtime->cm->events, &cm_id->id, cm_id, RDMA_PS_TCP) != 0)
        return refuse_errno("cannot make an rdma_cm ID");
    return 0;
}

void cm_id_close(struct cm_id *cm_id)
{
    if (cm_id->id)
        rdma_destroy_id(cm_id->id);
    cm_id->id = NULL;
}

struct cm_route cm_route_of(const struct rdma_cm_id *id)
{
    struct cm_route route = {.port = id->port_num};

    if (id->verbs)
        snprintf(route.device, sizeof route.device, "%s", ibv_get_device_name(id->verbs->device));
    return route;
}
