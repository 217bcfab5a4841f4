/* libsodium's keyed BLAKE2b derives the keys, and its secret box seals the frames. */
#include "verbs/net/secret.h"

#include <endian.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "verbs/base/error.h"
#include "verbs/net/socket.h"

enum {
    SECRET_MIN_BYTES = 16,
    FILE_MAX_BYTES = 4096,
    BOX_MAX_BYTES = 1024, /* more than any greeting */
};

_Static_assert(SECRET_KEY_BYTES == crypto_secretbox_KEYBYTES, "a box's key");
_Static_assert(SECRET_TAG_BYTES == crypto_secretbox_MACBYTES, "a box's tag");

struct secret {
    uint8_t key[SECRET_KEY_BYTES];
};

/* What is derived from the secret. No two purposes give the same bytes. */
enum purpose {
    LISTENER_PROOF = 1,
    CLIENT_KEY,
    LISTENER_KEY,
    SIGNATURE,
    PACKET_KEY,
};

/* libsodium's own source of randomness would abort the process where getrandom() fails. */
static int make_nonce(uint8_t nonce[SECRET_NONCE_BYTES])
{
    return TEMP_FAILURE_RETRY(getrandom(nonce, SECRET_NONCE_BYTES, 0)) == SECRET_NONCE_BYTES
               ? 0
               : refuse_errno("secret_file needs random numbers, and getrandom() gives none");
}

/* Returns the length without any line ends at the end. */
static int read_secret(const char *path, uint8_t bytes[FILE_MAX_BYTES + 1])
{
    FILE *file = fopen(path, "re");

    if (!file)
        return refuse_errno("cannot open secret_file %s", path);
    /* A buffer would be a copy that nobody wipes. */
    (void)setvbuf(file, NULL, _IONBF, 0);

    size_t length = fread(bytes, 1, FILE_MAX_BYTES + 1, file);
    const int result = ferror(file) ? refuse_errno("cannot read secret_file %s", path) : 0;
    fclose(file);
    if (result < 0)
        return result;
    if (length > FILE_MAX_BYTES)
        return refuse(EINVAL, "secret_file %s is too long: it may have %d bytes", path, FILE_MAX_BYTES);
    while (length > 0 && (bytes[length - 1] == '\n' || bytes[length - 1] == '\r'))
        length--;
    if (length < SECRET_MIN_BYTES)
        return refuse(EINVAL, "secret_file %s is %s: it needs at least %d random bytes, and has %zu", path,
                      length == 0 ? "empty" : "too short", SECRET_MIN_BYTES, length);
    return (int)length;
}

static int make_secret(struct secret **secret, const uint8_t *bytes, size_t length)
{
    uint8_t trial[SECRET_NONCE_BYTES];
    const int result = make_nonce(trial);

    if (result < 0)
        return result;
    if (sodium_init() < 0)
        return refuse(EIO, "secret_file needs libsodium, which cannot start");
    /* This memory is left out of core dumps, and wiped when it is freed. */
    if (!(*secret = sodium_malloc(sizeof **secret)))
        return refuse(ENOMEM, "no memory for the secret");
    crypto_generichash((*secret)->key, sizeof(*secret)->key, bytes, length, NULL, 0);
    return 0;
}

int secret_load(struct secret **secret, const char *path)
{
    uint8_t bytes[FILE_MAX_BYTES + 1];

    *secret = NULL;
    if (!path)
        return 0;

    const int length = read_secret(path, bytes);
    const int result = length < 0 ? length : make_secret(secret, bytes, (size_t)length);
    sodium_memzero(bytes, sizeof bytes);
    return result;
}

void secret_free(struct secret *secret)
{
    if (secret)
        sodium_free(secret);
}

static void derive(const struct secret *secret, enum purpose purpose, struct binding binding,
                   const uint8_t *input, size_t input_bytes, uint8_t *output, size_t output_bytes)
{
    const uint32_t label[] = {htobe32(purpose), htobe32((uint32_t)binding.length)};
    crypto_generichash_state state;

    crypto_generichash_init(&state, secret->key, sizeof secret->key, output_bytes);
    crypto_generichash_update(&state, (const uint8_t *)label, sizeof label);
    crypto_generichash_update(&state, binding.bytes, binding.length);
    crypto_generichash_update(&state, input, input_bytes);
    crypto_generichash_final(&state, output, output_bytes);
}

static void sign_so_far(const struct secret *secret, struct binding binding, const struct wire *wire,
                        uint8_t tag[SECRET_TAG_BYTES])
{
    derive(secret, SIGNATURE, binding, wire->bytes + WIRE_HEADER_BYTES, wire->position - WIRE_HEADER_BYTES,
           tag, SECRET_TAG_BYTES);
}

void secret_sign(const struct secret *secret, struct binding binding, struct wire *wire)
{
    uint8_t tag[SECRET_TAG_BYTES];

    sign_so_far(secret, binding, wire, tag);
    wire_bytes(wire, tag, sizeof tag);
}

bool secret_verify(const struct secret *secret, struct binding binding, struct wire *wire)
{
    uint8_t expected[SECRET_TAG_BYTES];
    uint8_t tag[SECRET_TAG_BYTES] = {0};

    sign_so_far(secret, binding, wire, expected);
    wire_bytes(wire, tag, sizeof tag);
    return crypto_verify_16(tag, expected) == 0;
}

int secret_make_packet_keys(const struct secret *secret, struct binding binding, struct packet_keys *keys)
{
    derive(secret, PACKET_KEY, binding, (const uint8_t *)"", 0, keys->key, sizeof keys->key);
    return make_nonce(keys->nonce);
}

void secret_prove(const uint8_t key[SECRET_TAG_BYTES], const void *bytes, size_t length,
                  uint8_t proof[SECRET_TAG_BYTES])
{
    crypto_generichash(proof, SECRET_TAG_BYTES, bytes, length, key, SECRET_TAG_BYTES);
}

bool secret_proofs_equal(const uint8_t a[SECRET_TAG_BYTES], const uint8_t b[SECRET_TAG_BYTES])
{
    return crypto_verify_16(a, b) == 0;
}

struct answer {
    uint8_t nonce[SECRET_NONCE_BYTES];
    uint8_t proof[SECRET_TAG_BYTES];
};

static void answer_fields(struct wire *wire, struct answer *answer)
{
    wire_bytes(wire, answer->nonce, sizeof answer->nonce);
    wire_bytes(wire, answer->proof, sizeof answer->proof);
}

/* Makes the session's keys, and the proof that belongs in the answer. */
static void derive_all(struct session *session, const struct secret *secret, struct binding binding,
                       bool is_client, struct answer *answer)
{
    uint8_t nonces[2 * SECRET_NONCE_BYTES];

    memcpy(nonces, session->client_nonce, SECRET_NONCE_BYTES);
    memcpy(nonces + SECRET_NONCE_BYTES, answer->nonce, SECRET_NONCE_BYTES);
    derive(secret, LISTENER_PROOF, binding, nonces, sizeof nonces, answer->proof, sizeof answer->proof);
    derive(secret, is_client ? CLIENT_KEY : LISTENER_KEY, binding, nonces, sizeof nonces, session->send_key,
           SECRET_KEY_BYTES);
    derive(secret, is_client ? LISTENER_KEY : CLIENT_KEY, binding, nonces, sizeof nonces,
           session->receive_key, SECRET_KEY_BYTES);
}

int session_challenge(struct session *session, struct wire *wire)
{
    *session = (struct session){0};

    const int result = make_nonce(session->client_nonce);
    wire_start_encoding(wire, WIRE_CHALLENGE);
    wire_bytes(wire, session->client_nonce, sizeof session->client_nonce);
    return result;
}

/* The client shows this text, and that of session_answer(), after "the listener refused". */
int refuse_challenge(void)
{
    return refuse(EACCES, "the client has a secret_file, and the listener has none");
}

int session_answer(struct session *session, const struct secret *secret, struct binding binding,
                   struct wire *wire)
{
    struct answer answer;

    if (wire->type != WIRE_CHALLENGE)
        return refuse(EACCES, "it has a secret_file, and the client has none");
    *session = (struct session){0};
    wire_bytes(wire, session->client_nonce, sizeof session->client_nonce);

    int result = wire_finish_decoding(wire);
    if (result < 0 || (result = make_nonce(answer.nonce)) < 0)
        return result;
    derive_all(session, secret, binding, false, &answer);
    session->is_open = true;
    wire_start_encoding(wire, WIRE_CHALLENGE);
    answer_fields(wire, &answer);
    return 0;
}

int session_send_answer(int fd, struct session *session, const struct secret *secret, struct binding binding,
                        struct wire *wire)
{
    int result = session_answer(session, secret, binding, wire);
    return result < 0 || (result = frame_send(fd, wire, -1)) < 0 ? result : -EAGAIN;
}

int session_check_answer(struct session *session, const struct secret *secret, struct binding binding,
                         struct wire *wire)
{
    struct answer given = {0};

    answer_fields(wire, &given);

    struct answer expected = given;
    derive_all(session, secret, binding, true, &expected);
    session->is_open = wire_finish_decoding(wire) == 0 && crypto_verify_16(given.proof, expected.proof) == 0;
    return session->is_open
               ? 0
               : refuse(EACCES, "the peer's proof is wrong: its secret_file holds another secret");
}

struct box_nonce {
    uint32_t words[crypto_secretbox_NONCEBYTES / sizeof(uint32_t)];
};

/* A key serves one direction of one session, so a nonce need only differ among that end's few boxes. */
static struct box_nonce box_nonce(uint32_t number, enum wire_type type)
{
    return (struct box_nonce){{htobe32(number), htobe32(type)}};
}

int session_box(const struct session *session, uint32_t number, const struct wire *wire, uint8_t *box,
                size_t box_bytes)
{
    const struct box_nonce nonce = box_nonce(number, wire->type);

    if (wire->position - WIRE_HEADER_BYTES + SECRET_TAG_BYTES > box_bytes)
        return refuse(EMSGSIZE, "the handshake does not fit its %zu bytes once it is sealed", box_bytes);
    /* A frame is all zeroes beyond its fields. */
    crypto_secretbox_easy(box, wire->bytes + WIRE_HEADER_BYTES, box_bytes - SECRET_TAG_BYTES,
                          (const uint8_t *)&nonce, session->send_key);
    return 0;
}

int session_unbox(const struct session *session, uint32_t number, enum wire_type type, const uint8_t *box,
                  size_t box_bytes, struct wire *wire)
{
    const struct box_nonce nonce = box_nonce(number, type);

    *wire = (struct wire){.position = WIRE_HEADER_BYTES,
                          .end = WIRE_HEADER_BYTES + box_bytes - SECRET_TAG_BYTES,
                          .type = type,
                          .decoding = true};
    if (!session->is_open || crypto_secretbox_open_easy(wire->bytes + WIRE_HEADER_BYTES, box, box_bytes,
                                                        (const uint8_t *)&nonce, session->receive_key) != 0)
        return refuse(EACCES, "the handshake was not sealed with the secret in secret_file, or is a replay");
    return 0;
}

struct sealed {
    uint32_t number;
    uint32_t length;
    uint8_t box[BOX_MAX_BYTES];
};

static void sealed_fields(struct wire *wire, struct sealed *sealed)
{
    wire_u32(wire, &sealed->number);
    wire_blob(wire, sealed->box, &sealed->length, sizeof sealed->box);
}

void session_seal(struct session *session, struct wire *wire)
{
    const size_t length = MIN(wire->position - WIRE_HEADER_BYTES + SECRET_TAG_BYTES, (size_t)BOX_MAX_BYTES);
    struct sealed sealed = {session->sealed_frames++, .length = (uint32_t)length};

    (void)session_box(session, sealed.number, wire, sealed.box, length);
    wire_start_encoding(wire, WIRE_SEALED);
    sealed_fields(wire, &sealed);
}

int session_unseal(const struct session *session, enum wire_type type, struct wire *wire)
{
    struct sealed sealed = {0};

    if (wire->type == WIRE_SEALED)
        sealed_fields(wire, &sealed);
    return session_unbox(session, sealed.number, type, sealed.box, sealed.length, wire);
}

int session_send(int fd, struct session *session, struct wire *wire, int passed_fd)
{
    if (session && session->is_open)
        session_seal(session, wire);
    return frame_send(fd, wire, passed_fd);
}

int session_take(const struct session *session, enum wire_type type, struct wire *wire)
{
    return session->is_open ? session_unseal(session, type, wire) : wire_check_type(wire, type);
}
