#include "kernels/cuda/trial.h"

#include <math.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/memory.h"
#include "kernels/cuda/trial_kernels.h"

enum { TIMINGS = 3, MAX_PARTS = 1 << 16, MAX_DELAY_US = 10000 };

struct yk_trial {
    yk_cuda_device *device;
    yk_kernel_desc desc;
    yk_span memory, parts, parts_on_host;
    yk_operands operands, standard; /* They differ only in their outputs. */
    cudaEvent_t ticks[TIMINGS + 1];
    bool has_lost_device;
};

#define CALL(slot, ...) device->backend.call->slot(&device->backend, __VA_ARGS__)

static size_t padded_bytes(const yk_type *type) {
    return yk_round_up(yk_type_bytes(type), YK_ALIGNMENT);
}

static size_t part_count(const yk_kernel_desc *desc) {
    return YK_MIN(yk_divide_up(yk_shape_elements(&desc->outputs[0].shape), 64), MAX_PARTS);
}

static size_t part_bytes(const yk_kernel_desc *desc) {
    return yk_round_up(part_count(desc) * sizeof(yk_comparison), YK_ALIGNMENT);
}

size_t yk_trial_bytes(const yk_kernel_desc *desc) {
    size_t bytes = part_bytes(desc);
    for (int i = 0; i < desc->input_count; i++) bytes += padded_bytes(&desc->inputs[i]);
    for (int i = 0; i < desc->output_count; i++) bytes += 2 * padded_bytes(&desc->outputs[i]);
    return bytes;
}

static char *take(char **next, size_t bytes) { return (*next += bytes) - bytes; }

static void lay_out(yk_trial *trial) {
    const yk_kernel_desc *desc = &trial->desc;
    trial->parts = yk_span_part(trial->memory, 0, part_bytes(desc));
    char *next = trial->memory.at + part_bytes(desc);
    for (int i = 0; i < desc->input_count; i++)
        trial->operands.inputs[i] = take(&next, padded_bytes(&desc->inputs[i]));
    trial->standard = trial->operands;
    for (int i = 0; i < desc->output_count; i++) {
        trial->operands.outputs[i] = take(&next, padded_bytes(&desc->outputs[i]));
        trial->standard.outputs[i] = take(&next, padded_bytes(&desc->outputs[i]));
    }
    trial->operands.workspace = trial->standard.workspace = next;
}

/* Integers are zeros, and an embedding's ids stay within its table. An LSTM's weights are small,
 * because larger ones would magnify rounding at every step. */
static yk_status fill_input(yk_trial *trial, int index, yk_error *err) {
    yk_cuda_device *device = trial->device;
    const yk_kernel_desc *desc = &trial->desc;
    const yk_type *type = &desc->inputs[index];
    void *tensor = (void *)trial->operands.inputs[index];
    cudaStream_t stream = device->streams[YK_COMPUTE];
    if (!yk_dtype_is_float(type->dtype)) {
        TRY_CUDA(cudaMemsetAsync, tensor, 0, yk_type_bytes(type), stream);
        return YK_OK;
    }
    const yk_type *table = desc->op == YK_OP_EMBED && index == 0            ? &desc->inputs[1]
                           : desc->op == YK_OP_EMBED_BACKWARD && index == 1 ? &desc->outputs[0]
                                                                            : NULL;
    const float spread =
        desc->op == YK_OP_LSTM && index == 1 ? 1 / sqrtf((float)type->shape.dims[1]) : 0.5f;
    TRY_CUDA(yk_cuda_fill_at_random, type, tensor, table != NULL ? 0 : -spread,
             table != NULL ? (float)(table->shape.dims[0] - 1) : spread, (uint64_t)index, stream);
    return YK_OK;
}

static yk_status trial_init(yk_trial *trial, size_t workspace_bytes, yk_error *err) {
    yk_cuda_device *device = trial->device;
    /* A kernel may be given the address of a workspace that is empty. */
    const size_t bytes = yk_trial_bytes(&trial->desc) + YK_MAX(workspace_bytes, 1);
    YK_TRY(CALL(reserve, YK_DEVICE, bytes, &trial->memory, err));
    YK_TRY(CALL(reserve, YK_PINNED, part_bytes(&trial->desc), &trial->parts_on_host, err));
    for (int i = 0; i <= TIMINGS; i++)
        TRY_CUDA(cudaEventCreateWithFlags, &trial->ticks[i], cudaEventDefault);
    lay_out(trial);
    for (int i = 0; i < trial->desc.input_count; i++) YK_TRY(fill_input(trial, i, err));
    return YK_OK;
}

yk_status yk_trial_create(yk_cuda_device *device, const yk_kernel_desc *desc,
                          size_t workspace_bytes, yk_trial **out, yk_error *err) {
    yk_trial *trial = NULL;
    YK_TRY(YK_NEW(trial, 1, err));
    *trial = (yk_trial){device, .desc = *desc};
    const yk_status status = trial_init(trial, workspace_bytes, err);
    if (status == YK_OK) *out = trial;
    else yk_trial_destroy(trial);
    return status;
}

static yk_status wait_for_device(yk_trial *trial, yk_error *err) {
    yk_cuda_device *device = trial->device;
    const yk_status status = CALL(drain, err);
    trial->has_lost_device |= status != YK_OK;
    return status;
}

void yk_trial_destroy(yk_trial *trial) {
    if (trial == NULL) return;
    yk_cuda_device *device = trial->device;
    yk_error ignored;
    if (wait_for_device(trial, &ignored) == YK_OK) {
        for (int i = 0; i <= TIMINGS; i++)
            if (trial->ticks[i] != NULL) cudaEventDestroy(trial->ticks[i]);
        CALL(release, trial->memory);
        CALL(release, trial->parts_on_host);
    }
    yk_free(trial);
}

bool yk_trial_has_lost_device(const yk_trial *trial) { return trial->has_lost_device; }

/* Runs the subject `count` times, and gives the least time that the GPU and the host each took. */
static yk_status time_runs(yk_trial *trial, yk_trial_subject subject, int count, double *seconds,
                           double *host_seconds, yk_error *err) {
    yk_cuda_device *device = trial->device;
    cudaStream_t stream = device->streams[YK_COMPUTE];
    *seconds = *host_seconds = INFINITY;
    TRY_CUDA(cudaEventRecord, trial->ticks[0], stream);
    for (int i = 1; i <= count; i++) {
        const double start = yk_now_seconds();
        YK_TRY(subject.run(subject.context, subject.index, &trial->operands, err));
        TRY_CUDA(cudaEventRecord, trial->ticks[i], stream);
        *host_seconds = fmin(*host_seconds, yk_now_seconds() - start);
    }
    YK_TRY(wait_for_device(trial, err));
    for (int i = 1; i <= count; i++) {
        float ms = 0;
        TRY_CUDA(cudaEventElapsedTime, &ms, trial->ticks[i - 1], trial->ticks[i]);
        *seconds = fmin(*seconds, ms / 1e3);
    }
    return YK_OK;
}

/* The first run loads the subject's kernels, and the second shows how long the host takes. The GPU
 * is then kept busy while the host enqueues the runs that count, as it is in training. */
yk_status yk_trial_time(yk_trial *trial, yk_trial_subject subject, double cutoff_seconds,
                        double *seconds, yk_error *err) {
    yk_cuda_device *device = trial->device;
    double host_seconds = 0;
    YK_TRY(time_runs(trial, subject, 2, seconds, &host_seconds, err));
    if (*seconds - host_seconds > 2 * cutoff_seconds) return YK_OK;
    TRY_CUDA(yk_cuda_delay, (unsigned)fmin(2e6 * TIMINGS * host_seconds, MAX_DELAY_US),
             (unsigned *)trial->parts.at, device->streams[YK_COMPUTE]);
    return time_runs(trial, subject, TIMINGS, seconds, &host_seconds, err);
}

static yk_status compare_output(yk_trial *trial, int index, double *difference, yk_error *err) {
    yk_cuda_device *device = trial->device;
    const size_t count = part_count(&trial->desc);
    TRY_CUDA(yk_cuda_compare, &trial->desc.outputs[index], trial->operands.outputs[index],
             trial->standard.outputs[index], (yk_comparison *)trial->parts.at, (unsigned)count,
             device->streams[YK_COMPUTE]);
    YK_TRY(wait_for_device(trial, err));
    YK_TRY(CALL(copy, YK_DOWNLOAD, trial->parts_on_host, trial->parts, err));
    YK_TRY(wait_for_device(trial, err));
    const yk_comparison *parts = (const yk_comparison *)trial->parts_on_host.at;
    yk_comparison all = {0};
    for (size_t i = 0; i < count; i++)
        all = (yk_comparison){fmaxf(all.difference, parts[i].difference),
                              fmaxf(all.magnitude, parts[i].magnitude)};
    if (isinf(all.difference)) *difference = INFINITY;
    else if (all.difference > 0) *difference = fmax(*difference, all.difference / all.magnitude);
    return YK_OK;
}

/* The subject's outputs start as NaN, so that it gets no credit for what an earlier one wrote. */
yk_status yk_trial_compare(yk_trial *trial, yk_trial_subject subject, yk_trial_subject standard,
                           double *difference, yk_error *err) {
    yk_cuda_device *device = trial->device;
    const yk_kernel_desc *desc = &trial->desc;
    for (int i = 0; i < desc->output_count; i++)
        TRY_CUDA(yk_cuda_fill_at_random, &desc->outputs[i], trial->operands.outputs[i], NAN, NAN, 0,
                 device->streams[YK_COMPUTE]);
    YK_TRY(subject.run(subject.context, subject.index, &trial->operands, err));
    YK_TRY(standard.run(standard.context, standard.index, &trial->standard, err));
    *difference = 0;
    for (int i = 0; i < desc->output_count; i++) YK_TRY(compare_output(trial, i, difference, err));
    return YK_OK;
}

/* They may differ by a few roundings, and in F32 by the order of a long sum. */
double yk_trial_tolerance(const yk_kernel_desc *desc) {
    if (desc->inputs[0].dtype == YK_BF16) return 0x1p-5;
    return desc->inputs[0].dtype == YK_F16 || desc->limits.tf32 ? 0x1p-8 : 0x1p-12;
}
