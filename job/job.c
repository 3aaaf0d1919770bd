#include "job/job.h"

#include <stdio.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "job/document.h"
#include "job/schedule.h"
#include "job/value.h"

static int origin_of(const yk_job *job, const char *name) {
    return job->origins[yk_key_find(name) - yk_keys];
}

static bool is_set(const yk_job *job, const char *name) {
    return origin_of(job, name) != YK_ORIGIN_DEFAULT;
}

/* A rule that spans keys. When it is broken, `key` is the place that the error names. */
typedef struct {
    bool broken;
    const char *key, *cause, *remedy;
} rule;

static yk_status enforce(const rule *rules, size_t count, const yk_job *job, const char *path,
                         yk_error *err) {
    for (const rule *r = rules; r < rules + count; r++) {
        if (!r->broken) continue;
        yk_error_set(err, r->remedy, "`%s` %s", r->key, r->cause);
        const int origin = origin_of(job, r->key);
        if (origin > 0) return yk_error_wrap(err, YK_BAD_INPUT, "%s:%d", path, origin);
        return yk_error_wrap(err, YK_BAD_INPUT, "%s",
                             origin == YK_ORIGIN_OVERRIDE ? "in the arguments" : path);
    }
    return YK_OK;
}

static yk_status check_model_and_data(const yk_job *job, const char *path, yk_error *err) {
    const yk_data_config *data = &job->data;
    const bool native = job->model.name != YK_MODEL_EXTERNAL;
    const bool takes_pairs = data->format == YK_FORMAT_IDX || data->format == YK_FORMAT_NPY;
    const bool is_lstm = job->model.name == YK_MODEL_LSTM;
    const rule rules[] = {
        {!is_set(job, "model.name"), "model.name", "is missing",
         "add `model: {name: cnn}`; docs/job-file.md lists the models"},
        {!is_set(job, "data.format"), "data.format", "is missing",
         "set it to folder, cifar, text, npy or idx"},
        {native == (data->format == YK_FORMAT_EXTERNAL), "data.format", "and `model.name` disagree",
         "make both of them `external`, or neither"},
        {is_lstm != (data->format == YK_FORMAT_TEXT), "data.format", "and `model.name` disagree",
         "`lstm` reads `text`, and the other models read images or arrays"},
        {takes_pairs && (data->train.path[0] != '\0' || data->valid.path[0] != '\0'),
         data->train.path[0] != '\0' ? "data.train.path" : "data.valid.path",
         "is one path, but this format takes two", "write it like this: {x: x.npy, y: y.npy}"},
        {native && !takes_pairs && (data->train.x[0] != '\0' || data->valid.x[0] != '\0'),
         data->train.x[0] != '\0' ? "data.train.x" : "data.valid.x",
         "is half of a pair, but this format takes one path", "write it like this: train: PATH"},
        {is_lstm && job->model.hidden.count != 1, "model.hidden", "is not one number",
         "all layers of `lstm` have one size, and `model.layers` counts them"},
        {(data->augment & YK_CROP) && (data->augment & YK_RESIZED_CROP), "data.augment",
         "has two kinds of crop", "keep one"},
        {(data->train.x[0] == '\0') != (data->train.y[0] == '\0'),
         data->train.x[0] == '\0' ? "data.train.x" : "data.train.y", "is missing",
         "give `data.train` both x, the samples, and y, their labels"},
        {(data->valid.x[0] == '\0') != (data->valid.y[0] == '\0'),
         data->valid.x[0] == '\0' ? "data.valid.x" : "data.valid.y", "is missing",
         "give `data.valid` both x and y, or leave it out"},
        {data->mean.count == 0, "data.mean", "is empty", "give one number, or one per channel"},
        {data->std.count == 0, "data.std", "is empty", "give one number, or one per channel"},
        {job->model.name == YK_MODEL_CNN && job->model.channels.count == 0, "model.channels",
         "is empty", "list each convolution's channels, such as [16, 32]"},
    };
    return enforce(rules, YK_COUNT(rules), job, path, err);
}

static yk_status check_training(const yk_job *job, const char *path, yk_error *err) {
    const yk_optimizer_config *optimizer = &job->optimizer;
    const bool lacks_validation =
        job->model.name != YK_MODEL_EXTERNAL && !yk_split_is_given(&job->data.valid);
    const rule rules[] = {
        {job->epochs > 0 && job->steps > 0, "steps", "and `epochs` are both set", "keep one"},
        {optimizer->betas.count != 2, "optimizer.betas", "is not two numbers",
         "write it like this: [0.9, 0.999]"},
        {optimizer->name == YK_SGD && optimizer->nesterov &&
             yk_schedule_optimizer(job, 1, 1).moment_count == 0,
         "optimizer.nesterov", "needs momentum", "set `optimizer.momentum`, to 0.9 for example"},
        {job->schedule.min_lr > optimizer->lr, "schedule.min_lr", "is above `optimizer.lr`",
         "lower it"},
        {job->reproducible && job->precision >= YK_PRECISION_FP16, "precision",
         "cannot be fp16 or auto in a `reproducible` job, since each worker has its own loss scale",
         "use fp32, tf32 or bf16"},
        {job->reproducible && (job->sync.mode != YK_EXACT || job->sync.codec != YK_CODEC_NONE),
         "reproducible",
         "cannot be true with a `sync.mode` or `sync.codec` whose result depends on the cluster",
         "remove one or the other"},
        {job->cluster.servers * job->cluster.lanes > YK_MAX_SERVERS, "cluster.lanes",
         "times `cluster.servers` is over 256", "lower it"},
        {lacks_validation && job->checkpoint.best != YK_NO_METRIC, "checkpoint.best",
         "has no validation to go by", "add `data.valid`"},
        {lacks_validation && job->early_stop.metric != YK_NO_METRIC, "early_stop.metric",
         "has no validation to go by", "add `data.valid`"},
    };
    return enforce(rules, YK_COUNT(rules), job, path, err);
}

static yk_status check(const yk_job *job, const char *path, yk_error *err) {
    YK_TRY(check_model_and_data(job, path, err));
    return check_training(job, path, err);
}

/* Fills in the defaults that depend on other keys. */
static yk_status settle(yk_job *job, const char *path, yk_error *err) {
    /* A length given as an argument replaces the file's, in whichever unit that was. */
    const int epochs = origin_of(job, "epochs"), steps = origin_of(job, "steps");
    if (steps == YK_ORIGIN_OVERRIDE && epochs != YK_ORIGIN_OVERRIDE) job->epochs = 0;
    if (epochs == YK_ORIGIN_OVERRIDE && steps != YK_ORIGIN_OVERRIDE) job->steps = 0;
    if (job->epochs == 0 && job->steps == 0) job->epochs = 1;

    const yk_model_name model = job->model.name;
    if (!is_set(job, "model.dropout") &&
        (model == YK_MODEL_MOBILENET_V2 || model == YK_MODEL_EFFICIENTNET_B0))
        job->model.dropout = 0.2;
    if (!is_set(job, "model.hidden") && model == YK_MODEL_LSTM) job->model.hidden.at[0] = 256;
    if (!is_set(job, "optimizer.weight_decay") && job->optimizer.name == YK_ADAMW)
        job->optimizer.weight_decay = 0.01;
    /* Flatten takes an array's elements as they were saved, whatever its axes mean. */
    if (job->model.name == YK_MODEL_MLP && job->data.layout == YK_AXES_AUTO)
        job->data.layout = YK_AXES_NCHW;
    if (job->early_stop.patience > 0 && !is_set(job, "early_stop.metric"))
        job->early_stop.metric = YK_LOSS;
    if (job->early_stop.metric != YK_NO_METRIC && job->early_stop.patience == 0)
        job->early_stop.patience = 3;
    if (is_set(job, "output")) return YK_OK;

    const char *slash = strrchr(path, '/'), *name = slash != NULL ? slash + 1 : path;
    const char *dot = strrchr(name, '.');
    char output[YK_MAX_PATH] = "";
    YK_APPEND(output, "runs/%.*s", dot != NULL ? (int)(dot - name) : YK_MAX_PATH, name);
    const yk_value_text text = {.words = {output}, .count = 1};
    return yk_value_read(yk_key_find("output"), &text, NULL, job, err);
}

yk_status yk_job_parse(const char *text, size_t size, const char *path, yk_overrides overrides,
                       yk_job *job, yk_error *err) {
    memset(job, 0, sizeof *job);
    for (size_t i = 0; i < yk_key_count; i++) yk_value_reset(&yk_keys[i], job);
    YK_TRY(yk_document_apply(text, size, path, job, err));
    for (size_t i = 0; i < overrides.count; i++)
        YK_TRY(yk_document_override(overrides.at[i], job, err));
    YK_TRY(settle(job, path, err));
    return check(job, path, err);
}

yk_status yk_job_load(const char *path, yk_overrides overrides, yk_job *job, yk_error *err) {
    char absolute[YK_MAX_PATH];
    yk_bytes file;
    YK_TRY(yk_path_resolve(NULL, path, absolute, err));
    YK_TRY(yk_file_map(absolute, &file, err));
    const yk_status status =
        yk_job_parse((const char *)file.data, file.size, path, overrides, job, err);
    yk_file_unmap(&file);
    return status;
}

/* Writes a key's name, after those of its sections that the key before it did not open. */
static void write_name(const char *name, const char *previous, FILE *out) {
    for (int indent = 0, at = 0;; indent += 2) {
        const int length = (int)strcspn(name + at, "."), end = at + length + 1;
        const bool is_last = name[end - 1] == '\0';
        if (is_last || strncmp(name, previous, (size_t)end) != 0)
            fprintf(out, "%*s%.*s:%c", indent, "", length, name + at, is_last ? ' ' : '\n');
        if (is_last) return;
        at = end;
    }
}

yk_status yk_job_write(const yk_job *job, char **text, yk_error *err) {
    YK_TRY(YK_NEW(*text, YK_JOB_MAX_BYTES, err));
    FILE *out = fmemopen(*text, YK_JOB_MAX_BYTES, "w");
    if (out == NULL) {
        yk_free(*text);
        *text = NULL;
        return yk_fail_no_memory(err, sizeof(void *));
    }
    fputs(YK_JOB_HEADING, out);
    const char *previous = "";
    for (const yk_key *key = yk_keys; key < yk_keys + yk_key_count; key++) {
        if (!yk_key_applies(key, job)) continue;
        write_name(key->name, previous, out);
        yk_value_write(key, job, out);
        fputc('\n', out);
        previous = key->name;
    }
    fclose(out);
    return YK_OK;
}

yk_status yk_job_read_written(const char *text, yk_overrides overrides, yk_job *job,
                              yk_error *err) {
    return yk_job_parse(text, strlen(text), "the lead's job.yaml", overrides, job, err);
}

static yk_path value_text(const yk_key *key, const yk_job *job) {
    yk_path value = {""};
    FILE *out = fmemopen(value.text, sizeof value.text - 1, "w");
    if (out != NULL && yk_key_applies(key, job)) yk_value_write(key, job, out);
    if (out != NULL) fclose(out);
    return value;
}

yk_status yk_job_setting(const yk_job *job, const char *key, yk_path *value, yk_error *err) {
    const yk_key *found = yk_key_find(key);
    if (found == NULL) return yk_key_fail_unknown(key, err);
    *value = value_text(found, job);
    return YK_OK;
}

bool yk_job_next_difference(const yk_job *a, const yk_job *b, size_t *cursor,
                            yk_job_difference *out) {
    while (*cursor < yk_key_count) {
        const yk_key *key = &yk_keys[(*cursor)++];
        const yk_path values[] = {value_text(key, a), value_text(key, b)};
        if (strcmp(values[0].text, values[1].text) == 0) continue;
        out->key = key->name;
        for (int i = 0; i < 2; i++) YK_COPY_TEXT(out->values[i].text, values[i].text);
        return true;
    }
    return false;
}

void yk_job_warn_of_idle_keys(const yk_job *job) {
    for (const yk_key *key = yk_keys; key < yk_keys + yk_key_count; key++)
        if (is_set(job, key->name) && !yk_key_applies(key, job))
            yk_log("warning: `%s` has no effect with this `%s`", key->name, key->parent);
    if (job->schedule.name != YK_ONE_CYCLE) return;
    const double momentum = job->optimizer.momentum;
    if (job->schedule.cycle_momentum && momentum > 0 && (momentum < 0.85 || momentum > 0.95))
        yk_log("warning: one_cycle moves momentum between 0.85 and 0.95; set "
               "`schedule.cycle_momentum: false` to keep yours");
    if (job->schedule.warmup > 0 && is_set(job, "schedule.pct_start"))
        yk_log("warning: `schedule.warmup` takes the place of `schedule.pct_start`");
}
