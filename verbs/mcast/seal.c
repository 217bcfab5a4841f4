/* Seals packets with libsodium's XChaCha20-Poly1305, on the thread that sends or receives them. */
#include "verbs/mcast/seal.h"

#include <endian.h>
#include <sodium.h>

#include "verbs/mcast/packet.h"

enum {
    NONCE_BYTES = crypto_aead_xchacha20poly1305_ietf_NPUBBYTES,
};

_Static_assert(SEAL_BYTES == NONCE_BYTES + crypto_aead_xchacha20poly1305_ietf_ABYTES, "a nonce and a tag");
_Static_assert(NONCE_BYTES == SECRET_NONCE_BYTES + sizeof(uint64_t), "a random part and a count");
_Static_assert(SECRET_KEY_BYTES == crypto_aead_xchacha20poly1305_ietf_KEYBYTES, "the cipher's key");

/* What the tag covers beside the encrypted bytes. */
struct associated {
    uint8_t clear[PACKET_CLEAR_BYTES];
    uint8_t gid[16];
    uint32_t qp_number;
};

static struct associated associate(const uint8_t *bytes, const struct ud_source *source)
{
    struct associated data = {.qp_number = htobe32(source->qp_number)};

    memcpy(data.clear, bytes, sizeof data.clear);
    memcpy(data.gid, source->gid, sizeof data.gid);
    return data;
}

int seal_make(struct seal *seal, const struct secret *secret, const struct membership *membership,
              const struct ud *ud)
{
    const struct sockaddr_in *group = &membership->group;
    uint8_t address[sizeof group->sin_addr + sizeof group->sin_port];

    if (!secret)
        return 0;
    *seal = (struct seal){.is_on = true, .self.qp_number = ud_number(ud)};
    memcpy(seal->self.gid, membership->gid.raw, sizeof seal->self.gid);
    memcpy(address, &group->sin_addr, sizeof group->sin_addr);
    memcpy(address + sizeof group->sin_addr, &group->sin_port, sizeof group->sin_port);
    return secret_make_packet_keys(secret, (struct binding){address, sizeof address}, &seal->keys);
}

size_t seal_encrypt(struct seal *seal, uint8_t *bytes, size_t length)
{
    const uint64_t count = htobe64(seal->count++);
    uint8_t *body = bytes + PACKET_CLEAR_BYTES;
    uint8_t *nonce = bytes + length;

    bytes[PACKET_FORM_AT] = PACKET_SEALED;
    memcpy(nonce, seal->keys.nonce, SECRET_NONCE_BYTES);
    memcpy(nonce + SECRET_NONCE_BYTES, &count, sizeof count);

    const struct associated data = associate(bytes, &seal->self);
    crypto_aead_xchacha20poly1305_ietf_encrypt_detached(body, nonce + NONCE_BYTES, NULL, body,
                                                        length - PACKET_CLEAR_BYTES, (const uint8_t *)&data,
                                                        sizeof data, NULL, nonce, seal->keys.key);
    return length + SEAL_BYTES;
}

bool seal_decrypt(const struct seal *seal, struct ud_datagram *datagram)
{
    if (datagram->length < PACKET_HEADER_BYTES + SEAL_BYTES)
        return false;

    const struct associated data = associate(datagram->bytes, &datagram->source);
    const size_t length = datagram->length - SEAL_BYTES;
    const uint8_t *nonce = datagram->bytes + length;
    uint8_t *body = datagram->bytes + PACKET_CLEAR_BYTES;
    if (crypto_aead_xchacha20poly1305_ietf_decrypt_detached(body, NULL, body, length - PACKET_CLEAR_BYTES,
                                                            nonce + NONCE_BYTES, (const uint8_t *)&data,
                                                            sizeof data, nonce, seal->keys.key) != 0)
        return false;
    datagram->bytes[PACKET_FORM_AT] = PACKET_PLAIN;
    datagram->length = length;
    return true;
}
