#include "cli/process/user_command.h"

#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/resource_limits.h"

static bool is_program(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode) && access(path, X_OK) == 0;
}

/* Searches PATH as a shell would, so that a missing program is reported once, before anything
 * starts. */
static yk_status find_program(const char *name, yk_path *out, yk_error *err) {
    const char *folders = getenv("PATH") != NULL ? getenv("PATH") : "/bin:/usr/bin";
    if (strchr(name, '/') != NULL) folders = NULL;
    if (folders == NULL && YK_COPY_TEXT(out->text, name) && is_program(name)) return YK_OK;
    for (const char *end; folders != NULL; folders = *end == ':' ? end + 1 : NULL) {
        end = strchrnul(folders, ':');
        *out = (yk_path){""};
        YK_APPEND(out->text, "%.*s%s/%s", (int)(end - folders), folders, end == folders ? "." : "",
                  name);
        if (is_program(out->text)) return YK_OK;
    }
    return yk_fail(
        err, YK_BAD_INPUT,
        "name a program first, with its arguments as separate words: -- python3 train.py",
        access(name, F_OK) == 0 ? "%.200s is not a program that can be run"
                                : "there is no program \"%.200s\"",
        name);
}

yk_status yk_user_command_plan(const yk_arguments *arguments, const yk_job *job,
                               yk_user_command *out, yk_error *err) {
    const int64_t *given = arguments->number;
    *out = (yk_user_command){arguments, .workers = (size_t)given[YK_FLAG_WORKERS]};
    if (job->model.name != YK_MODEL_EXTERNAL)
        return yk_fail(err, YK_BAD_INPUT,
                       "write `model: {name: external}` and `data: {format: external}`",
                       "a command brings its own model and data, and the job names others");
    YK_TRY(find_program(arguments->command[0], &out->program, err));
    YK_TRY(yk_devices_list(arguments->text[YK_FLAG_DEVICE], &out->devices, err));
    if (out->devices.kind == YK_DEVICE_REFERENCE)
        return yk_fail(err, YK_BAD_INPUT, "give --device cpu",
                       "only Yoke's own worker has that device");
    if (out->workers == 0)
        out->workers = YK_MAX(out->devices.count, (size_t)job->cluster.min_workers);
    if (out->workers < out->devices.count)
        yk_log("warning: a command drives one GPU, so %s will stay idle; leave --workers out",
               yk_count_string(out->devices.count - out->workers, "GPU").text);
    const size_t cores = job->reproducible ? 1 : (size_t)yk_core_count();
    out->threads = given[YK_FLAG_THREADS] > 0 ? (int)given[YK_FLAG_THREADS]
                                              : (int)YK_MAX(cores / out->workers, 1);
    out->memory_bytes = (size_t)given[YK_FLAG_MEMORY];
    /* The program can only check its memory between layers, so leave a margin for overshoot. */
    if (out->memory_bytes == 0 && out->devices.kind == YK_DEVICE_CPU)
        out->memory_bytes = yk_memory_available_bytes() / 5 * 4 / out->workers;
    return YK_OK;
}

typedef struct {
    yk_path texts[8];
    char *at[8 + 1];
    size_t count;
} environment;

YK_PRINTF(2) static void set(environment *e, const char *format, ...) {
    YK_ASSERT(e->count < YK_COUNT(e->texts));
    va_list arguments;
    va_start(arguments, format);
    e->at[e->count] = e->texts[e->count].text;
    vsnprintf(e->at[e->count++], sizeof(yk_path), format, arguments);
    va_end(arguments);
}

yk_status yk_user_command_start(const yk_user_command *command, const yk_worker_identity *worker,
                                const char *address, yk_child *child, yk_error *err) {
    static const char *const orders[] = {
        [YK_UNORDERED] = "", [YK_FIRST] = "first", [YK_LATER] = "later"};
    const char *const *given = command->arguments->text;
    const size_t sharers = YK_MAX(command->workers, command->devices.count);
    char key[PATH_MAX];
    environment e = {.count = 0};
    set(&e, "YOKE_JOIN=%s", address);
    set(&e, "YOKE_NAME=%s", worker->name);
    set(&e, "YOKE_START_ORDER=%s", orders[worker->order]);
    set(&e, "YOKE_DEVICE=%s",
        yk_devices_for_worker(&command->devices, sharers, worker->index).text);
    set(&e, "YOKE_SUPERVISED=1");
    if (command->memory_bytes > 0) set(&e, "YOKE_MEMORY=%zu", command->memory_bytes);
    if (given[YK_FLAG_KEY] != NULL && realpath(given[YK_FLAG_KEY], key) != NULL)
        set(&e, "YOKE_KEY_FILE=%s", key);
    if (given[YK_FLAG_THREADS] != NULL || getenv("OMP_NUM_THREADS") == NULL)
        set(&e, "OMP_NUM_THREADS=%d", command->threads);
    return yk_child_start(child,
                          &(yk_child_config){command->arguments->command, command->program.text,
                                             e.at, .ignores_ctrl_c = true},
                          err);
}
