/* The frames that prove a secret. A sample's proof holds only while the keys are derived as they were. */
#include "tests/unit/formats/sample.h"

#include "runtime/connect/handshake/greeting.h"
#include "tests/support/secret.h"

static struct secret *load_secret(void)
{
    struct secret *secret;

    OK(secret_load(&secret, secret_file_with(SECRET)));
    return secret;
}

/* The listener's nonce is random, so the samples of the challenges are read, and never recorded anew. */
Test(secrets, challenges_and_a_sealed_greeting)
{
    const struct frame challenge = read_frame_sample(SAMPLES "challenge.hex");
    const struct frame answer = read_frame_sample(SAMPLES "challenge-answer.hex");
    struct secret *secret = load_secret();
    struct session session;
    struct wire wire;

    OK(wire_start_decoding(&wire, WIRE_CHALLENGE, challenge.bytes, challenge.length));
    OK(session_answer(&session, secret, SOCKET_BINDING, &wire));
    CHECK_EQ(wire_finish_encoding(&wire), answer.length);

    OK(wire_start_decoding(&wire, WIRE_CHALLENGE, answer.bytes, answer.length));
    OK(session_check_answer(&session, secret, SOCKET_BINDING, &wire));
    greeting_encode(&wire, WIRE_HELLO, NULL, &(struct private_data){4, "open"});
    session_seal(&session, &wire);
    check_frame_sample(SAMPLES "sealed.hex", wire.bytes, wire_finish_encoding(&wire));
    secret_free(secret);
}

Test(secrets, a_signed_frame)
{
    struct secret *secret = load_secret();
    struct wire wire;

    wire_start_encoding(&wire, WIRE_SIGNED_LINK);
    wire_u32(&wire, &(uint32_t){0x01020304});
    secret_sign(secret, (struct binding){"here", 4}, &wire);
    check_frame_sample(SAMPLES "signed.hex", wire.bytes, wire_finish_encoding(&wire));
    secret_free(secret);
}
