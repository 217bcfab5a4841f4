/*
 * The packets of the efa provider, given to a link by a stand-in for the device, among reads and writes of
 * the link's stream and CQEs in any order. A stranger's packet changes nothing, bytes are read from the place
 * that their packet named, and all that the link sends is its stream's and within the peer's window.
 *
 * An input is a series of struct step. The target `stream` has the records in those bytes.
 */
#include "verbs/efa/efa.h"

#include "tests/unit/fuzz/common/fuzz.h"

enum {
    MTU = 8928,
    SEND_DEPTH = 200,
    ADDRESS = 1,
    PEER_ADDRESS = 2,
    PEER_QKEY = 3,
    PEER_TOKEN = 4,
};

enum action {
    ARRIVE,
    READ,
    WRITE,
    COMPLETE,
    START, /* until then the link has not had its handshake */
    ACTIONS,
};

struct step {
    uint8_t action;
    uint8_t status; /* of a CQE */
    uint16_t size;  /* of a packet, a read or a write; or which request completes */
    /* A packet's. Its first four fields are XORed with the right ones, and its counts are added to the
     * link's. */
    struct efa_header header;
};

static struct efa_source source;
static struct efa_link *link;
static struct ibv_cq_ex cq;
static struct ibv_qp_ex qp;
static struct ibv_wc cqe; /* the only one in the CQ */
static bool has_cqe;
static uint64_t posted[SEND_DEPTH + EFA_LOOSE_DEPTH];
static uint32_t posted_count;
static bool has_stopped;
static uint8_t pattern[2 * EFA_WINDOW_BYTES]; /* either stream, by offset */
static bool was_placed[EFA_WINDOW_BYTES];

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
struct ibv_mr *__wrap_ibv_reg_mr_iova2(void);
int __wrap_ibv_dereg_mr(void);

struct ibv_mr *__wrap_ibv_reg_mr_iova2(void)
{
    static struct ibv_mr mr;

    return &mr;
}

int __wrap_ibv_dereg_mr(void)
{
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

static int next_poll(struct ibv_cq_ex *unused)
{
    return ENOENT;
}

static int start_poll(struct ibv_cq_ex *unused, struct ibv_poll_cq_attr *attr)
{
    const bool had_cqe = has_cqe;

    cq.wr_id = cqe.wr_id;
    cq.status = cqe.status;
    has_cqe = false;
    return had_cqe ? 0 : ENOENT;
}

static void end_poll(struct ibv_cq_ex *unused)
{
}

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *unused)
{
    return IBV_WC_RECV;
}

static uint32_t read_vendor_err(struct ibv_cq_ex *unused)
{
    return cqe.vendor_err;
}

static uint32_t read_byte_len(struct ibv_cq_ex *unused)
{
    return cqe.byte_len;
}

static uint32_t read_zero(struct ibv_cq_ex *unused)
{
    return 0;
}

static int post_recv(struct ibv_qp *unused, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    REQUIRE(wr->wr_id == 0 && !wr->next);
    return 0;
}

static void wr_start(struct ibv_qp_ex *unused)
{
}

static int wr_complete(struct ibv_qp_ex *unused)
{
    return 0;
}

static void wr_send(struct ibv_qp_ex *unused)
{
    REQUIRE(posted_count < ARRAY_LENGTH(posted));
    posted[posted_count++] = qp.wr_id;
}

static void wr_set_ud_addr(struct ibv_qp_ex *unused, struct ibv_ah *ah, uint32_t number, uint32_t qkey)
{
}

/* Only the peer is told the peer's token. Anybody else gets a reset, with the token that it has sent. */
static void wr_set_inline_data(struct ibv_qp_ex *unused, void *bytes, size_t length)
{
    const struct efa_header header = efa_header_order(*(const struct efa_header *)bytes);

    REQUIRE(length == sizeof header && header.offset <= EFA_DECLINE);
    REQUIRE(header.source_address == 0 || (link->is_open && header.token == PEER_TOKEN));
}

static void wr_set_sge_list(struct ibv_qp_ex *unused, size_t count, const struct ibv_sge *sges)
{
    const struct efa_header header =
        efa_header_order(*(const struct efa_header *)(sges[0].addr - link->iova_offset));
    const uint8_t *bytes = (const uint8_t *)(sges[1].addr - link->iova_offset);

    REQUIRE(count == 2 && sges[0].length == sizeof header && header.token == PEER_TOKEN);
    REQUIRE(sges[1].length > 0 && sges[1].length <= MTU - sizeof header);
    REQUIRE(bytes >= link->outbox->bytes && bytes + sges[1].length <= link->outbox->bytes + EFA_WINDOW_BYTES);
    REQUIRE(link->written - link->freed <= EFA_WINDOW_BYTES &&
            link->numbered - link->acked <= EFA_WINDOW_PACKETS);
    REQUIRE(has_stopped || memcmp(bytes, &pattern[header.offset], sges[1].length) == 0);
}

static void report(struct completion_source *unused, struct connection *connection, const struct event *event)
{
    REQUIRE(event->kind == EVENT_HEARD || event->kind == EVENT_ENDED);
}

/* NOLINTEND(misc-unused-parameters) */

static void take_cqe(uint64_t id, uint32_t status, uint32_t length)
{
    cqe = (struct ibv_wc){id, status ? IBV_WC_GENERAL_ERR : IBV_WC_SUCCESS, .vendor_err = status,
                          .byte_len = length};
    has_cqe = true;
    REQUIRE(efa_poll(&source));
    efa_post_waiting(&source);
}

static void arrive(const struct step *step)
{
    static uint8_t before[offsetof(struct efa_link, inbox)];
    struct efa_header header = step->header;
    const uint32_t placed = link->arrived + link->early;

    header.token ^= link->token;
    header.address ^= ADDRESS;
    header.source_address ^= PEER_ADDRESS;
    header.source_qkey ^= PEER_QKEY;
    header.taken += link->freed;
    header.arrived += link->acked;
    if (step->size > sizeof header) {
        header.number += (uint16_t)link->arrived;
        header.offset += (uint16_t)link->ordered;
    }
    if (header.source_address == 0)
        header.token ^= link->token ^ PEER_TOKEN;
    *(struct efa_header *)(void *)source.srd.receives = efa_header_order(header);
    memcpy(source.srd.receives + sizeof header, &pattern[header.offset], MTU - sizeof header);

    const bool is_strangers = step->header.token || step->header.address || step->status ||
                              step->size < sizeof header || step->size > MTU;
    const bool is_at_rest = list_is_empty(&link->poster) && list_is_empty(&link->failure);
    memcpy(before, link, sizeof before);
    take_cqe(0, step->status, step->size);
    REQUIRE(!is_strangers || !is_at_rest || memcmp(before, link, sizeof before) == 0);
    for (uint32_t i = 0; link->arrived + link->early != placed && i < step->size - sizeof header; i++)
        was_placed[(header.offset + i) % EFA_WINDOW_BYTES] = true;
}

/* Packets whose offsets leave a gap have older bytes of their own link read there. */
static void read_stream(uint32_t size)
{
    static uint8_t bytes[EFA_WINDOW_BYTES];
    const struct iovec iovs[] = {{bytes, size / 3}, {bytes + size / 3, size - size / 3}};
    const uint32_t start = link->taken, waiting = link->ordered - link->taken;
    const ssize_t length = efa_receive(&link->stream, iovs, ARRAY_LENGTH(iovs));

    REQUIRE(waiting <= EFA_WINDOW_BYTES);
    REQUIRE(length == MIN(size, waiting) || (waiting == 0 && length == link->error));
    for (ssize_t i = 0; i < length; i++) {
        const uint16_t offset = (uint16_t)(start + i);
        REQUIRE(!was_placed[offset] || bytes[i] == pattern[offset]);
        was_placed[offset] = false;
    }
    if (link->taken == link->ordered && link->early == 0)
        memset(was_placed, 0, sizeof was_placed);
}

static void complete(uint32_t which, uint32_t status)
{
    const uint64_t id = posted[which];

    posted[which] = posted[--posted_count];
    take_cqe(id, status, 0);
}

static void take_step(struct connection *connection, const struct step *step)
{
    const enum action action = step->action % ACTIONS;

    if (action == ARRIVE) {
        arrive(step);
    } else if (action == COMPLETE && posted_count > 0) {
        complete(step->size % posted_count, step->status % 16);
    } else if (action == START && !link->is_open) {
        efa_provider.start(connection);
    } else if (action == READ && link->is_open) {
        read_stream(step->size);
    } else if (action == WRITE && link->is_open) {
        const struct iovec iov = {&pattern[link->written % EFA_WINDOW_BYTES], step->size};
        REQUIRE(efa_send(&link->stream, &iov, 1) <= step->size);
    }
}

void fuzz_start(void)
{
    enum {
        HEADER = sizeof(struct efa_header),
        FULL = MTU - HEADER,
    };
    static const struct step receiving[] = {
        {ARRIVE, .size = MTU},
        {ARRIVE, .size = HEADER, .header.offset = EFA_ASK},
        {.action = START},
        {ARRIVE, .size = MTU, .header = {.number = 2, .offset = 2 * FULL}},
        {ARRIVE, .size = MTU, .header = {.number = 1, .offset = FULL}},
        {ARRIVE, .size = MTU},
        {READ, .size = 3 * FULL},
        {ARRIVE, .size = MTU, .header = {.number = 1, .offset = EFA_WINDOW_BYTES - 2 * FULL}},
        {ARRIVE, .size = MTU, .header.token = 1},
        {ARRIVE, .size = HEADER, .header.source_address = PEER_ADDRESS},
        {READ, .size = UINT16_MAX},
    };
    static const struct step sending[] = {
        {.action = START},
        {WRITE, .size = UINT16_MAX},
        {COMPLETE, .size = 3},
        {COMPLETE, EFA_STATUS_RNR, .size = 1},
        {ARRIVE, .size = HEADER, .header = {.taken = FULL, .arrived = 1}},
        {WRITE, .size = 100},
        {COMPLETE, .status = EFA_STATUS_UNRESPONSIVE},
    };
    static struct ibv_context context = {.ops.post_recv = post_recv};
    uint64_t bits = 1;

    for (size_t i = 0; i < EFA_WINDOW_BYTES; i++, bits = bits * UINT64_C(6364136223846793005) + 1)
        pattern[i] = pattern[EFA_WINDOW_BYTES + i] = (uint8_t)(bits >> 56);
    cq = (struct ibv_cq_ex){.start_poll = start_poll,
                            .next_poll = next_poll,
                            .end_poll = end_poll,
                            .read_opcode = read_opcode,
                            .read_vendor_err = read_vendor_err,
                            .read_byte_len = read_byte_len,
                            .read_src_qp = read_zero,
                            .read_slid = read_zero};
    qp = (struct ibv_qp_ex){.qp_base.context = &context,
                            .wr_start = wr_start,
                            .wr_complete = wr_complete,
                            .wr_send = wr_send,
                            .wr_set_ud_addr = wr_set_ud_addr,
                            .wr_set_inline_data = wr_set_inline_data,
                            .wr_set_sge_list = wr_set_sge_list};
    fuzz_seed(receiving, sizeof receiving);
    fuzz_seed(sending, sizeof sending);
}

static void open_source(void)
{
    static const struct domain domain = {.provider = &efa_provider};
    static _Alignas(struct efa_header) uint8_t receive[MTU];
    static struct ibv_mr mr;
    static struct efa_host host;

    source = (struct efa_source){
        .srd = {&qp, &cq, .receive_bytes = MTU, .receives = receive, .receives_mr = &mr}, .hosts = &host};
    REQUIRE(streams_open(&source.streams, &(struct source_setup){&domain, .max_channels = 2}) == 0);
    source.streams.source.report = report;
    list_init(&source.posters);
    list_init(&source.failing);
    list_init(&host.posters);
    for (; source.room < SEND_DEPTH; source.room++)
        source.free_requests[source.room] = (uint16_t)source.room;
}

void fuzz_one(const uint8_t *bytes, size_t length)
{
    static struct credit_words words;
    static struct handed handed;
    struct connection connection = {.source = &source.streams.source, .address = ADDRESS, .handed = &handed};
    struct endpoint local = {0};
    struct op credit_op;

    open_source();
    REQUIRE(efa_provider.connection_open(
                &connection, &(struct connection_setup){&(struct peal_transport){0}, .send_depth = 1,
                                                        .words = &words, .credit_op = &credit_op}) == 0);
    REQUIRE(efa_provider.describe(&connection, &local) == 0);
    efa_provider.connection_publish(&connection);
    link = efa_link_of_connection(&connection);

    struct endpoint peer = local;
    peer.address = PEER_ADDRESS;
    peer.efa.qkey = PEER_QKEY;
    peer.efa.token = PEER_TOKEN;
    REQUIRE(efa_provider.connect(&connection, &(struct connection_ends){&local, .peer = &peer},
                                 &(struct connection_limits){0}) == 0);
    has_stopped = false;
    memset(was_placed, 0, sizeof was_placed);
    for (struct step step; length >= sizeof step; bytes += sizeof step, length -= sizeof step)
        take_step(&connection, memcpy(&step, bytes, sizeof step));

    /* The requests that are left complete once their link is freed, and give all the room back. */
    has_stopped = true;
    efa_provider.stop(&connection, 0);
    efa_provider.forget(&connection);
    efa_provider.connection_close(&connection);
    while (posted_count > 0)
        complete(0, EFA_STATUS_BAD_LKEY);
    REQUIRE(source.room == SEND_DEPTH && source.loose == 0 && source.hosts->in_device == 0);
    streams_close(&source.streams);
}
