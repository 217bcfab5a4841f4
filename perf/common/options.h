/*
 * Command-line options from a table, which drives parsing, range checks and help. The values go into a struct
 * of the program's, whose first member must be a uint64_t: it gets a bit for each row that was given.
 */
#pragma once

#include "perf/common/text.h"

enum {
    OPTIONS_MAX = 64, /* rows in a table, with the empty one that ends it */
};

enum option_type {
    OPTION_FLAG,   /* bool */
    OPTION_CHOICE, /* an enum */
    OPTION_WHOLE,  /* uint64_t */
    OPTION_REAL,   /* double */
    OPTION_TEXT,   /* const char * */
};

/* A program may define more, from OPTION_OWN_TRAITS up. */
enum {
    OPTION_SWEPT = 1 << 0, /* takes a list or a range, which the program's option_setter must parse */
    OPTION_ONCE = 1 << 1,  /* may not be repeated */
    OPTION_OWN_TRAITS = 1 << 2,
};

struct option_spec {
    const char *name;
    char letter;
    enum option_type type;
    size_t offset; /* of its field among the values */
    unsigned traits;
    const char *argument; /* for help, in [] if optional; a choice's names in the enum's order, between | */
    const char *help;     /* NULL if only the program itself sets it */
    const char *initial;
    enum unit unit;
    double min;
    double max;
};

/* `text` is NULL for a flag, and is kept if the option is text. */
typedef enum status option_setter(const struct option_spec *table, const struct option_spec *option,
                                  void *values, const char *text);
option_setter option_set;

void options_set_initial(const struct option_spec *table, void *values);
/* Passes each option to `set`. The operands are then in `argv` from `optind` on. */
enum status options_parse(int argc, char **argv, const struct option_spec *table, void *values,
                          option_setter *set);
void options_print_help(const struct option_spec *table);

/* Returns the empty last row if there is no such option. */
const struct option_spec *option_named(const struct option_spec *table, const char *name);
bool option_given(const struct option_spec *table, const void *values, const char *name);
/* Refuses a list that is too long, or in which a comma seems to mark thousands. */
enum status option_check_list(const char *name, const char *list);
enum status option_parse_number(const struct option_spec *option, const char *text, double *value);
void option_set_number(const struct option_spec *table, const struct option_spec *option, void *values,
                       double value);
/* The name of a choice's value; "" past the last. */
struct text option_choice(const struct option_spec *option, unsigned index);
