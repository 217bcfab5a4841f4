/* Ports that are faster than libibverbs can say. */
#include "tests/support/hosts/hosts.h"
#include "verbs/device/inventory.h"

Test(speeds, lanes_of_over_100_gigabits_are_read_from_sysfs)
{
    scratch_write("800 Gb/sec (4X XDR)\n", "ports/1/rate");
    CHECK_EQ(device_speed_mbps(scratch_root(), 1, 4, 0x80), 800000);
    CHECK_EQ(device_speed_mbps(scratch_root(), 1, 4, 0), 800000);
    CHECK_EQ(device_speed_mbps(scratch_root(), 1, 4, 0x20), 100000);
    CHECK_EQ(device_speed_mbps(scratch_root(), 2, 4, 0x80), 400000);
}
