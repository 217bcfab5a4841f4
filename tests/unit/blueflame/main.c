/* The copy to a doorbell register, on plain memory. It needs no NIC, so the build for aarch64 runs it too. */
#include <stdio.h>
#include <string.h>

#include "tests/support/check.h"
#include "verbs/mlx5/blueflame.h"

enum {
    BLOCKS = 4,
    UNTOUCHED = 0xff,
};

int main(void)
{
    _Alignas(BLUEFLAME_BLOCK_BYTES) uint8_t wqe[BLOCKS][BLUEFLAME_BLOCK_BYTES];
    _Alignas(BLUEFLAME_BLOCK_BYTES) uint8_t target[BLOCKS + 2][BLUEFLAME_BLOCK_BYTES];

    for (size_t i = 0; i < sizeof wqe; i++)
        wqe[i / BLUEFLAME_BLOCK_BYTES][i % BLUEFLAME_BLOCK_BYTES] = (uint8_t)(i % UNTOUCHED);
    memset(target, UNTOUCHED, sizeof target);
    for (size_t block = 0; block < BLOCKS; block++) {
        blueflame_store_block(target[block + 1], wqe[block]);
        CHECK(memcmp(target + 1, wqe, (block + 1) * BLUEFLAME_BLOCK_BYTES) == 0);
        for (size_t i = 0; i < BLUEFLAME_BLOCK_BYTES; i++)
            CHECK(target[0][i] == UNTOUCHED && target[block + 2][i] == UNTOUCHED);
    }
    puts("ok: BlueFlame copies each byte of a block to its place, and no other");
    return 0;
}
