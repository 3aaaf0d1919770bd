#include "worker/data/image/resampler.h"

#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/wide_vectors.h"

/* Compiled into each version of its caller, for that caller's constants. */
#define INLINE static inline __attribute__((always_inline))

typedef float pixel __attribute__((vector_size(YK_RESAMPLER_CHANNELS * sizeof(float))));

/* The run of inputs that one output is a weighted sum of. */
typedef struct {
    int first, count;
    const float *weights;
} taps;

typedef struct {
    taps *outputs;
    float *weights;
    int first, end; /* The range of inputs that the filter reads. */
    int most_taps;  /* Of any output. */
    int slot;       /* The distance between two outputs' weights. */
} filter;

struct yk_resampler {
    yk_crop crop;
    filter x, y;
    int open_row; /* The first output row that can still read input row `last_y`. */
    int last_y;   /* The input row that was added last. */
    uint8_t *line;
    pixel *wide, *narrow; /* A row, before and after the filter along x. */
    pixel *result;
    bool *is_written;  /* By row of `result`. A row that is not written counts as zeros. */
    uint32_t *rounded; /* One row of the result, with a byte for each channel. */
};

static size_t side_of(const yk_crop_config *f) { return (size_t)YK_MAX(f->width, f->height); }
static size_t area_of(const yk_crop_config *f) { return (size_t)f->width * (size_t)f->height; }

/* Each input is under at most two triangle filters, and rounding may add two taps to each output.
 * Every output has room for the most taps. */
static size_t max_weights(const yk_crop_config *crop_config, int longest_side) {
    return 2 * (size_t)longest_side + 4 * side_of(crop_config);
}

size_t yk_resampler_bytes(const yk_crop_config *crop_config, int longest_side) {
    const size_t filter_bytes = side_of(crop_config) * sizeof(taps) +
                                max_weights(crop_config, longest_side) * sizeof(float);
    return 2 * filter_bytes + (size_t)longest_side * (YK_RESAMPLER_CHANNELS + sizeof(pixel)) +
           (side_of(crop_config) + area_of(crop_config)) * sizeof(pixel) +
           side_of(crop_config) * (sizeof(uint32_t) + sizeof(bool));
}

static yk_status resampler_init(yk_resampler *resampler, const yk_crop_config *crop_config,
                                int longest_side, yk_error *err) {
    filter *const filters[] = {&resampler->x, &resampler->y};
    for (size_t i = 0; i < YK_COUNT(filters); i++) {
        YK_TRY(YK_NEW(filters[i]->outputs, side_of(crop_config), err));
        YK_TRY(YK_NEW(filters[i]->weights, max_weights(crop_config, longest_side), err));
    }
    YK_TRY(YK_NEW(resampler->line, (size_t)longest_side * YK_RESAMPLER_CHANNELS, err));
    YK_TRY(YK_NEW(resampler->wide, (size_t)longest_side, err));
    YK_TRY(YK_NEW(resampler->narrow, side_of(crop_config), err));
    YK_TRY(YK_NEW(resampler->is_written, side_of(crop_config), err));
    YK_TRY(YK_NEW(resampler->rounded, side_of(crop_config), err));
    return YK_NEW(resampler->result, area_of(crop_config), err);
}

yk_status yk_resampler_create(const yk_crop_config *crop_config, int longest_side,
                              yk_resampler **out, yk_error *err) {
    yk_resampler *resampler = NULL;
    YK_TRY(YK_NEW(resampler, 1, err));
    YK_RETURN_OR_DESTROY(resampler_init(resampler, crop_config, longest_side, err), resampler, out,
                         yk_resampler_destroy);
}

void yk_resampler_destroy(yk_resampler *resampler) {
    if (resampler == NULL) return;
    yk_free(resampler->x.outputs);
    yk_free(resampler->x.weights);
    yk_free(resampler->y.outputs);
    yk_free(resampler->y.weights);
    yk_free(resampler->line);
    yk_free(resampler->wide);
    yk_free(resampler->narrow);
    yk_free(resampler->result);
    yk_free(resampler->is_written);
    yk_free(resampler->rounded);
    yk_free(resampler);
}

/* The taps of a triangle filter around `centre`, clipped to the region and scaled to add up to
 * 1. */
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

/* Computes the taps of one axis. Outputs in the padding have none, and get a `first` that keeps the
 * outputs in order. Each output's weights have a slot of their own. */
static void build_filter(filter *f, const yk_crop_axis *axis, int reduction) {
    const double start = (double)axis->first / reduction;
    const double step = (double)axis->count / reduction / axis->scaled;
    const int least = axis->first / reduction;
    const int most = (axis->first + axis->count + reduction - 1) / reduction;
    const double reach = YK_MAX(step, 1);
    f->slot = (int)(2 * reach) + 2;
    f->most_taps = 0;
    f->first = most;
    f->end = least;
    for (int i = 0; i < axis->size; i++) {
        const int at = axis->offset + i;
        taps *t = &f->outputs[i];
        *t = (taps){.first = at < 0 ? least : most};
        if (at < 0 || at >= axis->scaled) continue;
        *t = triangle(start + (at + 0.5) * step, reach, least, most,
                      f->weights + (ptrdiff_t)i * f->slot);
        f->most_taps = YK_MAX(f->most_taps, t->count);
        f->first = YK_MIN(f->first, t->first);
        f->end = t->first + t->count;
    }
}

/* Gives every output the same number of taps, by adding weights of zero for inputs in the filter's
 * range. A loop of a fixed length has no branch to mispredict. */
static void equalize_taps(filter *f, int size) {
    for (int i = 0; i < size; i++) {
        const taps t = f->outputs[i];
        float *weights = f->weights + (ptrdiff_t)i * f->slot;
        const int first = YK_MAX(YK_MIN(t.first, f->end - f->most_taps), f->first);
        const int shift = t.count > 0 ? t.first - first : 0;
        for (int tap = f->most_taps - 1; tap >= 0; tap--)
            weights[tap] = tap >= shift && tap < shift + t.count ? weights[tap - shift] : 0;
        f->outputs[i] = (taps){first, f->most_taps, weights};
    }
}

yk_box yk_resampler_begin(yk_resampler *resampler, const yk_crop *crop, int reduction) {
    resampler->crop = *crop;
    resampler->open_row = resampler->last_y = 0;
    build_filter(&resampler->x, &crop->x, reduction);
    build_filter(&resampler->y, &crop->y, reduction);
    YK_ASSERT(resampler->x.most_taps > 0);
    equalize_taps(&resampler->x, crop->x.size);
    memset(resampler->is_written, false, (size_t)crop->y.size * sizeof(bool));
    return (yk_box){resampler->x.first, resampler->y.first, resampler->x.end, resampler->y.end};
}

uint8_t *yk_resampler_line(yk_resampler *resampler) { return resampler->line; }

INLINE void narrow_by(const taps *outputs, int size, int count, const pixel *restrict in,
                      pixel *restrict out) {
    for (int x = 0; x < size; x++) {
        const pixel *inputs = in + outputs[x].first;
        const float *weights = outputs[x].weights;
        pixel sum = inputs[0] * weights[0];
        for (int i = 1; i < count; i++) sum += inputs[i] * weights[i];
        out[x] = sum;
    }
}

INLINE void narrow(const filter *f, int size, const pixel *in, pixel *out) {
    switch (f->most_taps) {
    case 2: narrow_by(f->outputs, size, 2, in, out); break;
    case 3: narrow_by(f->outputs, size, 3, in, out); break;
    case 4: narrow_by(f->outputs, size, 4, in, out); break;
    default: narrow_by(f->outputs, size, f->most_taps, in, out);
    }
}

INLINE void add_scaled(const float *restrict in, float weight, int count, bool has_values,
                       float *restrict out) {
    for (int i = 0; i < count; i++) out[i] = has_values ? out[i] + in[i] * weight : in[i] * weight;
}

/* Filters the row in `wide` along x, and adds it to the output rows that read it. */
YK_WIDE_VECTORS static void add_wide(yk_resampler *resampler, int y) {
    const int width = resampler->crop.x.size, height = resampler->crop.y.size;
    const taps *rows = resampler->y.outputs;
    narrow(&resampler->x, width, resampler->wide, resampler->narrow);
    int row = y < resampler->last_y ? 0 : resampler->open_row;
    while (row < height && rows[row].first + rows[row].count <= y) row++;
    resampler->open_row = row;
    resampler->last_y = y;
    for (; row < height && rows[row].first <= y; row++) {
        add_scaled((const float *)resampler->narrow, rows[row].weights[y - rows[row].first],
                   width * YK_RESAMPLER_CHANNELS, resampler->is_written[row],
                   (float *)(resampler->result + (ptrdiff_t)row * width));
        resampler->is_written[row] = true;
    }
}

YK_WIDE_VECTORS static void bytes_to_floats(const uint8_t *restrict in, int count,
                                            float *restrict out) {
    for (int i = 0; i < count; i++) out[i] = in[i];
}

void yk_resampler_add_row(yk_resampler *resampler, int y, const uint8_t *pixels) {
    if (y < resampler->y.first || y >= resampler->y.end) return;
    bytes_to_floats(pixels, (resampler->x.end - resampler->x.first) * YK_RESAMPLER_CHANNELS,
                    (float *)(resampler->wide + resampler->x.first));
    add_wide(resampler, y);
}

void yk_resampler_add_planes(yk_resampler *resampler, const float *planes, int count, int width,
                             int height) {
    for (int y = resampler->y.first; y < resampler->y.end; y++) {
        for (int c = 0; c < count; c++) {
            const float *row = planes + ((ptrdiff_t)c * height + y) * width;
            for (int x = resampler->x.first; x < resampler->x.end; x++)
                resampler->wide[x][c] = row[x];
        }
        add_wide(resampler, y);
    }
}

static void clear_unwritten_rows(yk_resampler *resampler) {
    const size_t width = (size_t)resampler->crop.x.size;
    for (size_t row = 0; row < (size_t)resampler->crop.y.size; row++) {
        if (!resampler->is_written[row])
            memset(resampler->result + row * width, 0, width * sizeof(pixel));
        resampler->is_written[row] = true;
    }
}

void yk_resampler_make_grey(yk_resampler *resampler) {
    clear_unwritten_rows(resampler);
    pixel *result = resampler->result;
    for (int i = 0; i < resampler->crop.x.size * resampler->crop.y.size; i++)
        result[i][0] = 0.299f * result[i][0] + 0.587f * result[i][1] + 0.114f * result[i][2];
}

/* Where a row of the result goes in a plane of the sample. */
typedef struct {
    ptrdiff_t start, step;
} placement;

static placement place_row(const yk_crop *crop, ptrdiff_t y) {
    const ptrdiff_t width = crop->x.size, height = crop->y.size;
    const ptrdiff_t across = crop->is_transposed ? height : 1;
    const ptrdiff_t down = crop->is_transposed ? 1 : width;
    return (placement){(crop->y.is_reversed ? height - 1 - y : y) * down +
                           (crop->x.is_reversed ? width - 1 : 0) * across,
                       crop->x.is_reversed ? -across : across};
}

void yk_resampler_finish(yk_resampler *resampler, int count, float *planes) {
    clear_unwritten_rows(resampler);
    const ptrdiff_t width = resampler->crop.x.size, height = resampler->crop.y.size;
    for (ptrdiff_t y = 0; y < height; y++) {
        const placement place = place_row(&resampler->crop, y);
        const pixel *in = resampler->result + y * width;
        for (int c = 0; c < count; c++) {
            float *restrict out = planes + c * width * height + place.start;
            for (ptrdiff_t x = 0; x < width; x++) out[x * place.step] = in[x][c];
        }
    }
}

INLINE void round_to_bytes(const float *restrict in, ptrdiff_t count, uint8_t *restrict out) {
    /* NOLINTNEXTLINE(bugprone-incorrect-roundings): no value is negative. */
    for (ptrdiff_t i = 0; i < count; i++) out[i] = (uint8_t)(int)(in[i] + 0.5f);
}

INLINE void copy_channel(const uint32_t *restrict pixels, ptrdiff_t count, int channel,
                         ptrdiff_t step, uint8_t *restrict out) {
    for (ptrdiff_t x = 0; x < count; x++) out[x * step] = (uint8_t)(pixels[x] >> 8 * channel);
}

YK_WIDE_VECTORS static void finish_bytes(yk_resampler *resampler, int count, uint8_t *planes) {
    const ptrdiff_t width = resampler->crop.x.size, height = resampler->crop.y.size;
    for (ptrdiff_t y = 0; y < height; y++) {
        const placement place = place_row(&resampler->crop, y);
        round_to_bytes((const float *)(resampler->result + y * width),
                       width * YK_RESAMPLER_CHANNELS, (uint8_t *)resampler->rounded);
        for (int c = 0; c < count; c++) {
            uint8_t *out = planes + c * width * height + place.start;
            /* The compiler vectorises a copy only if its step is a constant. */
            if (place.step == 1) copy_channel(resampler->rounded, width, c, 1, out);
            else if (place.step == -1) copy_channel(resampler->rounded, width, c, -1, out);
            else copy_channel(resampler->rounded, width, c, place.step, out);
        }
    }
}

void yk_resampler_finish_bytes(yk_resampler *resampler, int count, uint8_t *planes) {
    clear_unwritten_rows(resampler);
    finish_bytes(resampler, count, planes);
}
