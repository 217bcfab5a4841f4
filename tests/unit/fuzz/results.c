/*
 * Saved results: whatever loads can be reported, plotted and compared. The page gets no markup from the file,
 * and no plot has a coordinate that is not a number.
 */
#include <stdlib.h>
#include <string.h>

#include "perf/report/report.h"
#include "tests/unit/fuzz/common/fuzz.h"

static const char *const seeds[] = {"tests/unit/fuzz/seeds/latency.json", "tests/unit/fuzz/seeds/sweep.json"};
static json_object *known;

void fuzz_start(void)
{
    known = json_object_new_array();
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        json_object *document = json_object_from_file(seeds[i]);

        if (saved_load(seeds[i], known))
            fuzz_fail(seeds[i], 1, reason());
        fuzz_seed(json_line(document), strlen(json_line(document)));
        json_object_put(document);
    }
}

static void draw(json_object *results)
{
    static struct plot plot;
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    plot = (struct plot){0};
    page_write(results, out);
    if (figure_alone(results, "", &plot) == STATUS_OK)
        plot_write_alone(&plot, out);
    REQUIRE(fclose(out) == 0);
    REQUIRE(!strstr(text, "<script"));
    /* Only markup has raw quotes. */
    REQUIRE(!strstr(text, "nan'") && !strstr(text, "inf'"));
    for (const char *at = text; (at = strstr(at, " points='"));) {
        at += strlen(" points='");
        REQUIRE(at[strspn(at, "0123456789.,- ")] == '\'');
    }
    free(text);
}

static void compare(json_object *results)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    (void)diff_print(known, results, out, &(struct text){""});
    (void)diff_print(results, known, out, &(struct text){""});
    REQUIRE(diff_print(results, results, out, &(struct text){""}) == STATUS_OK);
    REQUIRE(fclose(out) == 0);
    free(text);
}

void fuzz_one(const uint8_t *bytes, size_t length)
{
    json_object *results = json_object_new_array();

    set_reason("%s", "");
    if (saved_load(fuzz_file(bytes, length), results) == STATUS_OK) {
        draw(results);
        compare(results);
    } else {
        REQUIRE(*reason());
    }
    json_object_put(results);
}
