#include "worker/workload.h"

#include <inttypes.h>

#include "base/catalog.h"
#include "base/log.h"
#include "base/memory.h"

static yk_status open_data(yk_workload *w, bool trains, int64_t *classes, yk_error *err) {
    const yk_data_config *data = &w->job->data;
    *classes = w->job->model.classes;
    if (trains || *classes == 0)
        YK_TRY(yk_split_open(&w->train, data, &data->train, "data.train", *classes, err));
    if (*classes == 0) *classes = YK_MAX(w->train.largest_label + 1, 2);
    if (data->valid.x[0] == '\0') return YK_OK;
    YK_TRY(yk_split_open(&w->valid, data, &data->valid, "data.valid", *classes, err));
    if (w->train.count == 0) return YK_OK;
    if (!yk_shape_equal(&w->train.sample, &w->valid.sample))
        return yk_fail(err, YK_BAD_INPUT, "save both sets with the same shape",
                       "a sample has shape %s in %s, and %s in %s",
                       yk_shape_phrase(&w->train.sample).text, data->train.x,
                       yk_shape_phrase(&w->valid.sample).text, data->valid.x);
    return YK_OK;
}

static yk_status workload_init(yk_workload *w, const char *scored_weights, yk_error *err) {
    const yk_job *job = w->job;
    const bool trains = scored_weights == NULL;
    if (job->model.name == YK_MODEL_EXTERNAL)
        return yk_fail(err, YK_BAD_INPUT, "run `yoke server JOB`, and join it through libyoke",
                       "the job's model is `external`, so only your own program can compute it");
    if (!trains && job->data.valid.x[0] == '\0')
        return yk_fail(err, YK_BAD_INPUT, "add data.valid.x=SAMPLES data.valid.y=LABELS",
                       "the job has no `data.valid` to score");
    int64_t classes = 0;
    YK_TRY(open_data(w, trains, &classes, err));
    YK_TRY(yk_model_init(&w->model, &job->model, trains ? w->train.sample : w->valid.sample,
                         classes, err));
    w->catalog = (yk_catalog){w->model.tensors, w->model.outline->parameter_count, w->train.count,
                              w->valid.count, w->model.outline->couples_samples};
    if (trains) {
        YK_TRY(yk_catalog_check(&w->catalog, err));
        YK_TRY(yk_timeline_make(job, &w->catalog, &w->timeline, err));
    }
    const yk_status status =
        yk_weights_open(&w->model, trains ? job->model.weights : scored_weights, trains,
                        (uint64_t)job->seed, &w->weights, err);
    return yk_error_wrap(err, status, "%s", trains ? "model.weights" : "--weights");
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

void yk_workload_explain(const yk_workload *w) {
    const int64_t classes = w->model.classes, replaced = yk_weights_replaced_classes(w->weights);
    if (w->job->model.classes == 0)
        yk_log("`model.classes` is not set; the training labels make it %" PRId64, classes);
    if (w->train.was_channels_last && w->job->data.layout == YK_AXES_AUTO)
        yk_log("reading images of shape %s as (N, H, W, C); `data.layout` says otherwise",
               yk_shape_phrase(&w->train.x.shape).text);
    if (w->valid.count > 0 &&
        (w->train.x.elements.dtype == YK_U8) != (w->valid.x.elements.dtype == YK_U8))
        yk_log(
            "warning: only one of `data.train` and `data.valid` is uint8, which is divided by 255");
    if (replaced != 0)
        yk_log("the last layer in `model.weights` is for %" PRId64 " classes and not %" PRId64
               ", so it is replaced by a new one",
               replaced, classes);
}
