/* count MODEL SAMPLES
 *
 * This program runs each operator of a model's training pass in bf16 on an emulated GPU, and counts
 * the memory accesses of our kernels. It prints a line of JSON for each layer of the model, and
 * then one for each operator. tests/bench/kernel_bytes.py reads them. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/bench/traffic/accesses.h"
#include "worker/graph/program.h"
#include "worker/models/model.h"

#define CALL(backend, slot, ...) (backend)->call->slot(backend, __VA_ARGS__)

enum { SLICE = 16 };

/* These have the sizes of `yoke-gpu-check --long`. */
static const struct {
    const char *name;
    yk_model_config config;
    yk_shape sample;
} models[] = {
    {"resnet50", {YK_MODEL_RESNET50, .classes = 1000}, {3, {3, 224, 224}}},
    {"resnet34", {YK_MODEL_RESNET34, .classes = 1000}, {3, {3, 224, 224}}},
    {"resnet18", {YK_MODEL_RESNET18, .classes = 1000}, {3, {3, 224, 224}}},
    {"mobilenet_v2", {YK_MODEL_MOBILENET_V2, .classes = 1000}, {3, {3, 224, 224}}},
    {"efficientnet_b0", {YK_MODEL_EFFICIENTNET_B0, .classes = 1000}, {3, {3, 224, 224}}},
    {"cnn",
     {YK_MODEL_CNN, .classes = 10, .channels = {3, {128, 256, 512}}, .hidden = {1, {128}}},
     {3, {3, 32, 32}}},
    {"lstm",
     {YK_MODEL_LSTM, .classes = 95, .hidden = {1, {256}}, .embedding = 64, .layers = 2},
     {1, {64}}},
};

/* The linker sends the libraries' products here. They are not counted, and emulating them would
 * take hours. */
// NOLINTBEGIN(bugprone-reserved-identifier)
int __wrap_cudnnBackendExecute(void), __wrap_cublasGemmEx(void);
int __wrap_cudnnBackendExecute(void) { return 0; }
int __wrap_cublasGemmEx(void) { return 0; }
// NOLINTEND(bugprone-reserved-identifier)

static void print_tensors(const yk_graph *graph, const yk_value *values, int count) {
    for (int i = 0; i < count; i++)
        printf("%s[%d, %zu]", i > 0 ? ", " : "", values[i],
               yk_type_bytes(&graph->types[values[i]]));
}

static void print_layers(const yk_graph *graph) {
    for (const yk_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        printf("{\"layer\": \"%s\", \"tensors\": [", yk_op_name(node->op));
        print_tensors(graph, node->outputs, 1);
        printf(", ");
        print_tensors(graph, node->inputs, node->input_count);
        printf("]}\n");
    }
}

static size_t padded_bytes(const yk_type *types, int count) {
    size_t total = 0;
    for (int i = 0; i < count; i++) total += yk_round_up(yk_type_bytes(&types[i]), YK_ALIGNMENT);
    return total;
}

/* The inputs are zeros, which are valid labels and ids. */
static yk_status run(yk_backend *backend, const yk_kernel *kernel, yk_span device, yk_span zeros,
                     yk_error *err) {
    const yk_kernel_desc *desc = &kernel->desc;
    char *outputs = device.at + zeros.size_bytes;
    yk_operands operands = {.workspace = outputs + padded_bytes(desc->outputs, desc->output_count)};
    for (int i = 0; i < desc->input_count; i++)
        operands.inputs[i] = device.at + padded_bytes(desc->inputs, i);
    for (int i = 0; i < desc->output_count; i++)
        operands.outputs[i] = outputs + padded_bytes(desc->outputs, i);
    memset(zeros.at, 0, zeros.size_bytes);
    accesses_watch(device.at, device.size_bytes);
    YK_TRY(CALL(backend, copy, YK_COMPUTE, yk_span_part(device, 0, zeros.size_bytes), zeros, err));
    YK_TRY(CALL(backend, launch, kernel, &operands, err));
    return CALL(backend, drain, err);
}

static yk_status count_kernel(yk_backend *backend, const yk_kernel *kernel, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->desc;
    const size_t input_bytes = padded_bytes(desc->inputs, desc->input_count);
    const size_t operand_bytes = input_bytes + padded_bytes(desc->outputs, desc->output_count);
    yk_span device = {0}, zeros = {0};
    yk_status status =
        CALL(backend, reserve, YK_DEVICE, operand_bytes + kernel->workspace_bytes, &device, err);
    if (status == YK_OK) status = CALL(backend, reserve, YK_PINNED, input_bytes, &zeros, err);
    if (status == YK_OK) status = run(backend, kernel, device, zeros, err);
    CALL(backend, release, zeros);
    CALL(backend, release, device);
    return status;
}

static bool is_same_type(const yk_type *a, const yk_type *b) {
    return a->dtype == b->dtype && a->layout == b->layout && yk_shape_equal(&a->shape, &b->shape);
}

/* A step of one pass accumulates nothing. */
static bool is_launched(const yk_command *command) {
    return command->kernel != NULL && command->kind != YK_COMMAND_ACCUMULATE;
}

static bool is_same_work(const yk_kernel_desc *a, const yk_kernel_desc *b) {
    if (a->op != b->op || a->input_count != b->input_count) return false;
    for (int i = 0; i < a->input_count; i++)
        if (!is_same_type(&a->inputs[i], &b->inputs[i])) return false;
    return is_same_type(a->outputs, b->outputs);
}

/* Of the kernels with one operator and the same types, only the first is run. */
static yk_status count_program(const yk_program *program, yk_error *err) {
    const yk_command *end = program->commands + program->command_count;
    for (const yk_command *command = program->commands; command < end; command++) {
        if (!is_launched(command)) continue;
        const yk_kernel_desc *desc = &command->kernel->desc;
        size_t earlier = 0, all = 0;
        for (const yk_command *other = program->commands; other < end; other++) {
            if (!is_launched(other) || !is_same_work(desc, &other->kernel->desc)) continue;
            earlier += other < command;
            all++;
        }
        if (earlier > 0) continue;
        YK_TRY(count_kernel(program->backend, command->kernel, err));
        const access_counts counts = accesses_counted();
        printf("{\"operator\": \"%s\", \"launches\": %zu, \"moved\": %zu, \"requested\": %zu}\n",
               yk_op_name(desc->op), all * counts.launches, all * counts.moved_bytes,
               all * counts.requested_bytes);
    }
    return YK_OK;
}

/* With no memory for trials, the backend uses our kernel wherever it also has a library's. */
static yk_status count_model(yk_backend *backend, size_t index, int samples, yk_error *err) {
    const yk_job job = {.model = models[index].config};
    const yk_pass_shape pass = {
        .trains = true, .samples = samples, .groups = samples / SLICE, .activations = YK_BF16};
    yk_model model;
    yk_graph *layers = NULL, *graph = NULL;
    yk_program *program = NULL;
    const yk_algorithm_limits limits = {.workspace_bytes = YK_GIB, .trial_bytes = 0};
    yk_status status = yk_model_init(&model, &job, models[index].sample, job.model.classes, err);
    if (model.sample.rank == 3) model.scaling = (yk_byte_scaling){.channels = 3};
    if (status == YK_OK) status = yk_model_layers(&model, pass, &layers, err);
    if (status == YK_OK) print_layers(layers);
    if (status == YK_OK) status = yk_model_graph(&model, pass, &graph, err);
    if (status == YK_OK) status = yk_program_compile(graph, backend, limits, &program, err);
    if (status == YK_OK) status = count_program(program, err);
    yk_program_destroy(program);
    yk_graph_destroy(layers);
    yk_model_free(&model);
    return status;
}

int main(int argc, char **argv) {
    size_t index = 0;
    while (argc == 3 && index < YK_COUNT(models) && strcmp(argv[1], models[index].name) != 0)
        index++;
    const int samples = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
    if (index == YK_COUNT(models) || samples <= 0 || samples % SLICE != 0) {
        fprintf(stderr, "usage: count MODEL SAMPLES, where SAMPLES is a multiple of %d\n", SLICE);
        return 2;
    }
    setenv("FAKE_CUDA_DEVICES", "90/80000", 1);
    YK_ASSERT(cuInit(0) == CUDA_SUCCESS);
    yk_error err;
    yk_backend *backend = NULL;
    yk_status status =
        yk_cuda_backend_open(0, &(yk_device_config){.timeout_ms = 3600000}, &backend, &err);
    if (status == YK_OK) status = count_model(backend, index, samples, &err);
    if (status != YK_OK) fprintf(stderr, "%s\n", err.cause);
    yk_backend_destroy(backend);
    return status != YK_OK;
}
