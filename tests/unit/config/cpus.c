/* The spellings of a list of CPUs. */
#include "tests/unit/config/common.h"

#include "runtime/config/hardware.h"

Test(cpus, a_list_keeps_its_order_and_is_always_decimal)
{
    static const char *const lists[] = {"10,8-9,1023", " 10 , 8 - 9 , 1023 ", "010,08-09,0001023",
                                        "10-10,8,9,1023"};
    int32_t cpus[POLLERS_MAX];

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        check_context = lists[i];
        CHECK_EQ(cpus_read(lists[i], cpus), 4);
        CHECK(cpus[0] == 10 && cpus[1] == 8 && cpus[2] == 9 && cpus[3] == 1023);
    }
    CHECK_EQ(cpus_read("0-255", cpus), POLLERS_MAX);
    CHECK_REFUSED(cpus_read("1024", cpus), EINVAL, "up to 1023");
}
