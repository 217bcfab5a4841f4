/* Parses a command line by the table of options, and lays its sweep out. */
#include "perf/tool/arguments.h"

#include "perf/tool/setup/configuration.h"

#include <getopt.h>
#include <string.h>

enum {
    MAX_OPTIONS = 64,
    FIRST_LONG_CODE = 256,
};

static struct axis *axis_for(struct sweep *sweep, const struct option_spec *option)
{
    size_t i = 0;

    while (i < sweep->axis_count && sweep->axes[i].option != option)
        i++;
    sweep->axis_count += i == sweep->axis_count;
    sweep->axes[i] = (struct axis){.option = option};
    return &sweep->axes[i];
}

/* A value, or a range such as 8..4K, which doubles. */
static enum status add_values(struct axis *axis, char *text)
{
    char *dots = strstr(text, "..");
    double value, last;

    if (dots)
        *dots = '\0';
    if (option_parse_number(axis->option, text, &value) ||
        option_parse_number(axis->option, dots ? dots + 2 : text, &last))
        return STATUS_USAGE;
    if (last < value)
        return refuse("--%s has a range that runs backwards", axis->option->name);
    do {
        if (axis->count == SWEEP_MAX_VALUES)
            return refuse("--%s takes at most %d values", axis->option->name, SWEEP_MAX_VALUES);
        axis->values[axis->count++] = value;
        value = value > 0 ? 2 * value : 1;
    } while (value <= last);
    return STATUS_OK;
}

static enum status set_swept(struct sweep *sweep, const struct option_spec *option, const char *list)
{
    struct axis *axis = axis_for(sweep, option);
    char copy[REASON_BYTES];

    if (snprintf(copy, sizeof copy, "%s", list) >= (int)sizeof copy)
        return refuse("the list for --%s is too long", option->name);
    for (char *rest = copy; rest;) {
        if (add_values(axis, strsep(&rest, ",")))
            return STATUS_USAGE;
        if (rest && rest[0] == '0' && strspn(rest, "0123456789") == 3)
            return refuse(
                "--%s is '%s', where a comma parts the values of a sweep: write thousands without one",
                option->name, list);
    }
    settings_set_number(&sweep->base, option, axis->values[0]);
    return STATUS_OK;
}

enum status arguments_refuse(int found, char **argv)
{
    if (found == ':')
        return refuse("%s needs a value", argv[optind - 1]);
    if (optopt > 0 && optopt < FIRST_LONG_CODE && argv[optind - 1][1] != '-')
        return refuse("there is no option -%c; see --help", optopt);
    return refuse("cannot make sense of %s; see --help", argv[optind - 1]);
}

static void describe_to_getopt(struct option *words, char *letters)
{
    *letters++ = ':';
    for (const struct option_spec *option = option_specs; option->name; option++) {
        const int takes = option->type == OPTION_FLAG ? no_argument : required_argument;

        if (option->help)
            *words++ =
                (struct option){option->name, takes, NULL, FIRST_LONG_CODE + (int)(option - option_specs)};
        if (option->letter)
            *letters++ = option->letter;
        if (option->letter && takes)
            *letters++ = ':';
    }
}

static const struct option_spec *option_found(int found)
{
    for (const struct option_spec *option = option_specs; option->name; option++) {
        if (found == option->letter || found == FIRST_LONG_CODE + (option - option_specs))
            return option;
    }
    return NULL;
}

static enum status read_options(int argc, char **argv, struct sweep *sweep)
{
    struct option words[MAX_OPTIONS] = {0};
    char letters[2 * MAX_OPTIONS] = "";
    int found;

    describe_to_getopt(words, letters);
    optind = 0;
    while ((found = getopt_long(argc, argv, letters, words, NULL)) != -1) {
        const struct option_spec *option = option_found(found);

        if (!option)
            return arguments_refuse(found, argv);
        if (option->traits & OPTION_SWEPT ? set_swept(sweep, option, optarg)
                                          : settings_set(&sweep->base, option, optarg))
            return STATUS_USAGE;
    }
    if (argc - optind > 1)
        return refuse("'%s' follows the address '%s'; give one at most", argv[optind + 1], argv[optind]);
    sweep->base.address = argv[optind];
    return STATUS_OK;
}

static enum status check_test(struct sweep *sweep)
{
    const struct settings *base = &sweep->base;
    char name[REASON_BYTES];
    struct workload workload;

    if (base->data_port)
        return refuse("--data-port is for the server, which tells its clients");
    if (base->all_sizes && settings_given(base, "size"))
        return refuse("give --all or --size, not both");
    if (base->all_sizes && set_swept(sweep, option_named("size"), "2..8M"))
        return STATUS_USAGE;
    if (!json_is_utf8(base->label))
        return refuse("--label is not UTF-8");
    if (sweep_size(sweep) > SWEEP_MAX_POINTS)
        return refuse("the sweep has over %d points", SWEEP_MAX_POINTS);
    for (size_t i = 0; i < sweep_size(sweep); i++) {
        const struct settings point = sweep_point(sweep, i, name, sizeof name);

        if (settings_check(&point) || workload_make(&point, &workload))
            return STATUS_USAGE;
    }
    return STATUS_OK;
}

enum status arguments_parse(int argc, char **argv, struct sweep *sweep)
{
    const bool serves = strcmp(argv[0], "server") == 0;

    *sweep = (struct sweep){.base = settings_default()};
    if (!serves && settings_set(&sweep->base, option_named("test"), argv[0]))
        return STATUS_USAGE;
    if (read_options(argc, argv, sweep) || configuration_load(&sweep->base))
        return STATUS_USAGE;
    if (!serves)
        return check_test(sweep);
    if (!sweep->base.address)
        return refuse("server needs an address, such as shm://NAME or rdma://0.0.0.0:PORT");
    return settings_check(&sweep->base);
}

size_t sweep_size(const struct sweep *sweep)
{
    size_t size = 1;

    for (size_t i = 0; i < sweep->axis_count; i++)
        size *= sweep->axes[i].count;
    return size;
}

struct settings sweep_point(const struct sweep *sweep, size_t index, char *name, size_t name_capacity)
{
    struct settings point = sweep->base;
    size_t period = sweep_size(sweep);

    name[0] = '\0';
    for (const struct axis *axis = sweep->axes; axis < sweep->axes + sweep->axis_count; axis++) {
        const size_t length = strlen(name);

        period /= axis->count;
        const double value = axis->values[index / period % axis->count];

        settings_set_number(&point, axis->option, value);
        if (axis->count > 1)
            snprintf(name + length, name_capacity - length, "%s%s %.10g", length ? ", " : "",
                     axis->option->name, value);
    }
    return point;
}
