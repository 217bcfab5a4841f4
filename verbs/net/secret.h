/*
 * A runtime's secret, and the exchange by which two ends prove that they hold the same. Any thread but a
 * poller. Calls that fail set the message.
 *
 *     client    CHALLENGE  a nonce
 *     listener  CHALLENGE  a nonce, and its proof
 *     client    SEALED     a frame's fields, encrypted and authenticated: that is its proof
 *     listener  SEALED     the same
 *
 * The proof and a key for each direction are derived from the secret, both nonces and the place where the two
 * meet. So nothing that was recorded is good a second time, in the other direction, or at another place.
 */
#ifndef PEAL_VERBS_NET_SECRET_H
#define PEAL_VERBS_NET_SECRET_H

#include "verbs/net/wire.h"

enum {
    SECRET_KEY_BYTES = 32,
    SECRET_NONCE_BYTES = 16,
    SECRET_TAG_BYTES = 16,
};

struct secret;

/* Leaves NULL if `path` is. */
int secret_load(struct secret **secret, const char *path);
void secret_free(struct secret *secret);

/* Bytes that both ends know without telling each other, and to which a proof is bound. */
struct binding {
    const void *bytes;
    size_t length;
};

/* For a lone packet, which can have no challenge: the last field, a tag over the others and the place. */
void secret_sign(const struct secret *secret, struct binding binding, struct wire *wire);
bool secret_verify(const struct secret *secret, struct binding binding, struct wire *wire);

/* One end of one exchange. All zeroes has not begun. */
struct session {
    bool is_open; /* it has keys */
    uint32_t sealed_frames;
    uint8_t client_nonce[SECRET_NONCE_BYTES];
    uint8_t send_key[SECRET_KEY_BYTES];
    uint8_t receive_key[SECRET_KEY_BYTES];
};

/* The client's first step. It leaves `wire` encoded. */
int session_challenge(struct session *session, struct wire *wire);
/* The listener's step. It decodes any frame in `wire`, and encodes the answer there. */
int session_answer(struct session *session, const struct secret *secret, struct binding binding,
                   struct wire *wire);
/* What a listener without a secret does in its place. */
int refuse_challenge(void);
/* The client's second step, on a CHALLENGE. A listener with another secret gives -EACCES. */
int session_check_answer(struct session *session, const struct secret *secret, struct binding binding,
                         struct wire *wire);

/* Makes an encoded frame a SEALED one, and back. The second refuses any other frame. */
void session_seal(struct session *session, struct wire *wire);
int session_unseal(const struct session *session, enum wire_type type, struct wire *wire);

/*
 * The same with no frame around, where room is short. The box is the fields, padded, and a tag. An end may
 * use each `number` once. The first refuses fields that do not fit; the second leaves `wire` ready to decode.
 */
int session_box(const struct session *session, uint32_t number, const struct wire *wire, uint8_t *box,
                size_t box_bytes);
int session_unbox(const struct session *session, uint32_t number, enum wire_type type, const uint8_t *box,
                  size_t box_bytes, struct wire *wire);

#endif
