#include "server/output.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

enum { MAX_LINE_BYTES = 256 + YK_MAX_WORKERS * (2 * YK_MAX_NAME_BYTES + 64) };

typedef struct {
    char text[YK_MAX_PATH + 32];
} file_path;

struct yk_output {
    file_path metrics, model, address;
    int folder_fd, metrics_fd; /* -1 while closed. */
    bool wrote_address;
    char line[MAX_LINE_BYTES];
};

static file_path path_in(const char *folder, const char *name) {
    file_path path = {""};
    YK_APPEND(path.text, "%s/%s", folder, name);
    return path;
}

static bool holds_something(file_path path) {
    struct stat about;
    return stat(path.text, &about) == 0 && about.st_size > 0;
}

/* A job.yaml that we wrote holds nothing that a run could not write again. A user's own does. */
static bool is_users_own(file_path path) {
    const size_t length = strlen(YK_JOB_HEADING);
    yk_bytes file;
    yk_error ignored;
    if (yk_file_map(path.text, &file, &ignored) != YK_OK) return false;
    const bool is_ours = file.size >= length && memcmp(file.data, YK_JOB_HEADING, length) == 0;
    yk_file_unmap(&file);
    return !is_ours;
}

yk_status yk_output_check(const char *folder, bool overwrite, yk_error *err) {
    if (is_users_own(path_in(folder, "job.yaml")))
        return yk_fail(err, YK_BAD_INPUT, "choose another folder with output=FOLDER",
                       "the output folder %s has a job.yaml of yours, which a run would replace",
                       folder);
    if (overwrite || (!holds_something(path_in(folder, "metrics.jsonl")) &&
                      !holds_something(path_in(folder, "model.safetensors"))))
        return YK_OK;
    return yk_fail(err, YK_BAD_INPUT,
                   "choose another folder with output=FOLDER, or replace that run with --overwrite",
                   "the output folder %s holds an earlier run", folder);
}

static yk_status write_text(file_path path, const char *text, const char *ending, yk_error *err) {
    const yk_bytes pieces[] = {{(const uint8_t *)text, strlen(text)},
                               {(const uint8_t *)ending, strlen(ending)}};
    return yk_file_replace(path.text, pieces, 2, err);
}

static yk_status claim(yk_output *output, const char *folder, bool overwrite, yk_error *err) {
    static const char remedy[] = "choose another folder with output=FOLDER";
    YK_TRY(yk_folder_make(folder, err));
    output->folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (output->folder_fd < 0 || access(folder, W_OK) != 0)
        return yk_fail_errno(err, YK_BAD_INPUT, remedy, "cannot use %s for output", folder);
    /* Some network file systems cannot lock a folder. That is no reason not to train. */
    if (flock(output->folder_fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return yk_fail(err, YK_BAD_INPUT, remedy, "a running job is writing to %s", folder);
    return yk_output_check(folder, overwrite, err);
}

yk_status yk_output_open(const char *folder, bool overwrite, const char *job_text,
                         const char *address, yk_output **out, yk_error *err) {
    yk_output *output = NULL;
    YK_TRY(YK_NEW(output, 1, err));
    output->folder_fd = output->metrics_fd = -1;
    output->metrics = path_in(folder, "metrics.jsonl");
    output->model = path_in(folder, "model.safetensors");
    output->address = path_in(folder, "address");
    yk_status status = claim(output, folder, overwrite, err);
    if (status == YK_OK) status = write_text(path_in(folder, "job.yaml"), job_text, "", err);
    if (status == YK_OK) status = write_text(output->address, address, "\n", err);
    output->wrote_address = status == YK_OK;
    YK_HAND_OVER(status, output, out, yk_output_close);
}

void yk_output_close(yk_output *output) {
    if (output == NULL) return;
    if (output->wrote_address) unlink(output->address.text);
    if (output->metrics_fd >= 0) close(output->metrics_fd);
    if (output->folder_fd >= 0) close(output->folder_fd);
    yk_free(output);
}

const char *yk_output_model_path(const yk_output *output) { return output->model.text; }

static json_t *figure(double value) { return isfinite(value) ? json_real(value) : json_null(); }

static json_t *line_of(const yk_record *record, double unix_seconds) {
    const bool is_step = record->kind == YK_TASK_TRAIN;
    json_t *workers = json_object();
    for (size_t i = 0; i < record->worker_count; i++)
        json_object_set_new(workers, record->workers[i].name,
                            json_pack("{s:I}", "samples", (json_int_t)record->workers[i].samples));
    /* "o*" leaves out a key whose value is NULL. */
    return json_pack("{s:s, s:I, s:I, s:o, s:o*, s:o*, s:o*, s:I, s:f, s:o}", "event",
                     record->skipped ? "skip"
                     : is_step       ? "step"
                                     : "valid",
                     "step", (json_int_t)record->step, "epoch", (json_int_t)record->epoch, "loss",
                     figure(record->loss), "accuracy", is_step ? NULL : figure(record->accuracy),
                     "lr", is_step ? figure(record->lr) : NULL, "grad_norm",
                     is_step ? figure(record->gradient_norm) : NULL, "samples",
                     (json_int_t)record->samples, "time", unix_seconds, "workers", workers);
}

yk_status yk_output_record(yk_output *output, const yk_record *record, double unix_seconds,
                           yk_error *err) {
    const char *path = output->metrics.text;
    if (output->metrics_fd < 0)
        output->metrics_fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (output->metrics_fd < 0)
        return yk_fail_errno(err, YK_SYSTEM, "check the folder", "cannot create %s", path);
    json_t *line = line_of(record, unix_seconds);
    const size_t size = json_dumpb(line, output->line, MAX_LINE_BYTES - 1, JSON_REAL_PRECISION(15));
    json_decref(line);
    if (size == 0 || size >= MAX_LINE_BYTES) return yk_fail_no_memory(err, size);
    output->line[size] = '\n';
    return yk_file_write(output->metrics_fd, path, (yk_bytes){(uint8_t *)output->line, size + 1},
                         err);
}
