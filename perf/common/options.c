/* Parses a command line with getopt_long(), as a table of options directs. On the main thread. */
#include "perf/common/options.h"

#include <getopt.h>
#include <math.h>
#include <string.h>

enum {
    FIRST_LONG_CODE = 256,
    HELP_COLUMN = 36,
};

_Static_assert(sizeof(enum option_type) == sizeof(unsigned), "a choice is stored as an unsigned");

const struct option_spec *option_named(const struct option_spec *table, const char *name)
{
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table;
}

bool option_given(const struct option_spec *table, const void *values, const char *name)
{
    return *(const uint64_t *)values >> (option_named(table, name) - table) & 1;
}

/* Marks the option as given, and returns its field. */
static void *give(const struct option_spec *table, const struct option_spec *option, void *values)
{
    *(uint64_t *)values |= UINT64_C(1) << (option - table);
    return (char *)values + option->offset;
}

struct text option_choice(const struct option_spec *option, unsigned index)
{
    const char *cursor = option->argument;

    for (; index > 0 && *cursor; cursor++)
        index -= *cursor == '|';
    return text_of("%.*s", (int)strcspn(cursor, "|"), cursor);
}

enum status option_check_list(const char *name, const char *list)
{
    if (strlen(list) >= REASON_BYTES)
        return refuse("the list for --%s is too long", name);
    for (const char *comma = strstr(list, ",0"); comma; comma = strstr(comma + 1, ",0")) {
        if (strspn(comma + 1, "0123456789") == 3)
            return refuse("--%s is '%s', where a comma parts the values: write thousands without one", name,
                          list);
    }
    return STATUS_OK;
}

enum status option_parse_number(const struct option_spec *option, const char *text, double *value)
{
    const bool whole = option->type == OPTION_WHOLE;

    if (!unit_parse(text, option->unit, value) || *value < option->min || *value > option->max ||
        (whole && *value != floor(*value)))
        return refuse("--%s takes a %s from %.10g to %.10g, not '%s'%s", option->name,
                      whole ? "whole number" : "number", option->min, option->max, text,
                      unit_advice(text, option->unit));
    return STATUS_OK;
}

void option_set_number(const struct option_spec *table, const struct option_spec *option, void *values,
                       double value)
{
    if (option->type == OPTION_WHOLE)
        *(uint64_t *)give(table, option, values) = (uint64_t)round(value);
    else
        *(double *)give(table, option, values) = value;
}

enum status option_set(const struct option_spec *table, const struct option_spec *option, void *values,
                       const char *text)
{
    unsigned index = 0;
    double number;

    if (option->type == OPTION_FLAG) {
        *(bool *)give(table, option, values) = true;
    } else if (option->type == OPTION_TEXT) {
        *(const char **)give(table, option, values) = text;
    } else if (option->type == OPTION_CHOICE) {
        while (*option_choice(option, index).text && strcmp(option_choice(option, index).text, text) != 0)
            index++;
        if (!*option_choice(option, index).text)
            return refuse("--%s takes %s, not '%s'", option->name, option->argument, text);
        memcpy(give(table, option, values), &index, sizeof index);
    } else {
        if (option_parse_number(option, text, &number))
            return STATUS_USAGE;
        option_set_number(table, option, values, number);
    }
    return STATUS_OK;
}

void options_set_initial(const struct option_spec *table, void *values)
{
    for (const struct option_spec *option = table; option->name; option++) {
        if (option->initial)
            option_set(table, option, values, option->initial);
    }
    *(uint64_t *)values = 0;
}

/* `found` is what getopt_long() returned. */
static enum status refuse_argument(int found, const char *argument)
{
    if (found == ':')
        return refuse("%s needs a value", argument);
    if (optopt > 0 && optopt < FIRST_LONG_CODE && argument[1] != '-')
        return refuse("there is no option -%c; see --help", optopt);
    return refuse("cannot make sense of %s; see --help", argument);
}

enum status options_parse(int argc, char **argv, const struct option_spec *table, void *values,
                          option_setter *set)
{
    struct option names[OPTIONS_MAX] = {0}, *next = names;
    struct text letters = {":"};
    const struct option_spec *option;

    for (option = table; option->name; option++) {
        const int takes = option->type == OPTION_FLAG                    ? no_argument
                          : option->argument && *option->argument == '[' ? optional_argument
                                                                         : required_argument;

        if (option->help)
            *next++ = (struct option){option->name, takes, NULL, FIRST_LONG_CODE + (int)(option - table)};
        if (option->letter)
            text_add(&letters, "%c%s", option->letter, takes ? ":" : "");
    }
    optind = 0;
    for (int found; (found = getopt_long(argc, argv, letters.text, names, NULL)) != -1;) {
        for (option = table;
             option->name && found != option->letter && found != FIRST_LONG_CODE + (option - table);)
            option++;
        if (!option->name)
            return refuse_argument(found, argv[optind - 1]);
        if ((option->traits & OPTION_ONCE) && option_given(table, values, option->name))
            return refuse("--%s is given twice", option->name);
        if (set(table, option, values, optarg))
            return STATUS_USAGE;
    }
    return STATUS_OK;
}

void options_print_help(const struct option_spec *table)
{
    for (const struct option_spec *option = table; option->name; option++) {
        struct text usage = option->letter ? text_of("  -%c, ", option->letter) : text_of("      ");

        text_add(&usage, "--%s %s%s", option->name, option->argument ? option->argument : "",
                 option->traits & OPTION_SWEPT ? "..." : "");
        if (option->help)
            printf("%-*s %s%s\n", HELP_COLUMN, usage.text, option->help,
                   option->initial ? text_of(" (%s)", option->initial).text : "");
    }
}
