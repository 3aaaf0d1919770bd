#include "worker/workload.h"

#include <inttypes.h>

#include "base/catalog.h"
#include "base/log.h"
#include "base/memory.h"
#include "job/tuning.h"

static yk_status open_valid(yk_workload *w, int64_t classes, yk_error *err) {
    const yk_data_config *data = &w->job->data;
    YK_TRY(yk_split_open(&w->valid, data, &data->valid, "data.valid", classes, err));
    if (w->train.count == 0 || yk_shape_equal(&w->train.sample, &w->valid.sample)) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT, "save both sets with the same shape",
                   "a sample has shape %s in %s, and %s in %s",
                   yk_shape_phrase(&w->train.sample).text, data->train.x,
                   yk_shape_phrase(&w->valid.sample).text, data->valid.x);
}

static yk_status build_model(yk_workload *w, yk_shape sample, int64_t classes, yk_error *err) {
    YK_TRY(yk_model_init(&w->model, w->job, sample, classes, err));
    w->catalog =
        (yk_catalog){w->model.tensors,
                     w->model.outline->parameter_count,
                     w->train.count,
                     w->valid.count,
                     w->model.outline->couples_samples,
                     .data_digest = yk_split_digest(&w->valid, yk_split_digest(&w->train, 0))};
    return YK_OK;
}

static yk_status count_classes(const yk_workload *w, int64_t *classes, yk_error *err) {
    enum { FEW = 1000 };
    *classes = YK_MAX(w->train.largest_label + 1, 2);
    if (*classes <= FEW || (size_t)*classes <= w->train.count) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT,
                   "number the classes from 0, as numpy.unique(y, return_inverse=True)[1] does, or "
                   "set `model.classes`",
                   "data.train.y: %s: the label %" PRId64 " would mean more classes than samples",
                   w->job->data.train.y, w->train.largest_label);
}

static yk_status open_to_train(yk_workload *w, yk_error *err) {
    const yk_job *job = w->job;
    int64_t classes = job->model.classes;
    if (job->data.train.x[0] == '\0')
        return yk_fail(err, YK_BAD_INPUT, "add `train: {x: SAMPLES, y: LABELS}` under `data`",
                       "the job has no `data.train`");
    YK_TRY(yk_split_open(&w->train, &job->data, &job->data.train, "data.train", classes, err));
    if (classes == 0) YK_TRY(count_classes(w, &classes, err));
    if (job->data.valid.x[0] != '\0') YK_TRY(open_valid(w, classes, err));
    YK_TRY(build_model(w, w->train.sample, classes, err));
    YK_TRY(yk_catalog_check(&w->catalog, err));
    YK_TRY(yk_tuning_check(job, &w->catalog, err));
    YK_TRY(yk_timeline_make(job, &w->catalog, &w->timeline, err));
    const yk_status status =
        yk_weights_open(&w->model, job->model.weights, true, (uint64_t)job->seed, &w->weights, err);
    return yk_error_wrap(err, status, "model.weights");
}

/* Without `model.classes`, the head of the weights says how many there are. */
static yk_status classes_in_weights(yk_workload *w, const char *path, int64_t *classes,
                                    yk_error *err) {
    yk_model model = {0};
    yk_weights *weights = NULL;
    *classes = YK_MAX(w->valid.largest_label + 1, 2);
    yk_status status = yk_model_init(&model, w->job, w->valid.sample, *classes, err);
    if (status == YK_OK) status = yk_weights_open(&model, path, true, 0, &weights, err);
    if (status == YK_OK) *classes = YK_MAX(*classes, yk_weights_replaced_classes(weights));
    yk_weights_destroy(weights);
    yk_model_free(&model);
    return status;
}

static yk_status open_to_score(yk_workload *w, const char *path, yk_error *err) {
    int64_t classes = w->job->model.classes;
    if (w->job->data.valid.x[0] == '\0')
        return yk_fail(err, YK_BAD_INPUT, "add data.valid.x=SAMPLES data.valid.y=LABELS",
                       "the job has no `data.valid` to score");
    YK_TRY(open_valid(w, classes, err));
    if (classes == 0) YK_TRY(classes_in_weights(w, path, &classes, err));
    YK_TRY(build_model(w, w->valid.sample, classes, err));
    return yk_weights_open(&w->model, path, false, 0, &w->weights, err);
}

static yk_status workload_init(yk_workload *w, const char *scored_weights, yk_error *err) {
    if (w->job->model.name == YK_MODEL_EXTERNAL)
        return yk_fail(err, YK_BAD_INPUT, "name it, as in `yoke train JOB -- python train.py`",
                       "the job's model is `external`, so only your own program can compute it");
    return scored_weights == NULL ? open_to_train(w, err) : open_to_score(w, scored_weights, err);
}

yk_status yk_workload_open(const yk_job *job, const char *scored_weights, yk_workload **out,
                           yk_error *err) {
    yk_workload *workload = NULL;
    YK_TRY(YK_NEW(workload, 1, err));
    workload->job = job;
    YK_HAND_OVER(workload_init(workload, scored_weights, err), workload, out, yk_workload_destroy);
}

void yk_workload_destroy(yk_workload *workload) {
    if (workload == NULL) return;
    yk_weights_destroy(workload->weights);
    yk_model_free(&workload->model);
    yk_split_close(&workload->train);
    yk_split_close(&workload->valid);
    yk_free(workload);
}

static bool is_bytes(const yk_split *split) { return split->x.elements.dtype == YK_U8; }

static void explain_data(const yk_workload *w) {
    const yk_data_config *data = &w->job->data;
    const yk_split *split = w->train.count > 0 ? &w->train : &w->valid;
    if (split->was_channels_last && data->layout == YK_AXES_AUTO)
        yk_log(
            "reading images of shape %s as (N, H, W, C); set `data.layout: nchw` if that is wrong",
            yk_shape_phrase(&split->x.shape).text);
    if (is_bytes(split) && (data->mean.at[0] > 1 || data->std.at[0] > 1))
        yk_log("warning: uint8 data is divided by 255 before `data.mean` and `data.std` apply, so "
               "they should be below 1");
    if (w->valid.count > 0 && is_bytes(split) != is_bytes(&w->valid))
        yk_log(
            "warning: only one of `data.train` and `data.valid` is uint8, which is divided by 255");
}

void yk_workload_explain(const yk_workload *w) {
    const int64_t classes = w->model.classes, replaced = yk_weights_replaced_classes(w->weights);
    explain_data(w);
    if (w->train.count == 0) return;
    if (w->job->model.classes == 0)
        yk_log("`model.classes` is not set; the training labels make it %" PRId64, classes);
    if (replaced != 0)
        yk_log("the last layer in `model.weights` is for %" PRId64 " classes and not %" PRId64
               ", so it is replaced by a new one",
               replaced, classes);
    for (size_t i = 0; i < yk_job_stage_count(w->job); i++) {
        const uint64_t steps = yk_timeline_stage_steps(&w->timeline, i).count;
        if ((uint64_t)yk_job_stage(w->job, i)->schedule.warmup > steps)
            yk_log("warning: %s ends after %s, before `schedule.warmup` does",
                   w->job->stage_count > 0 ? "a stage" : "the job",
                   yk_count_phrase(steps, "step").text);
    }
}
