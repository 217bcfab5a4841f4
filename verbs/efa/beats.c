/* Sends and counts the heartbeats of prepared channels. Any thread but a poller. */
#include "verbs/efa/beats.h"

#include <endian.h>
#include <stdlib.h>

#include "ring/base/clock.h"
#include "verbs/base/error.h"
#include "verbs/os/random.h"
#include "verbs/services.h"

enum {
    SEND_DEPTH = 512,
    RECEIVES_MAX = 4096 - SEND_DEPTH,
    /* A period is a quarter of the shortest timeout of all a runtime's peers, which may be far less. */
    MOST_BEATS_PER_TIMEOUT = 8,
};

struct efa_contact {
    struct list node;
    uint64_t name;
    struct efa_route route;
    uint32_t users;
    uint32_t heard;
    bool has_beat_in_device; /* one at most, since those to a silent host stay there for long */
    int64_t interval_ns;
    int64_t due_ns;
};

/* All that a beat says, little-endian. */
static uint64_t name_of(const struct runtime_id *runtime, uint32_t beats_qkey)
{
    return runtime->words[0] ^ beats_qkey;
}

/* Ignores the bit that a work request's id has no room for. */
static struct efa_contact *find(const struct efa_beats *beats, uint64_t name)
{
    list_for_each (node, &beats->contacts[name % EFA_CONTACT_BUCKETS])
        if ((container_of(node, struct efa_contact, node)->name | EFA_ID_SEND) == (name | EFA_ID_SEND))
            return container_of(node, struct efa_contact, node);
    return NULL;
}

void efa_beats_init(struct efa_beats *beats, const struct domain *domain)
{
    *beats = (struct efa_beats){domain, .lock = PTHREAD_MUTEX_INITIALIZER};
    for (uint32_t i = 0; i < EFA_CONTACT_BUCKETS; i++)
        list_init(&beats->contacts[i]);
}

void efa_beats_close(struct efa_beats *beats)
{
    efa_qp_close(&beats->srd, beats->domain);
    pthread_mutex_destroy(&beats->lock);
}

int efa_beats_describe(struct efa_beats *beats, struct efa_endpoint *local)
{
    const struct domain *domain = beats->domain;
    const uint32_t depth = (uint32_t)domain->device.max_qp_wr;
    int result = 0;

    pthread_mutex_lock(&beats->lock);
    if (!beats->srd.qp) {
        const uint32_t receives = MIN(MOST_BEATS_PER_TIMEOUT * domain->services->max_channels, RECEIVES_MAX);
        beats->room = MIN(depth, SEND_DEPTH);
        result = efa_qp_open(&beats->srd, domain,
                             &(struct efa_qp_plan){efa_qkey_from(random_u64()), beats->room,
                                                   MIN(depth, receives), .receive_bytes = sizeof(uint64_t)});
    }
    if (result < 0)
        efa_qp_close(&beats->srd, domain);
    else
        local->beats = (struct efa_beats_endpoint){beats->srd.qp->qp_base.qp_num, beats->srd.qkey};
    pthread_mutex_unlock(&beats->lock);
    return result;
}

static int add_contact(struct efa_beats *beats, const struct endpoint *peer, struct efa_contact **added)
{
    const uint64_t timeout_ns =
        MIN(peer->peer_timeout_ns, (uint64_t)beats->domain->services->peer_timeout_ns);
    struct efa_contact *contact = malloc(sizeof *contact);

    if (!contact)
        return refuse(ENOMEM, "no memory for a peer's heartbeats");
    *contact = (struct efa_contact){.name = name_of(&peer->runtime, peer->efa.beats.qkey),
                                    .route = {NULL, peer->efa.beats.qp_number, peer->efa.beats.qkey},
                                    .interval_ns = (int64_t)(timeout_ns / MOST_BEATS_PER_TIMEOUT)};

    const int result = efa_qp_reach(&beats->srd, beats->domain, peer->efa.gid, &contact->route.ah);
    if (result < 0) {
        free(contact);
        return result;
    }
    list_append(&beats->contacts[contact->name % EFA_CONTACT_BUCKETS], &contact->node);
    *added = contact;
    return 0;
}

int efa_contact_take(struct efa_beats *beats, const struct endpoint *peer, struct efa_contact **taken)
{
    pthread_mutex_lock(&beats->lock);
    *taken = find(beats, name_of(&peer->runtime, peer->efa.beats.qkey));

    const int result = *taken ? 0 : add_contact(beats, peer, taken);
    if (*taken)
        (*taken)->users++;
    pthread_mutex_unlock(&beats->lock);
    return result;
}

void efa_contact_drop(struct efa_beats *beats, struct efa_contact *contact)
{
    pthread_mutex_lock(&beats->lock);
    if (--contact->users == 0) {
        list_remove(&contact->node);
        ibv_destroy_ah(contact->route.ah);
        free(contact);
    }
    pthread_mutex_unlock(&beats->lock);
}

static void hear(const struct efa_beats *beats, const struct ibv_wc *wc)
{
    uint64_t name;

    if (wc->status != IBV_WC_SUCCESS || wc->byte_len != sizeof name)
        return;
    memcpy(&name, beats->srd.receives + wc->wr_id * sizeof name, sizeof name);

    struct efa_contact *contact = find(beats, le64toh(name));
    if (contact)
        contact->heard++;
}

/* What became of a beat does not matter: a peer that is gone shows by its silence. */
static void retire_beat(struct efa_beats *beats, const struct ibv_wc *wc)
{
    struct efa_contact *contact = find(beats, wc->wr_id);

    beats->room++;
    if (contact)
        contact->has_beat_in_device = false;
}

static void take_cqes(struct efa_beats *beats)
{
    struct ibv_wc wcs[CQES_PER_POLL];
    uint32_t taken = 0;

    for (int count = CQES_PER_POLL; count == CQES_PER_POLL && taken < beats->srd.receive_count;) {
        count = efa_read_cqes(&beats->srd, wcs);
        for (const struct ibv_wc *wc = wcs; wc < wcs + MAX(count, 0); wc++) {
            if (wc->wr_id & EFA_ID_SEND) {
                retire_beat(beats, wc);
                continue;
            }
            hear(beats, wc);
            taken += wc->status == IBV_WC_SUCCESS;
            if (wc->status != IBV_WC_WR_FLUSH_ERR)
                (void)efa_post_receives(&beats->srd, &(uint32_t){(uint32_t)wc->wr_id}, 1);
        }
    }
    beats->overruns += taken >= beats->srd.receive_count;
}

static bool send_beat(const struct efa_beats *beats, const struct efa_contact *contact)
{
    struct ibv_qp_ex *qp = beats->srd.qp;
    uint64_t name = htole64(name_of(&beats->domain->services->id, beats->srd.qkey));

    ibv_wr_start(qp);
    efa_begin(qp, contact->name);
    ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, &name, sizeof name);
    efa_aim(qp, contact->route);
    return ibv_wr_complete(qp) == 0;
}

uint32_t efa_contact_beat(struct efa_beats *beats, struct efa_contact *contact)
{
    const int64_t now_ns = clock_now_ns();

    pthread_mutex_lock(&beats->lock);
    take_cqes(beats);
    if (now_ns >= contact->due_ns && !contact->has_beat_in_device && beats->room > 0 &&
        send_beat(beats, contact)) {
        beats->room--;
        contact->has_beat_in_device = true;
        contact->due_ns = now_ns + contact->interval_ns;
    }

    const uint32_t count = contact->heard + beats->overruns;
    pthread_mutex_unlock(&beats->lock);
    return count;
}
