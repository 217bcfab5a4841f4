/*
 * A runtime's secret, and the exchange by which two ends prove that they share it. Any thread but a poller.
 * Calls that fail set the error text.
 *
 *     client    CHALLENGE  a nonce
 *     listener  CHALLENGE  a nonce, and its proof
 *     client    SEALED     a frame's fields, encrypted and authenticated, which is the client's proof
 *     listener  SEALED     the reply's fields, sealed alike
 *
 * The proof and a key for each direction are derived from the secret, both nonces and a struct binding. So a
 * recording cannot be replayed: not later, not in the other direction, and not under another binding.
 */
#pragma once

#include "verbs/net/wire.h"

enum {
    SECRET_KEY_BYTES = 32,
    SECRET_NONCE_BYTES = 16,
    SECRET_TAG_BYTES = 16,
};

struct secret;

/* Sets `*secret` to NULL if `path` is NULL. */
int secret_load(struct secret **secret, const char *path);
void secret_free(struct secret *secret);

/* Bytes that both ends know without telling each other, and to which a proof is bound. */
struct binding {
    const void *bytes;
    size_t length;
};

/* For a lone packet, which can have no challenge. Its last field is a tag over the rest and the binding. */
void secret_sign(const struct secret *secret, struct binding binding, struct wire *wire);
bool secret_verify(const struct secret *secret, struct binding binding, struct wire *wire);

/* For packets to many holders of the secret at once. */
struct packet_keys {
    uint8_t key[SECRET_KEY_BYTES];     /* the same for all that have the binding */
    uint8_t nonce[SECRET_NONCE_BYTES]; /* random: the start of each of one sender's nonces */
};

int secret_make_packet_keys(const struct secret *secret, struct binding binding, struct packet_keys *keys);

/* Shows that whoever made `proof` for these bytes has the key. It needs no secret_file. */
void secret_prove(const uint8_t key[SECRET_TAG_BYTES], const void *bytes, size_t length,
                  uint8_t proof[SECRET_TAG_BYTES]);
/* In constant time. */
bool secret_proofs_equal(const uint8_t a[SECRET_TAG_BYTES], const uint8_t b[SECRET_TAG_BYTES]);

/* One end of one exchange, owned by the thread that runs the exchange. It starts as zeroes. */
struct session {
    bool is_open; /* the keys are derived */
    uint32_t sealed_frames;
    uint8_t client_nonce[SECRET_NONCE_BYTES];
    uint8_t send_key[SECRET_KEY_BYTES];
    uint8_t receive_key[SECRET_KEY_BYTES];
};

/* The client's first step: encodes a CHALLENGE in `wire`. */
int session_challenge(struct session *session, struct wire *wire);
/* The listener's step: decodes the frame in `wire`, refusing all but a CHALLENGE, and encodes the answer. */
int session_answer(struct session *session, const struct secret *secret, struct binding binding,
                   struct wire *wire);
/* What a listener without a secret does instead of session_answer(). */
int refuse_challenge(void);
/* The client's second step, on a CHALLENGE. A listener with another secret gives -EACCES. */
int session_check_answer(struct session *session, const struct secret *secret, struct binding binding,
                         struct wire *wire);

/* session_answer(), and then sends the answer. Gives -EAGAIN for success, since the request is yet to come.
 */
int session_send_answer(int fd, struct session *session, const struct secret *secret, struct binding binding,
                        struct wire *wire);

/* Makes an encoded frame a SEALED one, and back. Unsealing refuses a frame that is not SEALED. */
void session_seal(struct session *session, struct wire *wire);
int session_unseal(const struct session *session, enum wire_type type, struct wire *wire);
/* As frame_send() and wire_check_type(), for a frame that is sealed if the session is open. */
int session_send(int fd, struct session *session, struct wire *wire, int passed_fd);
int session_take(const struct session *session, enum wire_type type, struct wire *wire);

/*
 * Sealing without a frame around the result, where room is short. A box is the fields, padded, and a tag. An
 * end may use each `number` once. Boxing refuses fields that do not fit; unboxing leaves `wire` ready to
 * decode.
 */
int session_box(const struct session *session, uint32_t number, const struct wire *wire, uint8_t *box,
                size_t box_bytes);
int session_unbox(const struct session *session, uint32_t number, enum wire_type type, const uint8_t *box,
                  size_t box_bytes, struct wire *wire);
