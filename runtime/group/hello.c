/* Encodes and judges hellos. On the wire one is a magic text, then its fields, big-endian. Any thread. */
#include "runtime/group/hello.h"

#include <endian.h>
#include <string.h>

static const char magic[8] = GROUP_MAGIC;

_Static_assert(sizeof magic + sizeof(struct hello) == sizeof(struct hello_bytes), "a hello has no padding");

/* To the wire's byte order, or back. */
static struct hello swapped(struct hello hello)
{
    return (struct hello){hello.purpose,       hello.objection,       htobe16(hello.ranks),
                          htobe16(hello.rank), htobe16(hello.callee), htobe64(hello.key),
                          htobe64(hello.host)};
}

struct hello_bytes hello_encode(struct hello hello)
{
    struct hello_bytes encoded;

    hello = swapped(hello);
    memcpy(encoded.bytes, magic, sizeof magic);
    memcpy(encoded.bytes + sizeof magic, &hello, sizeof hello);
    return encoded;
}

bool hello_decode(struct hello *hello, const void *bytes, size_t length)
{
    if (length < sizeof(struct hello_bytes) || memcmp(bytes, magic, sizeof magic) != 0)
        return false;
    memcpy(hello, (const uint8_t *)bytes + sizeof magic, sizeof *hello);
    *hello = swapped(*hello);
    return true;
}

enum objection hello_judge(const struct hello *caller, const struct hello *callee)
{
    if (caller->ranks != callee->ranks)
        return OBJECTION_SIZE;
    if (caller->key != callee->key)
        return OBJECTION_GROUP;
    if (caller->callee != callee->rank)
        return OBJECTION_MISDIALED;
    return caller->rank > callee->rank && caller->rank < callee->ranks ? OBJECTION_NONE : OBJECTION_STRANGER;
}

const char *objection_text(enum objection objection)
{
    switch (objection) {
    case OBJECTION_SIZE:
        return "the two groups differ in size";
    case OBJECTION_GROUP:
        return "the two are of different groups: their names or host lists differ";
    case OBJECTION_MISDIALED:
        return "the address leads to another rank than the one meant";
    case OBJECTION_TAKEN:
        return "another process has joined with that rank";
    default:
        return "it is not a rank of a group, in this version of peal";
    }
}
