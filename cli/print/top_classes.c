#include "cli/print/top_classes.h"

#include <string.h>
#include <sys/stat.h>

#include "base/encoding.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/shape.h"
#include "cli/print/json_line.h"
#include "worker/data/image/image_listing.h"

enum { DEFAULT_TOP = 5 }; /* Without --top. */

typedef struct {
    const yk_workload *workload;
    yk_predictor *predictor;
    bool as_json;
    size_t top;
    yk_image_listing listing;
    yk_resampler *resampler;
    uint8_t *pixels;
    float *sample;
    size_t *ranks; /* The `top` likeliest classes. */
} classifier;

static yk_status add_input(yk_image_listing *listing, const char *path, yk_error *err) {
    const size_t before = listing->paths.count;
    struct stat about;
    if (stat(path, &about) != 0)
        return yk_fail_errno(err, YK_BAD_INPUT, "check the path", "cannot open %s", path);
    if (!S_ISDIR(about.st_mode)) return yk_string_list_add(&listing->paths, err, "%s", path);
    yk_path folder = {""};
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/') length--;
    YK_APPEND(folder.text, "%.*s", (int)length, path);
    YK_TRY(yk_image_listing_add(listing, folder.text, err));
    if (listing->paths.count > before) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT, "name photos, or folders of them", "%s has no photos", path);
}

static void rank(const classifier *state, const double *probabilities) {
    for (size_t c = 0; c < (size_t)state->workload->model.classes; c++) {
        size_t place = YK_MIN(c, state->top);
        for (; place > 0 && probabilities[state->ranks[place - 1]] < probabilities[c]; place--)
            state->ranks[place] = state->ranks[place - 1];
        state->ranks[place] = c;
    }
}

/* A class that the weights do not name is shown by its number. */
static yk_short_string unnamed(size_t index) {
    yk_short_string name = {""};
    YK_APPEND(name.text, "%zu", index);
    return name;
}

/* Class names come from the weights file, so any with control characters are shown as numbers. */
static void print_line(const classifier *state, const char *path, const double *probabilities) {
    const yk_string_list *names = &state->workload->names;
    printf("%s:", path);
    for (const size_t *c = state->ranks; c < state->ranks + state->top; c++) {
        const bool is_named = *c < names->count && yk_is_plain_text(yk_string_list_at(names, *c));
        printf("%s %s %.2f%%", c > state->ranks ? "," : "",
               is_named ? yk_string_list_at(names, *c) : unnamed(*c).text, 100 * probabilities[*c]);
    }
    putchar('\n');
}

static yk_status print_json(const classifier *state, const char *path, const double *probabilities,
                            yk_error *err) {
    const yk_string_list *names = &state->workload->names;
    char *utf8 = NULL;
    size_t size = 0;
    const yk_status status =
        yk_text_decode((yk_bytes){(const uint8_t *)path, strlen(path)}, &utf8, &size, err);
    if (status == YK_BAD_INPUT) YK_COPY_TEXT(err->remedy, "rename the file");
    YK_TRY(yk_error_wrap(err, status, "the name of %s", path));
    json_t *top = json_array();
    for (const size_t *c = state->ranks; c < state->ranks + state->top; c++)
        top = yk_json_append(
            top, json_pack("{s:s, s:I, s:f}", "class",
                           *c < names->count ? yk_string_list_at(names, *c) : unnamed(*c).text,
                           "index", (json_int_t)*c, "probability", probabilities[*c]));
    json_t *line = json_pack("{s:s%, s:o}", "path", utf8, size, "top", top);
    yk_free(utf8);
    return yk_json_line_print(line, 7, err);
}

static yk_status classify(classifier *state, const char *path, yk_error *err) {
    const double *probabilities = NULL;
    const yk_status status = yk_preprocessor_photo(&state->workload->preprocessor, state->resampler,
                                                   path, NULL, state->pixels, err);
    if (status == YK_BAD_INPUT && state->workload->job->data.skip_bad) {
        yk_log("warning: skipping %s", err->cause);
        return YK_OK;
    }
    if (status == YK_BAD_INPUT && state->workload->job->data.format == YK_FORMAT_FOLDER)
        YK_APPEND(err->remedy, YK_SKIP_BAD_REMEDY);
    YK_TRY(status);
    yk_preprocessor_normalize_bytes(&state->workload->preprocessor, state->pixels, state->sample);
    YK_TRY(yk_predictor_run(state->predictor, state->sample, 0, 1, &probabilities, err));
    rank(state, probabilities);
    if (state->as_json) return print_json(state, path, probabilities, err);
    print_line(state, path, probabilities);
    return YK_OK;
}

static yk_status classify_all(classifier *state, const yk_arguments *arguments, yk_error *err) {
    const yk_preprocessor *preprocessor = &state->workload->preprocessor;
    const yk_string_list *paths = &state->listing.paths;
    for (size_t i = 0; i < arguments->input_count; i++)
        YK_TRY(add_input(&state->listing, arguments->inputs[i], err));
    YK_TRY(yk_preprocessor_resampler(preprocessor, &state->resampler, err));
    YK_TRY(YK_NEW(state->pixels, yk_shape_elements(&preprocessor->sample), err));
    YK_TRY(YK_NEW(state->sample, yk_shape_elements(&preprocessor->sample), err));
    YK_TRY(YK_NEW(state->ranks, state->top + 1, err));
    for (size_t i = 0; i < paths->count; i++)
        YK_TRY(classify(state, yk_string_list_at(paths, i), err));
    return YK_OK;
}

yk_status yk_top_classes_print(const yk_workload *workload, yk_predictor *predictor,
                               const yk_arguments *arguments, yk_error *err) {
    const int64_t top =
        arguments->number[YK_FLAG_TOP] > 0 ? arguments->number[YK_FLAG_TOP] : DEFAULT_TOP;
    classifier state = {workload, predictor, arguments->text[YK_FLAG_JSON] != NULL,
                        .top = (size_t)YK_MIN(top, workload->model.classes)};
    const yk_status status = classify_all(&state, arguments, err);
    yk_image_listing_clear(&state.listing);
    yk_resampler_destroy(state.resampler);
    yk_free(state.pixels);
    yk_free(state.sample);
    yk_free(state.ranks);
    return status;
}
