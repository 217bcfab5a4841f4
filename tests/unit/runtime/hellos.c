/* What the listening rank of a group makes of each hello. */
#include "runtime/group/address_book.h"
#include "runtime/group/formats.h"
#include "tests/conformance/groups/world.h"
#include "tests/support/suite.h"

static struct wire wire;

/* Says a hello to rank 0 as soon as that listens. */
static enum objection objection_to(struct rank *rank, const char *address, struct hello hello)
{
    struct hello_bytes bytes = hello_encode(&wire, hello);
    const struct peal_channel_options *options =
        PEAL_CHANNEL_OPTIONS(.private_data = &bytes, .private_length = sizeof bytes);
    struct peal_channel channel;
    int length = 0;

    AWAIT(length > 0, {
        CHECK_EQ(peal_connect(rank->runtime, address, options, &channel), -ECONNREFUSED);
        if ((length = (int)OK(peal_private_data(rank->runtime, channel, &bytes, sizeof bytes))) == 0)
            test_sleep(PEAL_MILLISECOND);
    });
    CHECK(hello_decode(&wire, &hello, &bytes, (size_t)length));
    return hello.objection;
}

static void say_odd_hellos(struct rank *rank)
{
    char shm[ADDRESS_TEXT_MAX], nic[ADDRESS_TEXT_MAX];
    struct address_book book;

    if (rank->number == 0)
        return;
    OK(address_book_open(&book, rank->runtime, &rank->options, &wire));
    CHECK(book.host != 0 && address_book_look_up(&book, 0, WAY_SHM, shm));

#define HELLO(...) ((struct hello){.ranks = 2, .key = book.key, .host = book.host, __VA_ARGS__})
    CHECK_EQ(objection_to(rank, shm, HELLO(.rank = 1, .callee = 1)), OBJECTION_MISDIALED);
    CHECK_EQ(objection_to(rank, shm, HELLO(.rank = 0)), OBJECTION_STRANGER);
    CHECK_EQ(objection_to(rank, shm, HELLO(.rank = 2)), OBJECTION_STRANGER);
    CHECK_EQ(objection_to(rank, shm, HELLO(.rank = 1, .purpose = PURPOSE_APPLICATION)), OBJECTION_NOT_YET);
    if (address_book_look_up(&book, 0, WAY_NIC, nic))
        CHECK_EQ(objection_to(rank, nic, HELLO(.rank = 1)), OBJECTION_SAME_HOST);
    address_book_close(&book);
}

static void pass_a_barrier(struct rank *rank)
{
    OK(peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS));
}

Test(hellos, a_neighbour_on_the_nic_is_sent_to_shm_and_odd_hellos_harm_nobody)
{
    world_run((struct world){2, .automatic = true, .before = say_odd_hellos, .body = pass_a_barrier});
}
