/* Scales axes, places their ticks and draws lines, in SVG. */
#include "perf/output/plot.h"

#include "perf/base/units.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

enum {
    WIDTH = 640,
    HEIGHT = 320,
    LEFT = 72,
    RIGHT = WIDTH - 40,
    TOP = 12,
    BOTTOM = HEIGHT - 46,
    MAX_TICKS = 24,
    ROW = 20, /* of text above or below a plot that stands alone */
};

struct axis {
    enum scale scale;
    double from_px;
    double to_px;
    size_t tick_count;
    double ticks[MAX_TICKS]; /* the first and the last are its ends */
};

void html_escape(const char *text, FILE *out)
{
    for (; *text; text++) {
        /* XML forbids U+FFFE and U+FFFF, which JSON allows. */
        if (strncmp(text, "\xef\xbf\xbe", 3) == 0 || strncmp(text, "\xef\xbf\xbf", 3) == 0)
            text += 2;
        else if (strchr("<>&\"'", *text))
            fprintf(out, "&#%d;", *text);
        else
            fputc(iscntrl((unsigned char)*text) ? ' ' : *text, out);
    }
}

struct plot_line *plot_add_line(struct plot *plot, const char *name)
{
    struct plot_line *line = &plot->lines[plot->line_count++];
    size_t length = strnlen(name, sizeof line->name - 1);

    /* A cut must not fall inside a UTF-8 character. */
    while (length > 0 && ((unsigned char)name[length] & 0xc0) == 0x80)
        length--;
    *line = (struct plot_line){0};
    memcpy(line->name, name, length);
    return line;
}

void plot_add_point(struct plot_line *line, double x, double y, bool solid)
{
    if (line->count == PLOT_MAX_POINTS)
        return;
    line->points[line->count++] = (struct plot_point){x, y};
    if (solid)
        line->solid_count = line->count;
}

/* The series 1, 2, 5, 10, 20 and so on, or with `sparse` only the powers of ten. */
static double round_number(int index, bool sparse)
{
    static const double leads[] = {1, 2, 5};
    const int exponent = sparse ? index : index / 3;

    return (sparse ? 1 : leads[index % 3]) * pow(10, exponent);
}

static bool doubles(const struct axis *axis)
{
    return axis->scale == SCALE_SIZE || axis->scale == SCALE_DOUBLING;
}

static void place_doubling_ticks(struct axis *axis, double least, double most)
{
    const double first = floor(log2(fmax(least, 1))), step = fmax(1, ceil((log2(fmax(most, 1)) - first) / 9));

    do {
        axis->ticks[axis->tick_count] = exp2(first + step * (double)axis->tick_count);
        axis->tick_count++;
    } while (axis->tick_count < 2 || axis->ticks[axis->tick_count - 1] < most);
}

static void place_ticks(struct axis *axis, double least, double most)
{
    const bool logarithmic = axis->scale == SCALE_DURATION, sparse = logarithmic && most > 300 * least;
    int index = 0;

    if (logarithmic) {
        while (round_number(index + 1, sparse) <= least)
            index++;
    } else if (axis->scale != SCALE_TAIL) {
        while (6 * round_number(index, false) < most)
            index++;
    }
    do {
        const size_t i = axis->tick_count++;

        axis->ticks[i] =
            logarithmic ? round_number(index + (int)i, sparse) : (double)i * round_number(index, false);
    } while (axis->tick_count < 2 ||
             (axis->ticks[axis->tick_count - 1] < most && axis->tick_count < MAX_TICKS));
}

static double position(const struct axis *axis, double value)
{
    const double first = axis->ticks[0], last = axis->ticks[axis->tick_count - 1];
    const double share = axis->scale == SCALE_DURATION || doubles(axis)
                             ? log(fmax(value, first) / first) / log(last / first)
                             : value / last;

    return axis->from_px + share * (axis->to_px - axis->from_px);
}

static struct words tick_label(const struct axis *axis, double value)
{
    struct words label;

    if (axis->scale == SCALE_SIZE)
        return say_bytes(value);
    if (axis->scale != SCALE_TAIL)
        return axis->scale == SCALE_COUNT || doubles(axis) || value == 0 ? say_count(value)
                                                                         : say_duration(value);
    snprintf(label.text, sizeof label.text, "%.*f%%", value > 2 ? (int)value - 2 : 0,
             100 - pow(10, 2 - value));
    return label;
}

static void fit_axes(const struct plot *plot, struct axis *x, struct axis *y)
{
    struct plot_point least = {INFINITY, INFINITY}, most = {0, 0};

    for (const struct plot_line *line = plot->lines; line < plot->lines + plot->line_count; line++) {
        for (const struct plot_point *point = line->points; point < line->points + line->count; point++) {
            least = (struct plot_point){fmin(least.x, point->x), fmin(least.y, point->y)};
            most = (struct plot_point){fmax(most.x, point->x), fmax(most.y, point->y)};
        }
    }
    *x = (struct axis){.scale = plot->x_scale, .from_px = LEFT, .to_px = RIGHT};
    *y = (struct axis){.scale = plot->y_scale, .from_px = BOTTOM, .to_px = TOP};
    (doubles(x) ? place_doubling_ticks : place_ticks)(x, fmin(least.x, most.x), most.x);
    place_ticks(y, fmin(least.y, most.y), most.y);
}

static void write_axes(const struct plot *plot, const struct axis *x, const struct axis *y, FILE *out)
{
    for (size_t i = 0; i < x->tick_count; i++) {
        const double at = position(x, x->ticks[i]);

        fprintf(out,
                "<path class='grid' d='M%.1f %dV%d'/><text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n",
                at, TOP, BOTTOM, at, BOTTOM + 18, tick_label(x, x->ticks[i]).text);
    }
    for (size_t i = 0; i < y->tick_count; i++) {
        const double at = position(y, y->ticks[i]);

        fprintf(out,
                "<path class='grid' d='M%d %.1fH%d'/><text x='%d' y='%.1f' text-anchor='end'>%s</text>\n",
                LEFT, at, RIGHT, LEFT - 6, at + 4, tick_label(y, y->ticks[i]).text);
    }
    fprintf(out, "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n", (LEFT + RIGHT) / 2, HEIGHT - 6,
            plot->x_name);
    fprintf(out, "<text transform='translate(12 %d) rotate(-90)' text-anchor='middle'>%s</text>\n",
            (TOP + BOTTOM) / 2, plot->y_name);
}

static void write_stretch(const struct plot_point *from, const struct plot_point *end, const struct axis *x,
                          const struct axis *y, const char *class, FILE *out)
{
    fprintf(out, "<polyline class='%s' points='", class);
    for (; from < end; from++)
        fprintf(out, "%.1f,%.1f ", position(x, from->x), position(y, from->y));
    fputs("'/>", out);
}

static void write_line(const struct plot *plot, size_t index, const struct axis *x, const struct axis *y,
                       FILE *out)
{
    const struct plot_line *line = &plot->lines[index];
    const struct plot_point *solid_end = line->points + line->solid_count, *end = line->points + line->count;

    fprintf(out, "<g class='c%zu'><title>", index);
    html_escape(line->name, out);
    fputs("</title>", out);
    write_stretch(line->points, solid_end, x, y, "sure", out);
    write_stretch(solid_end - (line->solid_count > 0), end, x, y, "unsure", out);
    for (const struct plot_point *point = line->points; (plot->dotted || line->count == 1) && point < end;
         point++)
        fprintf(out, "<circle cx='%.1f' cy='%.1f' r='3'/>", position(x, point->x), position(y, point->y));
    fputs("</g>\n", out);
}

static void write_body(const struct plot *plot, FILE *out)
{
    struct axis x, y;

    fit_axes(plot, &x, &y);
    write_axes(plot, &x, &y, out);
    for (size_t i = 0; i < plot->line_count; i++)
        write_line(plot, i, &x, &y, out);
}

/* Moves `y` on by a row, unless there is no text. */
static void write_row(const char *text, const char *style, int x, int *y, FILE *out)
{
    if (!*text)
        return;
    *y += ROW;
    fprintf(out, "<text x='%d' y='%d' style='%s'>", x, *y - 5, style);
    html_escape(text, out);
    fputs("</text>\n", out);
}

void plot_write_alone(const struct plot *plot, FILE *out)
{
    const int height = HEIGHT + ROW * (!!*plot->title + !!*plot->note + (int)plot->line_count);
    int y = 0;

    fprintf(out,
            "<svg xmlns='http://www.w3.org/2000/svg' role='img' aria-label='%s against %s' width='%d' "
            "height='%d' viewBox='0 0 %d %d' font-family='system-ui,sans-serif' color='#78818b'>\n"
            "<style>%s</style>\n",
            plot->y_name, plot->x_name, WIDTH, height, WIDTH, height, PLOT_STYLE);
    write_row(plot->title, "font-size:15px;font-weight:600", LEFT, &y, out);
    write_row(plot->note, "", LEFT, &y, out);
    fprintf(out, "<g transform='translate(0 %d)'>\n", y);
    write_body(plot, out);
    fputs("</g>\n", out);
    y += HEIGHT;
    for (size_t i = 0; i < plot->line_count; i++) {
        fprintf(out, "<g class='c%zu'><path stroke='currentColor' stroke-width='3' d='M%d %dh20'/>", i, LEFT,
                y + ROW - 9);
        write_row(plot->lines[i].name, "font-size:13px", LEFT + 28, &y, out);
        fputs("</g>\n", out);
    }
    fputs("</svg>\n", out);
}

void plot_write(struct plot *plot, FILE *out)
{
    if (plot->line_count == 0)
        return;
    fputs("<figure><figcaption>", out);
    html_escape(plot->title, out);
    fprintf(out, "</figcaption><svg role='img' aria-label='%s against %s' viewBox='0 0 %d %d'>\n",
            plot->y_name, plot->x_name, WIDTH, HEIGHT);
    write_body(plot, out);
    fputs("</svg><ul>", out);
    for (size_t i = 0; i < plot->line_count; i++) {
        fprintf(out, "<li><i class='c%zu'></i>", i);
        html_escape(plot->lines[i].name, out);
        fputs("</li>", out);
    }
    fputs("</ul></figure>\n", out);
    plot->line_count = 0;
}
