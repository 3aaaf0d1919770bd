#include "job/timeline.h"

yk_status yk_timeline_make(const yk_job *job, const yk_catalog *catalog, yk_timeline *out,
                           yk_error *err) {
    const uint64_t samples = catalog->train_samples, batch = (uint64_t)job->batch;
    if (catalog->couples_samples && batch < 2)
        return yk_fail(err, YK_BAD_INPUT, "set `batch` to 2 or more",
                       "`batch` is 1, and this model normalises over the batch");
    const bool lone_last_sample = samples > batch && samples % batch == 1;
    const uint64_t steps_per_epoch = yk_divide_up(samples, batch) - lone_last_sample;
    const uint64_t steps =
        job->steps > 0 ? (uint64_t)job->steps : (uint64_t)job->epochs * steps_per_epoch;
    *out = (yk_timeline){
        .train_samples = samples,
        .valid_samples = catalog->valid_samples,
        .batch = batch,
        .slice = (uint64_t)job->slice,
        .steps_per_epoch = steps_per_epoch,
        .steps = steps,
        .epochs = yk_divide_up(steps, steps_per_epoch),
        .couples_samples = catalog->couples_samples,
    };
    return YK_OK;
}

yk_batch yk_timeline_batch(const yk_timeline *timeline, uint64_t step) {
    const uint64_t index = (step - 1) % timeline->steps_per_epoch, first = index * timeline->batch;
    const bool is_last = index + 1 == timeline->steps_per_epoch;
    const uint64_t count = is_last ? timeline->train_samples - first : timeline->batch;
    const uint64_t slices = yk_divide_up(count, timeline->slice);
    return (yk_batch){
        .epoch = (step - 1) / timeline->steps_per_epoch + 1,
        .samples = {first, count},
        .slices = timeline->couples_samples ? YK_MIN(slices, count / 2) : slices,
    };
}

uint64_t yk_timeline_most_slices(const yk_timeline *timeline) {
    return YK_MAX(yk_timeline_batch(timeline, 1).slices,
                  yk_timeline_batch(timeline, timeline->steps_per_epoch).slices);
}

bool yk_timeline_validates_after(const yk_timeline *timeline, uint64_t step) {
    return timeline->valid_samples > 0 &&
           (step % timeline->steps_per_epoch == 0 || step == timeline->steps);
}

yk_range yk_batch_samples(const yk_batch *batch, yk_range slices) {
    const uint64_t count = batch->samples.count;
    const uint64_t first = yk_range_part(count, batch->slices, slices.first).first;
    const uint64_t end = yk_range_part(count, batch->slices, slices.first + slices.count).first;
    return (yk_range){batch->samples.first + first, end - first};
}

bool yk_timeline_task(const yk_timeline *timeline, const yk_assignment *assignment, yk_task *out) {
    *out = (yk_task){.kind = assignment->kind, .step = assignment->step};
    if (out->kind == YK_TASK_SEED) return true;
    if (out->step < 1 || out->step > timeline->steps) return false;
    const yk_batch batch = yk_timeline_batch(timeline, out->step);
    out->epoch = batch.epoch;
    if (out->kind == YK_TASK_FINAL) return true;

    yk_range samples = assignment->share;
    if (out->kind == YK_TASK_TRAIN) {
        if (!yk_range_is_within(assignment->share, batch.slices)) return false;
        samples = yk_batch_samples(&batch, assignment->share);
        out->slices = assignment->share.count;
    } else if (out->kind != YK_TASK_VALIDATE ||
               !yk_range_is_within(samples, timeline->valid_samples)) {
        return false;
    }
    out->first = samples.first;
    out->count = samples.count;
    return true;
}
