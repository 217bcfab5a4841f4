/* From a command line to a plan: settings, sweeps, and the placement of threads on cores. */
#include "perf/tool/arguments.h"
#include "perf/tool/setup/layout.h"

#include <criterion/criterion.h>
#include <string.h>

static struct sweep sweep;

static enum status parse(const char *command_line)
{
    static char line[256];
    char *words[32] = {0};
    int count = 0;

    snprintf(line, sizeof line, "%s", command_line);
    for (char *rest = line; rest;)
        words[count++] = strsep(&rest, " ");
    return arguments_parse(count, words, &sweep);
}

Test(arguments, perftest_letters_and_units_are_understood)
{
    cr_assert_eq(parse("latency -s 64K -n 1.5M -q 3 -d mlx5_1 rdma://host:1"), STATUS_OK);
    cr_assert_eq(sweep.base.size, 65536);
    cr_assert_eq(sweep.base.count, 1500000);
    cr_assert_eq(sweep.base.channels, 3);
    cr_assert_str_eq(sweep.base.device, "mlx5_1");
    cr_assert_str_eq(sweep.base.address, "rdma://host:1");
    cr_assert_eq(parse("rate -D 250ms -a"), STATUS_OK);
    cr_assert_float_eq(sweep.base.duration_s, 0.25, 1e-12);
    cr_assert_eq(sweep_size(&sweep), 23);
}

Test(arguments, a_sweep_visits_every_combination)
{
    const char *const expected[] = {"size 0, batch 1", "size 0, batch 3", "size 1, batch 1",
                                    "size 1, batch 3", "size 2, batch 1", "size 2, batch 3"};
    struct text name;

    cr_assert_eq(parse("rate --size 0..3 --threads 2 --batch 1,3"), STATUS_OK);
    cr_assert_eq(sweep_size(&sweep), 6);
    for (size_t i = 0; i < 6; i++) {
        const struct settings point = sweep_point(&sweep, i, &name);

        cr_assert_str_eq(name.text, expected[i]);
        cr_assert(point.size == i / 2 && point.batch == (i % 2 ? 3 : 1) && point.threads == 2);
    }
}

Test(arguments, every_swept_option_can_be_swept_at_once)
{
    size_t swept = 0;

    for (const struct option_spec *option = option_specs; option->name; option++)
        swept += (option->traits & OPTION_SWEPT) != 0;
    cr_assert_leq(swept, SWEEP_MAX_AXES);
}

Test(arguments, what_is_not_a_plain_number_is_refused)
{
    const char *const sizes[] = {"-1", "1.024", "nan", "inf", "4,096", "1.5",
                                 "8x", "1e99",  "2G",  ",",   "8..",   "9..8"};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        char line[64];

        snprintf(line, sizeof line, "rate --size=%s", sizes[i]);
        cr_assert_eq(parse(line), STATUS_USAGE, "%s", line);
        cr_assert_not_null(strstr(reason(), "--size"), "%s", reason());
    }
}

Test(arguments, units_are_spelled_as_in_a_configuration)
{
    const char *const sizes[] = {"4KB", "4kB", "4kib", "4096B", "4096.0", "0x1000", "4.096e3", "4\xc2\xa0K"};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        char line[64];

        snprintf(line, sizeof line, "rate --size=%s", sizes[i]);
        cr_assert_eq(parse(line), STATUS_OK, "%s", reason());
        cr_assert_eq(sweep.base.size, 4096, "%s", line);
    }
    cr_assert_eq(parse("latency -n 1e6 --warmup 1.000k --rate 0.125 --timeout 2min --warm 50\xc2\xb5s"),
                 STATUS_OK);
    cr_assert(sweep.base.count == 1000000 && sweep.base.warmup == 1000 && sweep.base.rate == 0.125);
    cr_assert(sweep.base.timeout_s == 120 && sweep.base.warm_s == 50e-6);
    cr_assert_eq(parse("latency -D 1.250"), STATUS_OK);
    cr_assert(sweep.base.duration_s == 1.25);
}

Test(arguments, a_mark_of_thousands_is_not_taken_for_something_else)
{
    const char *const lines[] = {"rate -n 1.000", "latency --rate 100.000", "rate --size 1,024",
                                 "rate --batch 1,000"};

    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        cr_assert_eq(parse(lines[i]), STATUS_USAGE, "%s", lines[i]);
        cr_assert_not_null(strstr(reason(), "thousands"), "%s", reason());
    }
}

Test(arguments, the_server_learns_the_same_workload)
{
    json_object *sent = json_object_new_object();
    struct settings learned;
    struct workload ours, theirs;

    cr_assert_eq(parse("latency --op write --size 300 --threads 3 -q 2 --rate 1.1250 --verify --served"),
                 STATUS_OK);
    settings_to_json(&sweep.base, OPTION_SENT, sent);
    cr_assert_eq(settings_from_json(sent, &learned), STATUS_OK, "%s", reason());
    cr_assert(!workload_make(&sweep.base, &ours) && !workload_make(&learned, &theirs));
    cr_assert(theirs.announces_writes && theirs.served && theirs.size == 300 && theirs.flows == 3 &&
              theirs.sharers == 2);
    cr_assert(learned.rate == 1.125);
    cr_assert(ours.window == theirs.window && ours.remote_slots == theirs.remote_slots);
    json_object_put(sent);
}

Test(cores, lists_survive_a_round_trip)
{
    const char *const bad[] = {"", "1,", "-1", "3-2", "1-", "a", "1 2", "99999"};
    cpu_set_t cores;

    cr_assert(cores_parse("8,2-4,3,1023", &cores));
    cr_assert_str_eq(cores_list(&cores).text, "2-4,8,1023");
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        cr_assert_not(cores_parse(bad[i], &cores), "'%s'", bad[i]);
}

static void expect_layout(const char *command_line, const char *here_list, const char *there_list,
                          enum server_place place, bool emulated, const char *expected)
{
    struct resources here = {.emulated = emulated}, there = {.emulated = emulated};
    struct workload workload;
    struct layout layout;

    cr_assert(!parse(command_line) && !workload_make(&sweep.base, &workload));
    cr_assert(cores_parse(here_list, &here.cores) && cores_parse(there_list, &there.cores));
    cr_assert_eq(layout_plan(&sweep.base, &workload, &here, &there, place, &layout), STATUS_OK);
    const struct text text = layout_describe(&layout, sweep.base.mode);

    cr_expect_str_eq(text.text, expected);
}

Test(layout, two_cores_hold_either_mode)
{
    expect_layout("latency --mode direct", "4-5", "4-5", SERVER_OWN, false,
                  "two processes: the application on core 4, the server on core 5; spinning");
    expect_layout("latency", "4-5", "4-5", SERVER_OWN, false,
                  "one process: the application on core 4, a poller serving both ends on core 5; spinning");
}

Test(layout, ring_mode_takes_two_processes_where_they_fit)
{
    expect_layout(
        "latency", "0-2", "0-2", SERVER_OWN, false,
        "two processes: the application on core 0, its poller on core 1, the server on core 2; spinning");
    expect_layout(
        "rate --threads 3 --pollers 2", "0-15", "0-15", SERVER_OWN, false,
        "two processes: the application on cores 0-2, its poller on cores 3-4, the server on cores 5-6; "
        "spinning");
}

Test(layout, nothing_spins_without_a_core_of_its_own)
{
    expect_layout(
        "latency", "3", "3", SERVER_OWN, false,
        "one process: the application unpinned, a poller serving both ends on core 3; adaptive, with "
        "fewer cores than busy threads");
    expect_layout(
        "latency", "0-1", "0-1", SERVER_SAME_HOST, false,
        "two processes: the application unpinned, its poller on core 1, the server on core 0; adaptive, "
        "with fewer cores than busy threads");
    expect_layout(
        "latency --mode direct", "0-1", "0-1", SERVER_OWN, true,
        "two processes: the application unpinned, the server unpinned; adaptive, with fewer cores than "
        "busy threads");
}

Test(layout, a_client_keeps_off_the_cores_of_a_server_on_its_host_only)
{
    expect_layout("latency --mode direct", "0-1", "0", SERVER_SAME_HOST, false,
                  "two processes: the application on core 1, the server on core 0; spinning");
    expect_layout(
        "latency", "0-1", "0", SERVER_ELSEWHERE, false,
        "two processes: the application on core 0, its poller on core 1, the server on core 0; spinning");
}
