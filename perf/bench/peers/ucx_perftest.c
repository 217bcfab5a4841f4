/* Runs UCX's own benchmark as a trial, to show that the drivers here do UCX justice. */
#include "perf/bench/peers/ucx.h"
#include "perf/bench/trial/program.h"

#include <dlfcn.h>
#include <unistd.h>

/* In ucx_perftest's last line of CSV. */
enum column {
    COLUMN_ONE_WAY_P50_US = 1,
    COLUMN_MESSAGES_PER_S = 7,
};

/* Finds the ucx_perftest that belongs to the library which the other drivers use. */
static struct text find_program(void)
{
    static const char *const ways_up[] = {"..", "../..", "../../usr"};
    Dl_info library;

    dladdr(ucp_get_version_string(), &library);
    for (size_t i = 0; i < COUNT_OF(ways_up); i++) {
        const struct text path =
            text_of("%.*s/%s/bin/ucx_perftest", (int)(strrchr(library.dli_fname, '/') - library.dli_fname),
                    library.dli_fname, ways_up[i]);

        if (access(path.text, X_OK) == 0)
            return path;
    }
    trial_absent("UCX is installed without it; Debian has it in ucx-utils");
}

static double read_column(const char *line, enum column column)
{
    const char *field = line;

    for (unsigned i = 0; field && i < column; i++)
        field = strchr(field + 1, ',');
    const double value = field ? strtod(field + 1, NULL) : 0;

    if (!(value > 0))
        die("cannot make sense of its result: %s", line);
    return value;
}

static void initiate(void)
{
    const struct contender *contender = trial.contender;
    struct measurement *measurement = &trial.shared->measurement;
    const struct text path = find_program();
    const struct text options =
        text_of("-s %" PRIu32 " -f -v %s", contender->bytes ? contender->bytes : 8, contender->test);

    ucx_label();
    const struct text line =
        program_run(&(struct program){path.text, options, text_of("127.0.0.1 %s", options.text), ""});

    if (strstr(contender->test, "_lat"))
        histogram_record(&measurement->round_trip,
                         (uint64_t)(2e3 * read_column(line.text, COLUMN_ONE_WAY_P50_US)));
    else
        measurement->ops_per_s = read_column(line.text, COLUMN_MESSAGES_PER_S);
}

const struct driver perftest = {initiate, NULL};
