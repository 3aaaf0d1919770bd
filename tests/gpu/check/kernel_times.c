#include "tests/gpu/check/kernel_times.h"

#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "job/file/load.h"
#include "kernels/select/open_backend.h"
#include "worker/engine/pass_planner.h"
#include "worker/freezing.h"

/* The launches in a step of one kernel, or of one operator. The figures are sums over them. */
typedef struct {
    yk_op op;
    yk_short_string operands, algorithm;
    size_t launches;
    double seconds, bytes, operations;
} row;

typedef struct {
    const yk_devices *devices;
    yk_job job;
    yk_workload *workload;
    yk_backend *backend;
    yk_pass_planner *planner;
    uint64_t samples, passes;
    row *rows;
    size_t row_count, row_capacity;
} profile;

static double elements(const yk_type *type) { return (double)yk_shape_elements(&type->shape); }

/* The least that the operator must move: each operand once. */
static double bytes_of(const yk_kernel_desc *desc) {
    size_t bytes = 0;
    for (int i = 0; i < desc->input_count; i++) bytes += yk_type_bytes(&desc->inputs[i]);
    for (int i = 0; i < desc->output_count; i++) bytes += yk_type_bytes(&desc->outputs[i]);
    return (double)bytes;
}

/* Each element of `y` is a sum over one filter, or one row, of `w`. */
static double products(const yk_type *y, const yk_type *w) {
    return elements(y) * elements(w) / (double)w->shape.dims[0];
}

/* Counts the multiplications and additions of matrix products and convolutions, and no others. */
static double operations_of(const yk_kernel_desc *desc) {
    const yk_type *in = desc->inputs, *out = desc->outputs;
    const int taps = desc->attributes.window.size * desc->attributes.window.size;
    switch (desc->op) {
    case YK_OP_MATMUL: return 2 * elements(out) * elements(in) / (double)out->shape.dims[0];
    case YK_OP_CONV: return 2 * products(out, &in[1]);
    case YK_OP_CONV_BACKWARD_DATA:
    case YK_OP_LSTM: return 2 * products(in, &in[1]);
    case YK_OP_CONV_BACKWARD_WEIGHT: return 2 * products(in, out);
    case YK_OP_DEPTHWISE: return 2 * elements(out) * taps;
    case YK_OP_DEPTHWISE_BACKWARD_DATA:
    case YK_OP_DEPTHWISE_BACKWARD_WEIGHT: return 2 * elements(in) * taps;
    case YK_OP_LSTM_BACKWARD: return 2 * products(out, &in[3]);
    default: return 0;
    }
}

static void append_type(yk_short_string *text, const yk_type *type) {
    if (text->text[0] != '\0') YK_APPEND(text->text, " ");
    for (int i = 0; i < type->shape.rank; i++)
        YK_APPEND(text->text, "%s%lld", i > 0 ? "x" : "", (long long)type->shape.dims[i]);
}

/* Kernels of one operator that have the same description are timed once. */
static yk_short_string describe(const yk_kernel_desc *desc) {
    const yk_attributes *attributes = &desc->attributes;
    yk_short_string text = {""};
    for (int i = 0; i < desc->input_count; i++) append_type(&text, &desc->inputs[i]);
    YK_APPEND(text.text, " ->");
    append_type(&text, &desc->outputs[0]);
    YK_APPEND(text.text, " %s%s%s", yk_dtype_name(desc->outputs[0].dtype),
              attributes->transpose_a ? ", a'" : "", attributes->transpose_b ? ", b'" : "");
    if (attributes->activation != YK_IDENTITY)
        YK_APPEND(text.text, ", %s", yk_activation_name(attributes->activation));
    return text;
}

static yk_status count_launch(profile *p, const yk_kernel *kernel, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->desc;
    const yk_short_string operands = describe(desc);
    size_t i = 0;
    while (i < p->row_count &&
           (p->rows[i].op != desc->op || strcmp(p->rows[i].operands.text, operands.text) != 0))
        i++;
    if (i == p->row_count) {
        yk_kernel_timing timing;
        const yk_status status =
            yk_device_time_kernel(p->devices, p->backend, kernel, &timing, err);
        YK_TRY(yk_error_wrap(err, status, "timing %s of %s", yk_op_name(desc->op), operands.text));
        YK_TRY(yk_grow(&p->rows, sizeof *p->rows, p->row_count, &p->row_capacity, err));
        p->rows[p->row_count++] =
            (row){desc->op, operands, timing.algorithm, .seconds = timing.seconds};
    } else {
        p->rows[i].seconds += p->rows[i].seconds / (double)p->rows[i].launches;
    }
    p->rows[i].launches++;
    p->rows[i].bytes += bytes_of(desc);
    p->rows[i].operations += operations_of(desc);
    return YK_OK;
}

static yk_status count_pass(profile *p, const yk_program *program, bool is_first, yk_error *err) {
    for (size_t i = 0; i < program->command_count; i++) {
        const yk_command *command = &program->commands[i];
        const bool is_skipped =
            command->kind == (is_first ? YK_COMMAND_ACCUMULATE : YK_COMMAND_PACK);
        if (command->kernel != NULL && !is_skipped) YK_TRY(count_launch(p, command->kernel, err));
    }
    p->passes++;
    return YK_OK;
}

/* The step is the first, as one worker would compute it alone. */
static yk_status time_step(profile *p, yk_error *err) {
    const yk_batch batch = yk_batching_batch(&p->workload->batching, 1);
    const uint64_t tasks = yk_workload_is_reproducible(p->workload) ? batch.slices : 1;
    p->samples = batch.samples.count;
    for (uint64_t i = 0; i < tasks; i++) {
        const yk_task task = {.kind = YK_TASK_TRAIN,
                              .count = yk_range_part(p->samples, tasks, i).count,
                              .slices = batch.slices / tasks};
        for (uint64_t done = 0, samples = 0; done < task.count; done += samples)
            YK_TRY(count_pass(p, yk_pass_planner_next(p->planner, &task, done, &samples), done == 0,
                              err));
    }
    return YK_OK;
}

static yk_status plan(profile *p, const char *job_path, yk_error *err) {
    yk_memory_budget budget = {0};
    yk_freezing frozen;
    YK_TRY(yk_job_load(job_path, (yk_overrides){0}, &p->job, err));
    if (p->job.model.name == YK_MODEL_EXTERNAL)
        return yk_fail(err, YK_BAD_INPUT, "name a job that trains one of Yoke's own models",
                       "the model of %s is external", job_path);
    YK_TRY(yk_workload_open(&p->job, NULL, &p->workload, err));
    YK_TRY(yk_freezing_of(p->workload, 0, &frozen, err));
    const yk_device_config config = {.timeout_ms = p->job.cluster.step_timeout_ms / 2};
    YK_TRY(yk_device_open(p->devices, 0, &config, &p->backend, err));
    YK_TRY(p->backend->call->free_bytes(p->backend, &budget.total_bytes, err));
    return yk_pass_planner_create(p->workload, p->backend, budget, frozen, &p->planner, err);
}

static int by_falling_time(const void *a, const void *b) {
    const double first = ((const row *)a)->seconds, second = ((const row *)b)->seconds;
    return (first < second) - (first > second);
}

static void add_row(row *sum, const row *r) {
    sum->launches += r->launches;
    sum->seconds += r->seconds;
    sum->bytes += r->bytes;
    sum->operations += r->operations;
}

static void print_rows(row *rows, size_t count, double total_seconds, const char *last_headings,
                       FILE *out) {
    qsort(rows, count, sizeof *rows, by_falling_time);
    fprintf(out, "\n%9s %6s %8s %7s %7s  %s\n", "ms", "share", "launches", "GB/s", "TFLOP/s",
            last_headings);
    for (const row *r = rows; r < rows + count; r++) {
        yk_short_string rate = {""};
        if (r->launches == 0) continue;
        if (r->operations > 0) YK_APPEND(rate.text, "%.3f", r->operations / r->seconds / 1e12);
        fprintf(out, "%9.3f %5.1f%% %8zu %7.0f %7s  %s", r->seconds * 1e3,
                100 * r->seconds / total_seconds, r->launches, r->bytes / r->seconds / 1e9,
                r->operations > 0 ? rate.text : "-", yk_op_name(r->op));
        if (r->operands.text[0] != '\0')
            fprintf(out, " %s: %s", r->operands.text, r->algorithm.text);
        fputc('\n', out);
    }
}

static void print(profile *p, FILE *out) {
    row operators[YK_OP_COUNT] = {0}, all = {0};
    for (const row *r = p->rows; r < p->rows + p->row_count; r++) {
        operators[r->op].op = r->op;
        add_row(&operators[r->op], r);
        add_row(&all, r);
    }
    fprintf(out, "%s, in %s\nA step of %s: %llu pass%s, %zu launches, %.3f ms in kernels\n",
            p->backend->description.text,
            yk_precision_name(yk_backend_precision(p->backend, p->job.precision)),
            yk_count_string(p->samples, "sample").text, (unsigned long long)p->passes,
            p->passes == 1 ? "" : "es", all.launches, all.seconds * 1e3);
    print_rows(operators, YK_OP_COUNT, all.seconds, "operator", out);
    print_rows(p->rows, p->row_count, all.seconds, "kernel: algorithm", out);
}

yk_status kernel_times_print(const char *job_path, const yk_devices *devices, FILE *out,
                             yk_error *err) {
    profile p = {.devices = devices};
    yk_status status = plan(&p, job_path, err);
    if (status == YK_OK) status = time_step(&p, err);
    if (status == YK_OK) print(&p, out);
    yk_free(p.rows);
    yk_pass_planner_destroy(p.planner);
    yk_backend_destroy(p.backend);
    yk_workload_destroy(p.workload);
    return status;
}
