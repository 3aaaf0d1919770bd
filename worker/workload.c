#include "worker/workload.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/catalog.h"
#include "base/log.h"
#include "base/memory.h"
#include "job/file/load.h"
#include "job/tensor_rules.h"
#include "worker/data/class_names.h"

static bool is_text(const yk_workload *w) { return w->job->data.format == YK_FORMAT_TEXT; }

static bool is_arrays(const yk_workload *w) {
    return w->job->data.format == YK_FORMAT_IDX || w->job->data.format == YK_FORMAT_NPY;
}

/* `model.classes`, or 0 for text, whose classes are its vocabulary. */
static int64_t configured_classes(const yk_workload *w) {
    return is_text(w) ? 0 : w->job->model.classes;
}

/* The first split that is opened supplies the class names, unless the saved weights already
 * have. */
static yk_status open_split(yk_workload *w, yk_split *split, int64_t classes, yk_error *err) {
    const yk_source_request request = {&w->job->data, split == &w->valid, classes, &w->names};
    YK_TRY(yk_split_open(split, &request, err));
    return w->names.count == 0 ? yk_string_list_extend(&w->names, &split->source->names, err)
                               : YK_OK;
}

/* Also reads the class names, if the file has them. */
static yk_status open_saved(yk_workload *w, const char *path, yk_weights_use use, yk_error *err) {
    YK_TRY(yk_saved_model_open(path, (yk_overrides){0}, &w->saved, err));
    YK_TRY(yk_saved_model_check_job(w->saved, w->job, use, err));
    return yk_class_names_read(w->saved->dict.metadata.class_names, &w->names, err);
}

static yk_status match_weights(const yk_workload *w, const yk_model *model, bool may_replace_head,
                               yk_initial_weights **out, yk_error *err) {
    yk_initial_weights_config config = {.may_replace_head = may_replace_head,
                                        .seed = (uint64_t)w->job->seed};
    if (w->saved == NULL) return yk_initial_weights_create(model, &config, out, err);
    config.saved = w->saved->dict.tensors;
    config.saved_count = w->saved->dict.count;
    return yk_error_wrap(err, yk_initial_weights_create(model, &config, out, err), "%s",
                         w->saved->path.text);
}

/* For text, saved weights keep their own vocabulary, since they have a row for each of its
 * characters. */
static yk_status open_train(yk_workload *w, int64_t classes, yk_error *err) {
    const char *weights = w->job->model.weights;
    if (weights[0] != '\0')
        YK_TRY(yk_error_wrap(err, open_saved(w, weights, YK_TO_TRAIN, err), "model.weights"));
    if (is_text(w)) return open_split(w, &w->train, classes, err);
    yk_string_list saved = w->names;
    w->names = (yk_string_list){0};
    const yk_status status = open_split(w, &w->train, classes, err);
    w->renames_classes = saved.count == w->names.count && !yk_string_list_equal(&saved, &w->names);
    yk_string_list_clear(&saved);
    return status;
}

static bool is_bytes(const yk_split *split) { return split->source->is_bytes; }

/* If only one split is uint8, the other may range up to 1 or up to 255, and only the user knows
 * which. */
static yk_status check_same_scale(const yk_workload *w, yk_error *err) {
    if (w->train.count == 0 || is_bytes(&w->train) == is_bytes(&w->valid) ||
        w->job->data.uint8 != YK_UINT8_AUTO)
        return YK_OK;
    return yk_fail(err, YK_BAD_INPUT,
                   "set `data.uint8: pixels` if the other runs from 0 to 1, or `data.uint8: "
                   "numbers` if it runs to 255",
                   "only one of `data.train` and `data.valid` is uint8, which is divided by 255");
}

static yk_status open_valid(yk_workload *w, int64_t classes, yk_error *err) {
    const yk_data_config *data = &w->job->data;
    YK_TRY(open_split(w, &w->valid, classes, err));
    YK_TRY(check_same_scale(w, err));
    if (w->train.count == 0 || yk_shape_equal(&w->train.sample, &w->valid.sample)) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT, "save both sets with the same shape",
                   "a sample has shape %s in %s, and %s in %s",
                   yk_shape_string(&w->train.sample).text, data->train.x,
                   yk_shape_string(&w->valid.sample).text, data->valid.x);
}

/* Writes the catalog's `class_names`. For arrays of images, that field carries their shape and
 * range instead; see yk_array_images_write. */
static yk_status write_class_names(const yk_workload *w, char **out, yk_error *err) {
    yk_array_images images = {0};
    if (is_arrays(w) && w->train.count > 0) YK_TRY(yk_array_images_of(&w->train, &images, err));
    if (images.shape.rank == 0) return yk_class_names_write(&w->names, out, err);
    const yk_short_string text = yk_array_images_write(&images);
    YK_TRY(YK_NEW(*out, sizeof text.text, err));
    yk_copy_text(*out, sizeof text.text, text.text);
    return YK_OK;
}

/* Pixels reach the device as bytes, and the model normalises them. Both splits share the model's
 * input, so each must have pixels. */
static void send_bytes_if_possible(yk_workload *w) {
    const yk_split *any = w->train.count > 0 ? &w->train : &w->valid;
    const yk_normalization *normalization = &any->preprocessor.normalization;
    if (any->count == 0 || !is_bytes(any) || (w->valid.count > 0 && !is_bytes(&w->valid)) ||
        normalization->count > YK_MAX_BYTE_CHANNELS)
        return;
    w->train.gives_bytes = w->valid.gives_bytes = true;
    w->model.scaling.channels = (int)normalization->count;
    for (size_t c = 0; c < normalization->count; c++) {
        w->model.scaling.scales[c] = normalization->scales[c];
        w->model.scaling.shifts[c] = normalization->shifts[c];
    }
}

static yk_status build_model(yk_workload *w, yk_shape sample, int64_t classes, yk_error *err) {
    YK_TRY(yk_model_init(&w->model, w->job, sample, classes, err));
    send_bytes_if_possible(w);
    w->catalog = (yk_catalog){w->model.tensors,
                              w->model.prototype->parameter_count,
                              w->train.count,
                              w->valid.count,
                              w->model.prototype->couples_samples,
                              .data_digest = yk_split_digest(&w->train, &w->valid)};
    char *class_names = NULL;
    const yk_status status = write_class_names(w, &class_names, err);
    w->catalog.class_names = class_names;
    return status;
}

static yk_status count_classes(const yk_workload *w, int64_t *classes, yk_error *err) {
    enum { FEW = 1000 };
    *classes = YK_MAX(w->train.source->classes, 2);
    if (!is_arrays(w) || *classes <= FEW || (size_t)*classes <= w->train.count) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT,
                   "number the classes from 0, as numpy.unique(y, return_inverse=True)[1] does, or "
                   "set `model.classes`",
                   "data.train.y: %s: the label %" PRId64 " would mean more classes than samples",
                   w->job->data.train.y, *classes - 1);
}

static yk_status open_to_train(yk_workload *w, yk_error *err) {
    const yk_job *job = w->job;
    int64_t classes = configured_classes(w);
    if (!yk_split_is_given(&job->data.train))
        return yk_fail(err, YK_BAD_INPUT,
                       is_arrays(w) ? "add `train: {x: SAMPLES, y: LABELS}` under `data`"
                                    : "add `train: PATH` under `data`",
                       "the job has no `data.train`");
    /* Check this path now, since scanning the training data can take long. */
    const char *valid = job->data.valid.path;
    if (valid[0] != '\0' && access(valid, F_OK) != 0 && access(job->data.train.path, F_OK) == 0)
        return yk_fail_errno(err, YK_BAD_INPUT,
                             "check the path, or train without validation: data.valid=null",
                             "data.valid: cannot open %s", valid);
    YK_TRY(open_train(w, classes, err));
    if (classes == 0) YK_TRY(count_classes(w, &classes, err));
    if (yk_split_is_given(&job->data.valid)) YK_TRY(open_valid(w, classes, err));
    YK_TRY(build_model(w, w->train.sample, classes, err));
    YK_TRY(yk_catalog_check(&w->catalog, err));
    YK_TRY(yk_tensor_rules_check(job, &w->catalog, err));
    YK_TRY(yk_batching_make(job, &w->catalog, &w->batching, err));
    yk_status status = YK_OK;
    if (w->saved != NULL)
        status = yk_saved_model_check_samples(w->saved, job, YK_TO_TRAIN, w->train.sample,
                                              &w->train, err);
    if (status == YK_OK) status = match_weights(w, &w->model, true, &w->weights, err);
    return yk_error_wrap(err, status, "model.weights");
}

/* Weights from other programs have no class names, so assume that they follow the training
 * data's. */
static yk_status names_from_training_data(yk_workload *w, const char *weights, yk_error *err) {
    if (w->names.count > 0 || is_arrays(w)) return YK_OK;
    if (access(w->job->data.train.path, F_OK) == 0) YK_TRY(open_split(w, &w->train, 0, err));
    yk_split_close(&w->train);
    if (w->names.count > 0 || !is_text(w)) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT, "set `data.train` to the text that they were trained on",
                   "%s carries no vocabulary, and there is no training text to take it from",
                   weights);
}

/* Without `model.classes`, the saved last layer gives the number of classes, which is at least
 * `min_classes`. */
static yk_status open_trained(yk_workload *w, yk_shape sample, int64_t min_classes, yk_error *err) {
    int64_t classes = is_text(w) ? (int64_t)w->names.count : w->job->model.classes;
    if (classes == 0) {
        yk_model model = {0};
        yk_initial_weights *weights = NULL;
        yk_status status = yk_model_init(&model, w->job, sample, min_classes, err);
        if (status == YK_OK) status = match_weights(w, &model, true, &weights, err);
        if (status == YK_OK)
            classes = YK_MAX(min_classes, yk_initial_weights_replaced_classes(weights));
        yk_initial_weights_destroy(weights);
        yk_model_free(&model);
        YK_TRY(status);
    }
    YK_TRY(build_model(w, sample, YK_MAX(classes, 2), err));
    return match_weights(w, &w->model, false, &w->weights, err);
}

static yk_status open_to_score(yk_workload *w, const char *path, yk_error *err) {
    if (!yk_split_is_given(&w->job->data.valid))
        return yk_fail(err, YK_BAD_INPUT,
                       is_arrays(w) ? "add data.valid.x=SAMPLES data.valid.y=LABELS"
                                    : "add data.valid=PATH",
                       "the job has no `data.valid` to score");
    YK_TRY(open_saved(w, path, YK_TO_SCORE, err));
    YK_TRY(names_from_training_data(w, path, err));
    YK_TRY(open_valid(w, configured_classes(w), err));
    YK_TRY(yk_saved_model_check_samples(w->saved, w->job, YK_TO_SCORE, w->valid.sample, &w->valid,
                                        err));
    return open_trained(w, w->valid.sample, YK_MAX(w->valid.source->classes, 2), err);
}

static yk_status find_array_images(yk_workload *w, yk_array_images *out, yk_error *err) {
    const yk_data_config *data = &w->job->data;
    *out = w->saved->record.images;
    if (out->shape.rank > 0) return YK_OK;
    if (!yk_split_is_given(&data->valid) && !yk_split_is_given(&data->train))
        return yk_fail(err, YK_BAD_INPUT,
                       "for a model of images, add `data.valid` or `data.train`; score other "
                       "samples with `yoke eval`",
                       "%s records no shape of images, and the job has no data that would show one",
                       w->saved->path.text);
    yk_split *split = yk_split_is_given(&data->valid) ? &w->valid : &w->train;
    YK_TRY(open_split(w, split, 0, err));
    YK_TRY(yk_array_images_of(split, out, err));
    /* Also for samples that are not images, so that the later error can show their shape. */
    out->shape = split->source->shape;
    yk_split_close(split);
    return YK_OK;
}

/* Photos are converted to match the images that the model was trained on. */
static yk_status open_preprocessor(yk_workload *w, yk_error *err) {
    const yk_data_config *data = &w->job->data;
    yk_array_images images = {.is_unit_range = true};
    if (data->format == YK_FORMAT_CIFAR) images.shape = YK_SHAPE(3, 32, 32);
    if (is_arrays(w)) YK_TRY(find_array_images(w, &images, err));
    YK_TRY(yk_preprocessor_for_photos(&w->preprocessor, data, images.shape, err));
    if (images.is_unit_range) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT,
                   "score arrays with `yoke eval`; or train on images that are uint8 or from 0 to "
                   "1, and normalise them with `data.mean` and `data.std`",
                   "%s is for arrays whose values do not run from 0 to 1, so a photo cannot be "
                   "scaled to match",
                   w->saved->path.text);
}

static yk_status open_to_predict(yk_workload *w, const char *path, yk_error *err) {
    YK_TRY(open_saved(w, path, YK_TO_PREDICT, err));
    const bool has_own_names = w->names.count > 0;
    YK_TRY(names_from_training_data(w, path, err));
    if (!is_text(w)) YK_TRY(open_preprocessor(w, err));
    const yk_shape sample = is_text(w) ? YK_SHAPE(w->job->data.length) : w->preprocessor.sample;
    YK_TRY(yk_saved_model_check_samples(w->saved, w->job, YK_TO_PREDICT, sample, NULL, err));
    YK_TRY(open_trained(w, sample, 2, err));
    /* The data's names do not fit these weights, such as ImageNet weights that the job has yet to
     * fine-tune. */
    if (!has_own_names && !is_text(w) && (int64_t)w->names.count != w->model.classes)
        yk_string_list_clear(&w->names);
    return YK_OK;
}

static yk_status create(const yk_job *job, yk_workload **out, yk_error *err) {
    if (job->model.name == YK_MODEL_EXTERNAL)
        return yk_fail(err, YK_BAD_INPUT, "name it, as in `yoke train JOB -- python train.py`",
                       "the job's model is `external`, so only your own program can compute it");
    YK_TRY(YK_NEW(*out, 1, err));
    (*out)->job = job;
    return YK_OK;
}

yk_status yk_workload_open(const yk_job *job, const char *scored_weights, yk_workload **out,
                           yk_error *err) {
    yk_workload *workload = NULL;
    YK_TRY(create(job, &workload, err));
    const yk_status status = scored_weights == NULL ? open_to_train(workload, err)
                                                    : open_to_score(workload, scored_weights, err);
    YK_RETURN_OR_DESTROY(status, workload, out, yk_workload_destroy);
}

yk_status yk_workload_open_to_predict(const yk_job *job, const char *weights, yk_workload **out,
                                      yk_error *err) {
    yk_workload *workload = NULL;
    YK_TRY(create(job, &workload, err));
    YK_RETURN_OR_DESTROY(open_to_predict(workload, weights, err), workload, out,
                         yk_workload_destroy);
}

void yk_workload_destroy(yk_workload *workload) {
    if (workload == NULL) return;
    yk_initial_weights_destroy(workload->weights);
    yk_saved_model_destroy(workload->saved);
    yk_model_free(&workload->model);
    yk_split_close(&workload->train);
    yk_split_close(&workload->valid);
    yk_string_list_clear(&workload->names);
    yk_free(workload->catalog.class_names);
    yk_free(workload);
}

/* A notice that both splits make is logged once. */
static void log_notices(const yk_split *split, const yk_split *before) {
    for (size_t i = 0; split->count > 0 && i < split->source->notices.count; i++) {
        const char *notice = yk_string_list_at(&split->source->notices, i);
        const yk_string_list *already_logged =
            before->count > 0 ? &before->source->notices : &(yk_string_list){0};
        if (yk_string_list_find(already_logged, notice) == already_logged->count)
            yk_log("%s", notice);
    }
}

static void log_data_remarks(const yk_workload *w) {
    const yk_data_config *data = &w->job->data;
    const yk_split *split = w->train.count > 0 ? &w->train : &w->valid;
    log_notices(&w->train, &(yk_split){0});
    log_notices(&w->valid, &w->train);
    if (is_bytes(split) && (data->mean.at[0] > 1 || data->std.at[0] > 1))
        yk_log("warning: uint8 data is divided by 255 before `data.mean` and `data.std` apply, so "
               "they should be below 1");
}

void yk_workload_log_weights_choice(const yk_workload *w) {
    if (w->saved != NULL && w->saved->dict.choice != NULL)
        yk_log("%s holds more than one set of weights; taking %s", w->saved->path.text,
               w->saved->dict.choice);
}

void yk_workload_log_choices(const yk_workload *w) {
    const int64_t classes = w->model.classes,
                  replaced = yk_initial_weights_replaced_classes(w->weights);
    log_data_remarks(w);
    yk_workload_log_weights_choice(w);
    if (w->train.count == 0) return;
    if (w->job->model.classes == 0 && w->names.count == 0)
        yk_log("`model.classes` is not set; the training labels make it %" PRId64, classes);
    if (replaced != 0)
        yk_log("the last layer in `model.weights` is for %" PRId64 " classes and not %" PRId64
               ", so it is replaced by a new one",
               replaced, classes);
    if (yk_initial_weights_lack_head(w->weights))
        yk_log("`model.weights` has no last layer, so it gets a new one for %" PRId64 " classes",
               classes);
    else if (w->renames_classes && replaced == 0)
        yk_log("warning: the last layer in `model.weights` is kept, though it was trained on as "
               "many classes of other names");
    for (size_t i = 0; i < yk_job_stage_count(w->job); i++) {
        const uint64_t steps = yk_batching_stage_steps(&w->batching, i).count;
        if ((uint64_t)yk_job_stage(w->job, i)->schedule.warmup > steps)
            yk_log("warning: %s ends after %s, before `schedule.warmup` does",
                   w->job->stage_count > 0 ? "a stage" : "the job",
                   yk_count_string(steps, "step").text);
    }
}
