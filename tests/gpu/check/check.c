#include "tests/gpu/check/check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/log.h"
#include "kernels/select/open_backend.h"
#include "tests/conformance/case_runner.h"

#define EACH_PRECISION(precision)                                                                  \
    for (yk_precision precision = 0; (precision) < YK_PRECISION_AUTO; (precision)++)

enum { STEP_MS = 90000 }; /* The timeout of each step, so that one hang leaves time for the rest. */

static const job_size tiny = {8, {4, 4, 8}, 12, 3, 6, 2};
static const job_size for_results = {32, {32, 64, 64}, 250, 16, 12, 2};
static const job_size for_speed = {32, {128, 256, 512}, 1024, 1024, 60, 10};

static int64_t next_deadline_ms(const check *c) {
    return YK_MIN(c->deadline_ms, yk_now_ms() + STEP_MS);
}

static yk_short_string one_device(const check *c, size_t index) {
    return yk_devices_for_worker(&c->devices, c->devices.count, index);
}

/* The rest of the line of `text` that holds `start`, or NULL. */
static const char *after(const char *text, const char *start) {
    const char *found = strstr(text, start);
    return found != NULL ? found + strlen(start) : NULL;
}

static void note_line(check *c, const char *text, const char *start) {
    const char *line = strstr(text, start);
    if (line != NULL) table_note(&c->table, line, strcspn(line, "\n"));
}

/* Each slower path that a worker falls back to has a warning. */
static void note_warnings(check *c, const char *text) {
    for (const char *line = text; (line = strstr(line, "warning: ")) != NULL; line++)
        note_line(c, line, "");
}

static yk_short_string label(yk_precision precision) {
    yk_short_string text = {""};
    YK_APPEND(text.text, "\n%s: ", yk_precision_name(precision));
    return text;
}

/* Prints every wrong case, since GPU time is scarce. Returns their number. */
static int print_wrong_cases(yk_backend *backend, yk_precision precision, const char *prefix) {
    yk_status status = YK_JOB_FAILED;
    yk_error why;
    int count = 0;
    for (size_t next = 0; status == YK_JOB_FAILED; count += status != YK_OK) {
        status = conformance_check_from(backend, precision, &next, &why);
        if (status != YK_OK) printf("%s%s; ", prefix, why.cause);
    }
    return count;
}

/* Naming the kernels turns off the self-test, whose fallback would hide a wrong one. */
static yk_status open_with(const char *kernels, const yk_devices *device, yk_backend **out,
                           yk_error *err) {
    setenv("YOKE_CUDA_KERNELS", kernels, 1);
    return yk_device_open(device, 0, &(yk_device_config){.timeout_ms = STEP_MS}, out, err);
}

/* The plain kernels are the same code in every precision, so they run only in the fastest. */
yk_status check_one_device(const yk_devices *device, yk_error *err) {
    yk_backend *optimized = NULL, *plain = NULL;
    YK_TRY(open_with("optimized", device, &optimized, err));
    printf("%s\n", optimized->description.text);
    const yk_status status = open_with("plain", device, &plain, err);
    EACH_PRECISION(precision) {
        if (status != YK_OK || yk_backend_precision(optimized, precision) != precision) continue;
        printf("%s: ", yk_precision_name(precision));
        int wrong = print_wrong_cases(optimized, precision, "");
        if (precision == plain->fastest)
            wrong += print_wrong_cases(plain, precision, "with plain kernels, ");
        if (wrong == 0) puts("passed");
        else printf("%d in all\n", wrong);
        fflush(stdout);
    }
    yk_backend_destroy(plain);
    yk_backend_destroy(optimized);
    return status;
}

static void run_conformance(check *c, size_t index, int passes[YK_PRECISION_AUTO]) {
    const yk_short_string device = one_device(c, index);
    const char *const argv[] = {c->self.text, "--conformance", "--device", device.text, NULL};
    command_output output;
    yk_error why;
    yk_log("conformance on %s", device.text);
    if (command_run(argv, next_deadline_ms(c), &output, &why) != YK_OK)
        table_fail(&c->table, YK_PRECISION_FP32, CONFORMANCE, &why);
    note_line(c, output.text, "cuda:");
    EACH_PRECISION(precision) {
        const char *verdict = after(output.text, label(precision).text);
        if (verdict == NULL) continue;
        c->precisions[index] |= 1U << precision;
        yk_error_set(&why, "", "%.*s", (int)strcspn(verdict, "\n"), verdict);
        if (strcmp(why.cause, "passed") == 0) passes[precision]++;
        else table_fail(&c->table, precision, CONFORMANCE, &why);
    }
}

void check_conformance(check *c) {
    int passes[YK_PRECISION_AUTO] = {0};
    for (size_t i = 0; i < c->devices.count; i++) run_conformance(c, i, passes);
    EACH_PRECISION(precision) {
        yk_short_string *cell = &c->table.cells[precision][CONFORMANCE];
        if (cell->text[0] == '\0' && passes[precision] > 0)
            YK_APPEND(cell->text, "ok, %s",
                      yk_count_string((uint64_t)passes[precision], "GPU").text);
    }
}

/* Rounding sometimes flips a ReLU or a pool, and momentum carries each flip on, so the bounds are
 * far above the rounding itself. They still catch a real fault: the loss falls by 0.5 in this job,
 * and by a fifth less if the convolutions pass no gradient back. */
static yk_status compare_losses(const job_result *got, const job_result *expected, int steps,
                                yk_precision precision, yk_short_string *cell, yk_error *err) {
    static const double tolerances[YK_PRECISION_AUTO] = {1e-3, 1e-2, 2e-2, 1e-2};
    double worst = 0;
    for (int i = 0; i < steps; i++) worst = fmax(worst, fabs(got->losses[i] - expected->losses[i]));
    if (worst > tolerances[precision])
        return yk_fail(err, YK_JOB_FAILED, "",
                       "a step's loss is %.2g from the CPU's, and %g is allowed", worst,
                       tolerances[precision]);
    YK_APPEND(cell->text, "ok, within %.0e", worst);
    return YK_OK;
}

static bool any_device_has(const check *c, yk_precision precision) {
    for (size_t i = 0; i < c->devices.count; i++)
        if (c->precisions[i] >> precision & 1) return true;
    return false;
}

yk_status check_training(check *c, yk_error *err) {
    const job_setting job = {c->yoke.text, c->folder.text, c->is_tiny ? tiny : for_results};
    const yk_short_string devices = yk_devices_for_worker(&c->devices, 1, 0);
    job_result expected, got;
    yk_log("training on the CPU");
    YK_TRY(job_write(&job, err));
    YK_TRY(job_run(&job, "cpu", YK_PRECISION_FP32, next_deadline_ms(c), &expected, err));
    EACH_PRECISION(precision) {
        if (!any_device_has(c, precision)) continue;
        yk_log("training in %s on %s", yk_precision_name(precision), devices.text);
        yk_status status = job_run(&job, devices.text, precision, next_deadline_ms(c), &got, err);
        note_warnings(c, got.output.text);
        note_line(c, got.output.text, "summing ");
        if (status == YK_OK && c->devices.count > 1)
            YK_APPEND(c->table.cells[precision][SUMMING].text, "%s",
                      strstr(got.output.text, "summing with NCCL") != NULL ? "NCCL" : "the host");
        if (status == YK_OK)
            status = compare_losses(&got, &expected, job.size.steps, precision,
                                    &c->table.cells[precision][TRAINING], err);
        if (status != YK_OK) table_fail(&c->table, precision, TRAINING, err);
    }
    return YK_OK;
}

/* The check does not fail if PyTorch is missing or broken. */
static void time_baseline(check *c, const job_size *size, const double *ours) {
    char settings[512] = "";
    YK_APPEND(settings,
              "{\"device\": \"%s\", \"side\": %d, \"channels\": [%d, %d, %d], \"batch\": %d, "
              "\"steps\": %d, \"warm_up\": %d, \"precisions\": \"",
              c->is_tiny ? "cpu" : one_device(c, 0).text, size->side, size->channels[0],
              size->channels[1], size->channels[2], size->batch, size->steps, size->warm_up_steps);
    EACH_PRECISION(p) if (ours[p] > 0) YK_APPEND(settings, "%s ", yk_precision_name(p));
    YK_APPEND(settings, "\"}");
    command_output output;
    yk_error why;
    yk_log("timing PyTorch");
    if (command_run((const char *const[]){c->python, c->baseline.text, settings, NULL},
                    c->deadline_ms, &output, &why) != YK_OK)
        YK_APPEND(c->table.notes, "PyTorch was not timed in full (see --python): %s\n", why.cause);
    note_line(c, output.text, "PyTorch ");
    EACH_PRECISION(precision) {
        const char *figure = after(output.text, label(precision).text);
        const double theirs = figure != NULL ? strtod(figure, NULL) : 0;
        if (theirs <= 0) continue;
        c->table.cells[precision][BASELINE_SPEED] = yk_number_string((uint64_t)theirs);
        YK_APPEND(c->table.cells[precision][RATIO].text, "%.2fx", ours[precision] / theirs);
    }
}

yk_status check_speed(check *c, yk_error *err) {
    const job_setting job = {c->yoke.text, c->folder.text, c->is_tiny ? tiny : for_speed};
    double ours[YK_PRECISION_AUTO] = {0};
    job_result got;
    YK_TRY(job_write(&job, err));
    EACH_PRECISION(precision) {
        if (!(c->precisions[0] >> precision & 1)) continue;
        yk_log("timing %s on %s", yk_precision_name(precision), one_device(c, 0).text);
        if (job_run(&job, one_device(c, 0).text, precision, next_deadline_ms(c), &got, err) !=
            YK_OK) {
            table_fail(&c->table, precision, YOKE_SPEED, err);
            continue;
        }
        note_warnings(c, got.output.text);
        ours[precision] = got.samples_per_s;
        c->table.cells[precision][YOKE_SPEED] = yk_number_string((uint64_t)got.samples_per_s);
    }
    time_baseline(c, &job.size, ours);
    if (c->is_tiny)
        YK_APPEND(c->table.notes, "--tiny: the speeds mean nothing, and PyTorch's are a CPU's\n");
    return YK_OK;
}

/* The largest of the figures that the workers print. NaN if one is missing, or is NaN. */
static double worst_distance(const char *text, int workers) {
    double worst = 0;
    for (int i = 0; i < workers; i++) {
        text = after(text, "\napart: ");
        const double distance = text != NULL ? strtod(text, NULL) : NAN;
        if (isnan(distance)) return NAN;
        worst = fmax(worst, distance);
    }
    return worst;
}

/* In fp32, weights that are one step stale end 2% apart. */
static yk_status run_package(check *c, const char *job, yk_precision precision, int column,
                             yk_error *err) {
    static const double tolerances[YK_PRECISION_AUTO] = {1e-3, 1e-2, 5e-2, 1e-2};
    const yk_short_string device = c->is_tiny ? (yk_short_string){"cpu"} : one_device(c, 0);
    yk_short_string override = {""};
    YK_APPEND(override.text, "precision=%s", yk_precision_name(precision));
    const char *workers = column == TWO_WORKERS ? "--workers=2" : "--workers=1";
    const char *const argv[] = {
        c->yoke.text,  "train", job,       override.text,         workers, "--device", device.text,
        "--overwrite", "--",    c->python, c->package_check.text, NULL};
    command_output output;
    YK_TRY(command_run(argv, next_deadline_ms(c), &output, err));
    note_line(c, output.text, "BatchNorm will run slice by slice");
    const double distance = worst_distance(output.text, column == TWO_WORKERS ? 2 : 1);
    if (!(distance <= tolerances[precision]))
        return yk_fail(err, YK_JOB_FAILED, "",
                       "the update is %.2g of itself from the CPU's, and %g is allowed", distance,
                       tolerances[precision]);
    YK_APPEND(c->table.cells[precision][column].text, "ok, within %.0e", distance);
    return YK_OK;
}

/* Runs in each precision in which plain PyTorch ran on the GPU. Two workers share the GPU only in
 * fp32, whose tolerance is the tightest. Their shares are equal, so that neither is benched. */
yk_status check_package(check *c, yk_error *err) {
    static const char text[] = "model: {name: external}\ndata: {format: external, shuffle: false}\n"
                               "batch: 64\nslice: 16\nepochs: 3\noutput: out\n"
                               "cluster: {balance: false}\n"
                               "optimizer: {name: sgd, lr: 0.01, momentum: 0.9}\n";
    const yk_path job = yk_path_in(c->folder.text, "package.yaml");
    YK_TRY(yk_file_replace(job.text, &(yk_bytes){(const uint8_t *)text, strlen(text)}, 1, err));
    EACH_PRECISION(precision) {
        if (c->table.cells[precision][BASELINE_SPEED].text[0] == '\0') continue;
        yk_log("training a PyTorch model in %s", yk_precision_name(precision));
        const int last = precision == YK_PRECISION_FP32 ? TWO_WORKERS : PACKAGE;
        for (int column = PACKAGE; column <= last; column++)
            if (run_package(c, job.text, precision, column, err) != YK_OK)
                table_fail(&c->table, precision, column, err);
        if (c->is_tiny) break; /* A CPU has one precision. */
    }
    return YK_OK;
}
