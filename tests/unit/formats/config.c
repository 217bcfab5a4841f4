/* The sample configuration file still loads, and each of its lines is printed back as it stands. */
#include "tests/unit/formats/sample.h"

#include <stdio.h>
#include <string.h>

Test(config, file)
{
    static char printed[PEAL_CONFIG_FILE_MAX];
    struct peal_config config = PEAL_CONFIG_INIT;
    char line[256] = "\n";
    int count = 0;

    OK(peal_config_load(&config, SAMPLES "peal.conf"));
    CHECK_EQ(config.spin_ns, 20 * PEAL_MICROSECOND);
    CHECK_EQ(config.receive_size, 8192);
    CHECK_EQ(config.transport.gid_index, PEAL_ZERO);
    OK(peal_config_print(&config, printed, sizeof printed));

    FILE *file = fopen(SAMPLES "peal.conf", "r");
    CHECK(file);
    while (fgets(line + 1, sizeof line - 1, file)) {
        if (line[1] != '#' && !strstr(printed, line))
            FAIL("this line is not printed back:%s", line);
        count++;
    }
    fclose(file);
    CHECK(count > 1);
}
