/* Scales axes, places their ticks and draws lines, in SVG. On the main thread. */
#include "perf/report/plot.h"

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
    TAIL_LABELS_MAX = 8, /* each is a digit longer than the last, and more would run together */
    ROW = 20,            /* of text above or below a plot that stands alone */
    KEY = 28,            /* from the start of a line's sample to its name */
    TITLE_PX = 15,
    TEXT_PX = 13,
};

struct axis {
    enum scale scale;
    double from_px;
    double to_px;
    size_t tick_count;
    double ticks[MAX_TICKS]; /* the first and the last are its ends */
};

void html_write(const char *before, const char *text, const char *after, FILE *out)
{
    fputs(before, out);
    for (; *text; text++) {
        /* XML forbids U+FFFE and U+FFFF, which JSON allows. */
        if (strncmp(text, "\xef\xbf\xbe", 3) == 0 || strncmp(text, "\xef\xbf\xbf", 3) == 0)
            text += 2;
        else if (strchr("<>&\"'", *text))
            fprintf(out, "&#%d;", *text);
        else
            fputc(iscntrl((unsigned char)*text) ? ' ' : *text, out);
    }
    fputs(after, out);
}

struct plot_line *plot_add_line(struct plot *plot, const char *name)
{
    struct plot_line *line = &plot->lines[plot->line_count++];

    *line = (struct plot_line){.name = text_of("%s", name)};
    return line;
}

void plot_add_point(struct plot_line *line, double x, double y, bool sure)
{
    if (line->count < PLOT_MAX_POINTS)
        line->points[line->count++] = (struct plot_point){x, y, sure};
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

static struct text tick_label(const struct axis *axis, double value)
{
    if (axis->scale == SCALE_SIZE)
        return format_bytes(value);
    if (axis->scale != SCALE_TAIL)
        return axis->scale == SCALE_COUNT || doubles(axis) || value == 0 ? format_count(value)
                                                                         : format_duration(value);
    if (axis->tick_count > TAIL_LABELS_MAX && (int)value % 2 == 1)
        return (struct text){0};
    return text_of("%.*f%%", value > 2 ? (int)value - 2 : 0, 100 - pow(10, 2 - value));
}

static void fit_axes(const struct plot *plot, struct axis *x, struct axis *y)
{
    struct plot_point least = {.x = INFINITY, .y = INFINITY}, most = {0};

    for (const struct plot_line *line = plot->lines; line < plot->lines + plot->line_count; line++) {
        for (const struct plot_point *point = line->points; point < line->points + line->count; point++) {
            least = (struct plot_point){.x = fmin(least.x, point->x), .y = fmin(least.y, point->y)};
            most = (struct plot_point){.x = fmax(most.x, point->x), .y = fmax(most.y, point->y)};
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

/* Draws from a point for as long as the line stays solid, or stays dashed. Returns the last point drawn. */
static const struct plot_point *write_stretch(const struct plot_point *from, const struct plot_point *end,
                                              const struct axis *x, const struct axis *y, FILE *out)
{
    const bool sure = from[0].sure && from[1].sure;

    fprintf(out, "<polyline class='%s' points='", sure ? "sure" : "unsure");
    for (;; from++) {
        fprintf(out, "%.1f,%.1f ", position(x, from->x), position(y, from->y));
        if (from + 1 == end || (from[0].sure && from[1].sure) != sure)
            break;
    }
    fputs("'/>", out);
    return from;
}

static void write_line(const struct plot *plot, size_t index, const struct axis *x, const struct axis *y,
                       FILE *out)
{
    const struct plot_line *line = &plot->lines[index];
    const struct plot_point *end = line->points + line->count;

    html_write(text_of("<g class='c%zu'><title>", index).text, line->name.text, "</title>", out);
    for (const struct plot_point *point = line->points; end - point > 1;)
        point = write_stretch(point, end, x, y, out);
    for (const struct plot_point *point = line->points; (plot->dotted || line->count == 1) && point < end;
         point++)
        fprintf(out, "<circle%s cx='%.1f' cy='%.1f' r='3'/>", point->sure ? "" : " class='hollow'",
                position(x, point->x), position(y, point->y));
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

/* How many bytes go on a row of so many characters. The row ends between words if it can. */
static size_t row_length(const char *text, int characters)
{
    size_t length = 0, last_space = 0;

    for (; text[length]; length++) {
        if (text[length] == ' ')
            last_space = length;
        if (((unsigned char)text[length] & 0xc0) != 0x80 && characters-- == 0)
            return last_space ? last_space : length;
    }
    return length;
}

/*
 * SVG does not wrap, and the viewer chooses the font, so this allows for a wide one. Returns how many rows
 * the text takes below `y`; with no `out` it only counts.
 */
static int write_rows(const char *text, int font_px, int x, int y, FILE *out)
{
    const bool bold = font_px == TITLE_PX;
    const int characters = (int)((WIDTH - x) / (font_px * (bold ? 0.62 : 0.55)));
    int rows = 0;

    while (*text) {
        const size_t length = row_length(text, characters);
        const struct text row = text_of("%.*s", (int)length, text);

        text += length + (text[length] == ' ');
        rows++;
        if (!out)
            continue;
        fprintf(out, "<text x='%d' y='%d' style='font-size:%dpx%s'>", x, y + ROW * rows - 5, font_px,
                bold ? ";font-weight:600" : "");
        html_write("", row.text, "</text>\n", out);
    }
    return rows;
}

/* This and write_legend() return the `y` at which they end. With no `out` they write nothing. */
static int write_heading(const struct plot *plot, FILE *out)
{
    const int y = ROW * write_rows(plot->title.text, TITLE_PX, LEFT, 0, out);

    return y + ROW * write_rows(plot->note.text, TEXT_PX, LEFT, y, out);
}

static int write_legend(const struct plot *plot, int y, FILE *out)
{
    for (size_t i = 0; i < plot->line_count; i++) {
        if (out)
            fprintf(out, "<g class='c%zu'><path stroke='currentColor' stroke-width='3' d='M%d %dh20'/>", i,
                    LEFT, y + ROW - 9);
        y += ROW * write_rows(plot->lines[i].name.text, TEXT_PX, LEFT + KEY, y, out);
        if (out)
            fputs("</g>\n", out);
    }
    return y;
}

void plot_write_alone(const struct plot *plot, FILE *out)
{
    const int top = write_heading(plot, NULL), height = write_legend(plot, top + HEIGHT, NULL) + TOP;

    fprintf(out,
            "<svg xmlns='http://www.w3.org/2000/svg' role='img' aria-label='%s against %s' width='%d' "
            "height='%d' viewBox='0 0 %d %d' font-family='system-ui,sans-serif' color='#78818b'>\n"
            "<style>%s</style>\n",
            plot->y_name, plot->x_name, WIDTH, height, WIDTH, height, PLOT_STYLE);
    write_heading(plot, out);
    fprintf(out, "<g transform='translate(0 %d)'>\n", top);
    write_body(plot, out);
    fputs("</g>\n", out);
    write_legend(plot, top + HEIGHT, out);
    fputs("</svg>\n", out);
}

void plot_write(const struct plot *plot, FILE *out)
{
    html_write("<figure><figcaption>", plot->title.text, "</figcaption>", out);
    fprintf(out, "<svg role='img' aria-label='%s against %s' viewBox='0 0 %d %d'>\n", plot->y_name,
            plot->x_name, WIDTH, HEIGHT);
    write_body(plot, out);
    fputs("</svg><ul>", out);
    for (size_t i = 0; i < plot->line_count; i++)
        html_write(text_of("<li><i class='c%zu'></i>", i).text, plot->lines[i].name.text, "</li>", out);
    fputs("</ul></figure>\n", out);
}
