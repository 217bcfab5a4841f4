/*
 * Heartbeats for prepared channels, which have no control socket. A domain sends and takes them on a QP that
 * no poller uses, so a direct poller that is not stepped neither seems frozen nor finds its peers so. All the
 * channels to one peer share its beats. Any thread but a poller.
 */
#pragma once

#include <pthread.h>

#include "ring/base/list.h"
#include "verbs/efa/qp.h"
#include "verbs/endpoint.h"

enum {
    EFA_CONTACT_BUCKETS = 256,
};

/* A domain of a peer's. */
struct efa_contact;

/* Under its lock. */
struct efa_beats {
    const struct domain *domain;
    pthread_mutex_t lock;
    struct efa_qp srd; /* made for the first prepared channel */
    uint32_t room;     /* in the send queue */
    uint32_t
        overruns; /* how often every receive was found used, so that anybody's beat may have been refused */
    struct list contacts[EFA_CONTACT_BUCKETS];
};

void efa_beats_init(struct efa_beats *beats, const struct domain *domain);
/* Once every contact is dropped. */
void efa_beats_close(struct efa_beats *beats);
/* Says in the endpoint where beats are to be sent. */
int efa_beats_describe(struct efa_beats *beats, struct efa_endpoint *local);

int efa_contact_take(struct efa_beats *beats, const struct endpoint *peer, struct efa_contact **taken);
void efa_contact_drop(struct efa_beats *beats, struct efa_contact *contact);
/* Sends a beat if one is due. Returns a count that changes whenever the peer may have sent one. */
uint32_t efa_contact_beat(struct efa_beats *beats, struct efa_contact *contact);
