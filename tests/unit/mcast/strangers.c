/* Feeds on mcast:// beside members that pose as the publisher, or lack its secret. The tests play those. */
#include "tests/unit/mcast/rig.h"

#include <arpa/inet.h>

SUITE(strangers);

Test(strangers, another_member_cannot_speak_for_the_publisher)
{
    struct ud_source source;

    start(64);

    struct packet forged = overhear_beat(0, &source);
    struct ud *member = fabric_open(false);
    forged.flags = PACKET_HAS_ENDED;
    forged.number = 1000;
    fabric_send(member, NULL, &forged);
    forged =
        (struct packet){PACKET_MESSAGE, .port = forged.port, .run = forged.run, .number = 1, .length = 8};
    fabric_send(member, NULL, &forged);
    fabric_close(member);
    for (each_end(end))
        EXPECT_NOTHING(end);
    publish(1, 2);
    all_expect(1, 2);
}

static struct {
    struct ud *ud;
    struct ud *rival;      /* if set, it repeats each beat */
    uint64_t serial_error; /* of its answers */
    struct packet beat;
    _Atomic bool stop;
} mock;

static void play_publisher(void *unused)
{
    struct ud_source source;
    struct packet packet;

    (void)unused;
    for (; !mock.stop; test_sleep(PEAL_MILLISECOND)) {
        fabric_send(mock.ud, NULL, &mock.beat);
        if (mock.rival)
            fabric_send(mock.rival, NULL, &mock.beat);
        while (fabric_receive(mock.ud, &packet, &source)) {
            struct packet answer = mock.beat;
            answer.kind = PACKET_ANSWER;
            answer.serial = packet.serial + mock.serial_error;
            fabric_send(mock.ud, &source, &answer);
        }
    }
}

static int subscribe_to_mock(uint32_t message_size, const char *host, int64_t timeout_ns)
{
    struct worker worker;

    mock.beat = (struct packet){PACKET_BEAT, 0, 7000, .run = 1, .history = 4, .message_size = message_size};
    mock.stop = false;
    worker_start(&worker, play_publisher, NULL);

    const int result = JOIN(ends[1], address, .flags = PEAL_AWAIT_PUBLISHER, .publisher_host = host,
                            .timeout_ns = timeout_ns);
    mock.stop = true;
    worker_join(&worker, NULL);
    return result;
}

Test(strangers, a_publishers_lengths_and_numbers_are_checked)
{
    const uint64_t far = UINT64_C(1) << 61;

    mock.ud = fabric_open(false);
    CHECK_REFUSED(subscribe_to_mock(FABRIC_MTU, NULL, PATIENCE_NS), EMSGSIZE, "MTU");
    peal_close(ends[1].runtime);
    ends[1] = END(.direct_pollers = 1);
    OK(subscribe_to_mock(8, NULL, PATIENCE_NS));
    fabric_send(mock.ud, NULL, &(struct packet){PACKET_MESSAGE, 0, 7000, 1, 1, .length = 900});
    fabric_send(mock.ud, NULL, &(struct packet){PACKET_MESSAGE, 0, 7001, 1, 1, .length = 8});
    EXPECT_NOTHING(&ends[1]);
    fabric_send(mock.ud, NULL, &(struct packet){PACKET_MESSAGE, 0, 7000, 1, far - 3, .length = 8});
    fabric_send(mock.ud, NULL, &(struct packet){PACKET_MESSAGE, 0, 7000, 1, far, .length = 8});
    ticks_expect_missed(&ends[1], 1, far - 4);
    CHECK_EQ(EXPECT(&ends[1], PEAL_MESSAGE, 0).number, far - 3);
    fabric_close(mock.ud);
}

Test(strangers, a_subscriber_does_not_choose_between_two_publishers_unless_it_names_one)
{
    mock.ud = fabric_open(false);
    fabric_host = 9;
    mock.rival = fabric_open(false);
    fabric_host = 1;
    CHECK_REFUSED(subscribe_to_mock(8, NULL, PATIENCE_NS), EADDRINUSE, "publisher_host");
    CHECK(strstr(peal_error(), "192.0.2.1") && strstr(peal_error(), "192.0.2.9"));
    OK(subscribe_to_mock(8, "192.0.2.1", PATIENCE_NS));
    fabric_send(mock.rival, NULL, &(struct packet){PACKET_MESSAGE, 0, 7000, 1, 1, .length = 7});
    fabric_send(mock.ud, NULL, &(struct packet){PACKET_MESSAGE, 0, 7000, 1, 1, .length = 8});
    CHECK_EQ(EXPECT(&ends[1], PEAL_MESSAGE, 0).length, 8);
    fabric_close(mock.rival);

    /* Naming a host is no help to another process on that host. */
    mock.rival = fabric_open(false);
    CHECK_REFUSED(subscribe_to_mock(8, "::ffff:192.0.2.1", PATIENCE_NS), EADDRINUSE, "two publishers");
    fabric_close(mock.rival);
    fabric_close(mock.ud);
}

Test(strangers, an_answer_to_another_request_does_not_complete_a_join)
{
    mock.ud = fabric_open(false);
    mock.serial_error = UINT64_C(1) << 32;
    CHECK(subscribe_to_mock(8, NULL, PEAL_SECOND) < 0);
    mock.serial_error = 0;
    OK(subscribe_to_mock(8, NULL, PATIENCE_NS));
    fabric_close(mock.ud);
}

/* A busy host may keep a beat from being heard within one attempt. */
static int join_once_heard(const char *host)
{
    int result;

    AWAIT((result = JOIN(ends[1], address, .publisher_host = host)) != -ECONNREFUSED, continue);
    return result;
}

Test(strangers, a_holder_of_the_secret_on_another_host_is_not_taken_for_the_publisher)
{
    open_publisher(0, SECRET);
    open_ends(PATIENCE_NS, SECRET);
    fabric_host = 9;
    open_feed(4);
    fabric_host = 2;
    CHECK_REFUSED(join_once_heard("192.0.2.1"), EACCES, "192.0.2.9 is not the publisher_host");
    CHECK_EQ(peal_feed_subscribers(feed), 0);
    OK(join_once_heard("192.0.2.9"));
}

static void check_refusal(const char *publishers, const char *subscribers, const char *cause)
{
    open_publisher(0, publishers);
    open_ends(PATIENCE_NS, subscribers);
    open_feed(4);
    CHECK_REFUSED(join_once_heard(NULL), EACCES, cause);
    CHECK_EQ(peal_feed_subscribers(feed), 0);
}

Test(strangers, another_secret_is_refused)
{
    check_refusal(SECRET, OTHER_SECRET, "another secret");
}

Test(strangers, a_subscriber_without_the_secret_is_refused)
{
    check_refusal(SECRET, NULL, "has a secret_file, and this runtime has none");
}

Test(strangers, a_publisher_without_the_secret_is_refused)
{
    check_refusal(NULL, SECRET, "has no secret_file");
}

Test(strangers, a_feed_with_a_secret_recovers_as_any_other)
{
    open_publisher(0, SECRET);
    open_ends(PATIENCE_NS, SECRET);
    CHECK_REFUSED(OPEN(publisher, address, .message_size = FABRIC_MTU - 63), EMSGSIZE, "with a secret_file");
    OK(OPEN(publisher, address, .history = 600, .message_size = FABRIC_MTU - 64));
    fabric_follow(do_anything);
    for (each_end(end))
        OK(subscribe(end, PEAL_AWAIT_PUBLISHER));
    ticks_publish(feed, FABRIC_MTU - 64, 1, 600);
    for (each_end(end))
        ticks_expect(end, FABRIC_MTU - 64, 1, 600);
    CHECK(fabric_counts.repairs > 0);
    peal_feed_close(feed);
    all_expect_closed(-ESHUTDOWN, 600);
}

static struct {
    struct ud *ud;
    uint8_t bytes[FABRIC_MTU];
    struct ud_datagram datagram;
    _Atomic bool stop;
} recording;

static void record(struct ud *witness, enum packet_kind kind)
{
    AWAIT(fabric_receive_raw(witness, &recording.datagram) && recording.datagram.bytes[4] == kind, continue);
    memcpy(recording.bytes, recording.datagram.bytes, recording.datagram.length);
}

static void replay(void *unused)
{
    (void)unused;
    for (; !recording.stop; test_sleep(PEAL_MILLISECOND))
        fabric_send_raw(recording.ud, NULL, recording.bytes, recording.datagram.length);
}

Test(strangers, without_the_secret_a_member_reads_nothing_gets_no_repair_and_is_no_rival)
{
    static const char text[] = "a price that is nobody else's business";
    struct worker worker;

    open_publisher(0, SECRET);
    open_ends(PATIENCE_NS, SECRET);
    recording.ud = fabric_open(true);
    open_feed(4);
    OK(peal_publish(feed, text, sizeof text));
    record(recording.ud, PACKET_MESSAGE);
    CHECK_EQ(recording.datagram.length, PACKET_HEADER_BYTES + sizeof text + SEAL_BYTES);
    CHECK(!memmem(recording.bytes, recording.datagram.length, "price", 5));

    /* The request is right but for its seal: the test opens a beat, to learn the run. */
    struct secret *secret;
    struct seal seal;
    struct packet request;
    struct membership membership = {.group = {.sin_port = htons(7000)}};
    OK(secret_load(&secret, secret_file_with(SECRET)));
    CHECK_EQ(
        inet_pton(AF_INET, strtok(strdupa(address + strlen("mcast://")), ":"), &membership.group.sin_addr),
        1);
    OK(seal_make(&seal, secret, &membership, recording.ud));
    secret_free(secret);
    record(recording.ud, PACKET_BEAT);

    struct ud_datagram beat = recording.datagram;
    CHECK(unseal_packet(&seal, &beat) && packet_decode(&request, beat.bytes, beat.length));
    request = (struct packet){PACKET_REQUEST, 0, 7000, request.run, 1, .wanted = {1}};
    fabric_send(recording.ud, &beat.source, &request);

    worker_start(&worker, replay, NULL);
    OK(subscribe(&ends[1], PEAL_AWAIT_PUBLISHER | PEAL_FROM_OLDEST));
    recording.stop = true;
    worker_join(&worker, NULL);
    CHECK(strcmp(EXPECT(&ends[1], PEAL_MESSAGE, 0).data, text) == 0);
    CHECK_EQ(peal_feed_subscribers(feed), 1);
    fabric_close(recording.ud);
}

static struct tape {
    uint8_t bytes[FABRIC_MTU];
    struct ud_datagram datagram;
} tapes[PACKET_ANSWER + 1]; /* the last packet of each kind */
static _Thread_local bool is_replaying;

static enum fate lose_all_but_replays(const struct packet *packet, bool is_multicast)
{
    (void)is_multicast;
    return is_replaying || packet->kind == PACKET_LEAVE ? FATE_ARRIVES : FATE_LOST;
}

static void replay_tapes(void *unused)
{
    (void)unused;
    for (is_replaying = true; !recording.stop; test_sleep(10 * PEAL_MILLISECOND))
        for (size_t kind = PACKET_MESSAGE; kind < COUNT_OF(tapes); kind++)
            fabric_replay(&tapes[kind].datagram);
}

Test(strangers, recordings_do_not_hide_the_publishers_death)
{
    struct worker worker;

    open_publisher(0, SECRET);
    open_ends(2 * PEAL_SECOND, SECRET);
    start(4);
    recording.ud = fabric_open(true);
    fabric_wiretap = recording.ud;
    publish(1, 1);
    all_expect(1, 1);
    for (size_t kind = PACKET_MESSAGE; kind < COUNT_OF(tapes); kind++) {
        record(recording.ud, kind);
        tapes[kind].datagram = recording.datagram;
        tapes[kind].datagram.bytes = memcpy(tapes[kind].bytes, recording.bytes, sizeof recording.bytes);
    }
    fabric_wiretap = NULL;
    fabric_follow(lose_all_but_replays);
    worker_start(&worker, replay_tapes, NULL);
    all_expect_closed(-EHOSTDOWN, 1);
    recording.stop = true;
    worker_join(&worker, NULL);
    fabric_close(recording.ud);
}

Test(strangers, an_earlier_request_does_not_replace_a_later_one)
{
    static const uint64_t ages[] = {1, 1000, 1000000};
    struct ud *ud = fabric_open(false);
    struct ud_source repairer, source;
    struct packet answer;

    open_feed(4);

    struct packet request = {PACKET_REQUEST,      0, 7000, overhear_beat(0, &repairer).run, 1,
                             .serial = UINT32_MAX};
    for (size_t i = 0; i <= COUNT_OF(ages); i++) {
        request.serial++;
        fabric_send(ud, &repairer, &request);

        struct packet earlier = request;
        earlier.serial -= ages[i % COUNT_OF(ages)];
        fabric_send(ud, &repairer, &earlier);
        AWAIT(fabric_receive(ud, &answer, &source), continue);
        CHECK_EQ(answer.serial, request.serial);
    }
    request.kind = PACKET_LEAVE;
    fabric_send(ud, &repairer, &request);
    fabric_close(ud);
}

Test(strangers, a_seal_covers_every_bit_the_source_and_the_address)
{
    struct membership membership = {.gid.raw[15] = 1};
    struct ud *ud = fabric_open(false);
    uint8_t sealed[2][PACKET_CONTROL_BYTES + SEAL_BYTES], bytes[sizeof sealed[0]];
    struct seal seal, other;
    struct secret *secret;

    OK(secret_load(&secret, secret_file_with(SECRET)));
    OK(seal_make(&seal, secret, &membership, ud));
    membership.group.sin_port = 1;
    OK(seal_make(&other, secret, &membership, ud));
    for (size_t i = 0; i < COUNT_OF(sealed); i++)
        CHECK_EQ(
            seal_packet(&seal, sealed[i], packet_encode(&(struct packet){.kind = PACKET_REQUEST}, sealed[i])),
            sizeof bytes);
    CHECK(memcmp(sealed[0], sealed[1], PACKET_CONTROL_BYTES) != 0);
#define OPENS(seal, source, length) \
    unseal_packet(seal, &(struct ud_datagram){source, memcpy(bytes, sealed[0], sizeof bytes), length})
    CHECK(OPENS(&seal, seal.self, sizeof bytes) && !OPENS(&other, seal.self, sizeof bytes));
    for (size_t length = 0; length < sizeof bytes; length++)
        CHECK(!OPENS(&seal, seal.self, length));
    for (size_t bit = 0; bit < 8 * sizeof bytes; bit++) {
        sealed[0][bit / 8] ^= 1 << bit % 8;
        CHECK(!OPENS(&seal, seal.self, sizeof bytes));
        sealed[0][bit / 8] ^= 1 << bit % 8;
    }
    other.self.qp_number++;
    CHECK(!OPENS(&seal, other.self, sizeof bytes));
    other.self = seal.self;
    other.self.gid[15]++;
    CHECK(!OPENS(&seal, other.self, sizeof bytes));
    secret_free(secret);
    fabric_close(ud);
}
