/* Parses the command line of a test or a server, and lays out its sweep. On the main thread. */
#include "perf/tool/arguments.h"

#include "perf/tool/setup/configuration.h"

#include <getopt.h>
#include <string.h>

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

static enum status set_option(const struct option_spec *table, const struct option_spec *option, void *sweep,
                              const char *list)
{
    if (!(option->traits & OPTION_SWEPT))
        return option_set(table, option, sweep, list);
    struct axis *axis = axis_for(sweep, option);
    struct text copy = text_of("%s", list);

    if (option_check_list(option->name, list))
        return STATUS_USAGE;
    for (char *rest = copy.text; rest;) {
        if (add_values(axis, strsep(&rest, ",")))
            return STATUS_USAGE;
    }
    option_set_number(table, option, sweep, axis->values[0]);
    return STATUS_OK;
}

static enum status check_test(struct sweep *sweep)
{
    const struct settings *base = &sweep->base;
    struct text name;
    struct workload workload;

    if (base->data_port)
        return refuse("--data-port is for the server, which tells its clients");
    if (base->all_sizes + settings_given(base, "size") + settings_given(base, "mix") > 1)
        return refuse("give only one of --size, --all and --mix");
    if (base->all_sizes && set_option(option_specs, option_named(option_specs, "size"), sweep, "2..8M"))
        return STATUS_USAGE;
    if (!json_is_utf8(base->label))
        return refuse("--label is not UTF-8");
    if (sweep_size(sweep) > SWEEP_MAX_POINTS)
        return refuse("the sweep has over %d points", SWEEP_MAX_POINTS);
    for (size_t i = 0; i < sweep_size(sweep); i++) {
        const struct settings point = sweep_point(sweep, i, &name);

        if (settings_check(&point) || workload_make(&point, &workload))
            return STATUS_USAGE;
    }
    return STATUS_OK;
}

enum status arguments_parse(int argc, char **argv, struct sweep *sweep)
{
    const bool serves = strcmp(argv[0], "server") == 0;

    *sweep = (struct sweep){.base = settings_default()};
    if ((!serves && settings_set(&sweep->base, "test", argv[0])) ||
        options_parse(argc, argv, option_specs, sweep, set_option))
        return STATUS_USAGE;
    if (argc - optind > 1)
        return refuse("'%s' follows the address '%s'; give one at most", argv[optind + 1], argv[optind]);
    sweep->base.address = argv[optind];
    if (configuration_load(&sweep->base))
        return STATUS_USAGE;
    if (!serves)
        return check_test(sweep);
    if (!sweep->base.address)
        return refuse(
            "server needs an address, such as shm://NAME, tcp://0.0.0.0:PORT or rdma://0.0.0.0:PORT");
    return settings_check(&sweep->base);
}

size_t sweep_size(const struct sweep *sweep)
{
    size_t size = 1;

    for (size_t i = 0; i < sweep->axis_count; i++)
        size *= sweep->axes[i].count;
    return size;
}

struct settings sweep_point(const struct sweep *sweep, size_t index, struct text *name)
{
    struct settings point = sweep->base;
    size_t period = sweep_size(sweep);

    name->text[0] = '\0';
    for (const struct axis *axis = sweep->axes; axis < sweep->axes + sweep->axis_count; axis++) {
        period /= axis->count;
        const double value = axis->values[index / period % axis->count];

        settings_set_number(&point, axis->option->name, value);
        if (axis->count > 1)
            text_add_item(name, "%s %.10g", axis->option->name, value);
    }
    return point;
}
