#include "worker/data/canvas.h"

#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/memory.h"

typedef float pixel __attribute__((vector_size(YK_CANVAS_CHANNELS * sizeof(float))));

/* The run of inputs that one output is a weighted sum of. */
typedef struct {
    int first, count;
    const float *weights;
} taps;

typedef struct {
    taps *outputs;
    float *weights;
    int first, end; /* Of all the inputs that it reads. */
} filter;

struct yk_canvas {
    yk_view view;
    filter x, y;
    int open_row; /* No output row before it reads the row that was last added, */
    int last_y;   /* which was this one. */
    uint8_t *line;
    pixel *wide, *narrow; /* A row, before and after the filter along x. */
    pixel *sheet;
};

static size_t side_of(const yk_framing *f) { return (size_t)YK_MAX(f->width, f->height); }
static size_t area_of(const yk_framing *f) { return (size_t)f->width * (size_t)f->height; }

/* An input is under two triangles, and rounding may add two more taps to each output. */
static size_t most_weights(const yk_framing *framing, int longest_side) {
    return 2 * (size_t)longest_side + 4 * side_of(framing);
}

size_t yk_canvas_bytes(const yk_framing *framing, int longest_side) {
    const size_t filter_bytes =
        side_of(framing) * sizeof(taps) + most_weights(framing, longest_side) * sizeof(float);
    return 2 * filter_bytes + (size_t)longest_side * (YK_CANVAS_CHANNELS + sizeof(pixel)) +
           (side_of(framing) + area_of(framing)) * sizeof(pixel);
}

static yk_status canvas_init(yk_canvas *canvas, const yk_framing *framing, int longest_side,
                             yk_error *err) {
    filter *const filters[] = {&canvas->x, &canvas->y};
    for (size_t i = 0; i < YK_COUNT(filters); i++) {
        YK_TRY(YK_NEW(filters[i]->outputs, side_of(framing), err));
        YK_TRY(YK_NEW(filters[i]->weights, most_weights(framing, longest_side), err));
    }
    YK_TRY(YK_NEW(canvas->line, (size_t)longest_side * YK_CANVAS_CHANNELS, err));
    YK_TRY(YK_NEW(canvas->wide, (size_t)longest_side, err));
    YK_TRY(YK_NEW(canvas->narrow, side_of(framing), err));
    return YK_NEW(canvas->sheet, area_of(framing), err);
}

yk_status yk_canvas_create(const yk_framing *framing, int longest_side, yk_canvas **out,
                           yk_error *err) {
    yk_canvas *canvas = NULL;
    YK_TRY(YK_NEW(canvas, 1, err));
    YK_HAND_OVER(canvas_init(canvas, framing, longest_side, err), canvas, out, yk_canvas_destroy);
}

void yk_canvas_destroy(yk_canvas *canvas) {
    if (canvas == NULL) return;
    yk_free(canvas->x.outputs);
    yk_free(canvas->x.weights);
    yk_free(canvas->y.outputs);
    yk_free(canvas->y.weights);
    yk_free(canvas->line);
    yk_free(canvas->wide);
    yk_free(canvas->narrow);
    yk_free(canvas->sheet);
    yk_free(canvas);
}

/* A triangle about `centre`, cut off at the region's ends, whose weights add up to 1. */
static taps triangle(double centre, double reach, int least, int most, float *weights) {
    const int first = YK_MAX((int)(centre - reach + 0.5), least);
    const int count = YK_MIN((int)(centre + reach + 0.5), most) - first;
    float sum = 0;
    for (int i = 0; i < count; i++) {
        const double weight = reach - fabs(first + i + 0.5 - centre);
        sum += weights[i] = (float)YK_MAX(weight, 0);
    }
    for (int i = 0; i < count; i++) weights[i] /= sum;
    return (taps){first, count, weights};
}

/* Outputs in the padding have no taps, and are placed so that all stay in order. */
static void lay_out(filter *f, const yk_view_axis *axis, int reduction) {
    const double start = (double)axis->first / reduction;
    const double step = (double)axis->count / reduction / axis->scaled;
    const int least = axis->first / reduction;
    const int most = (axis->first + axis->count + reduction - 1) / reduction;
    float *weights = f->weights;
    f->first = most;
    f->end = least;
    for (int i = 0; i < axis->size; i++) {
        const int at = axis->offset + i;
        taps *t = &f->outputs[i];
        *t = (taps){.first = at < 0 ? least : most};
        if (at < 0 || at >= axis->scaled) continue;
        *t = triangle(start + (at + 0.5) * step, YK_MAX(step, 1), least, most, weights);
        weights += t->count;
        f->first = YK_MIN(f->first, t->first);
        f->end = t->first + t->count;
    }
}

yk_box yk_canvas_begin(yk_canvas *canvas, const yk_view *view, int reduction) {
    canvas->view = *view;
    canvas->open_row = canvas->last_y = 0;
    lay_out(&canvas->x, &view->x, reduction);
    lay_out(&canvas->y, &view->y, reduction);
    memset(canvas->sheet, 0, (size_t)view->x.size * (size_t)view->y.size * sizeof(pixel));
    return (yk_box){canvas->x.first, canvas->y.first, canvas->x.end, canvas->y.end};
}

uint8_t *yk_canvas_line(yk_canvas *canvas) { return canvas->line; }

static void narrow(const taps *outputs, int size, const pixel *restrict in, pixel *restrict out) {
    for (int x = 0; x < size; x++) {
        const taps t = outputs[x];
        pixel sum = {0};
        for (int i = 0; i < t.count; i++) sum += in[t.first + i] * t.weights[i];
        out[x] = sum;
    }
}

static void add_scaled(const pixel *restrict in, float weight, int size, pixel *restrict out) {
    for (int x = 0; x < size; x++) out[x] += in[x] * weight;
}

/* Adds the row that is in `wide`. */
static void add_wide(yk_canvas *canvas, int y) {
    const int width = canvas->view.x.size, height = canvas->view.y.size;
    const taps *rows = canvas->y.outputs;
    narrow(canvas->x.outputs, width, canvas->wide, canvas->narrow);
    int row = y < canvas->last_y ? 0 : canvas->open_row;
    while (row < height && rows[row].first + rows[row].count <= y) row++;
    canvas->open_row = row;
    canvas->last_y = y;
    for (; row < height && rows[row].first <= y; row++)
        add_scaled(canvas->narrow, rows[row].weights[y - rows[row].first], width,
                   canvas->sheet + (ptrdiff_t)row * width);
}

static void widen(const uint8_t *restrict in, int count, float *restrict out) {
    for (int i = 0; i < count; i++) out[i] = in[i];
}

void yk_canvas_add_row(yk_canvas *canvas, int y, const uint8_t *pixels) {
    if (y < canvas->y.first || y >= canvas->y.end) return;
    widen(pixels, (canvas->x.end - canvas->x.first) * YK_CANVAS_CHANNELS,
          (float *)(canvas->wide + canvas->x.first));
    add_wide(canvas, y);
}

void yk_canvas_add_planes(yk_canvas *canvas, const float *planes, int count, int width,
                          int height) {
    for (int y = canvas->y.first; y < canvas->y.end; y++) {
        for (int c = 0; c < count; c++) {
            const float *row = planes + ((ptrdiff_t)c * height + y) * width;
            for (int x = canvas->x.first; x < canvas->x.end; x++) canvas->wide[x][c] = row[x];
        }
        add_wide(canvas, y);
    }
}

void yk_canvas_make_grey(yk_canvas *canvas) {
    pixel *sheet = canvas->sheet;
    for (int i = 0; i < canvas->view.x.size * canvas->view.y.size; i++)
        sheet[i][0] = 0.299f * sheet[i][0] + 0.587f * sheet[i][1] + 0.114f * sheet[i][2];
}

void yk_canvas_finish(const yk_canvas *canvas, const yk_tint *tint, int first, int count,
                      float *sample) {
    const yk_view *view = &canvas->view;
    const ptrdiff_t width = view->x.size, height = view->y.size;
    const ptrdiff_t across = view->is_transposed ? height : 1;
    const ptrdiff_t down = view->is_transposed ? 1 : width;
    const ptrdiff_t step = view->x.is_reversed ? -across : across;
    for (ptrdiff_t y = 0; y < height; y++) {
        const ptrdiff_t start = (view->y.is_reversed ? height - 1 - y : y) * down +
                                (view->x.is_reversed ? width - 1 : 0) * across;
        const pixel *in = canvas->sheet + y * width;
        for (int c = 0; c < count; c++) {
            const size_t at = (size_t)(first + c) % tint->count;
            const float scale = tint->scales[at], shift = tint->shifts[at];
            float *restrict out = sample + (first + c) * width * height + start;
            for (ptrdiff_t x = 0; x < width; x++) out[x * step] = in[x][c] * scale + shift;
        }
    }
}
