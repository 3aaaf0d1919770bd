#include "kernels/cuda/plugin.h"

#include <ctype.h>
#include <math.h>

#include "base/memory.h"
#include "kernels/cuda/conv_plan.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/nccl_reduce.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/rnn_plan.h"
#include "kernels/cuda/self_test.h"
#include "kernels/cuda/trial.h"
#include "kernels/cuda/tuner.h"

/* Raise this when one of our kernels changes its speed or is mended, to discard what is cached. */
enum { REVISION = 2 };

/* Hosts that share a home folder share a file only if their cards and libraries are the same. */
static yk_status find_cache(yk_cuda_device *device, const char *folder, yk_error *err) {
    struct cudaDeviceProp card;
    yk_short_string name = {""};
    TRY_CUDA(cudaGetDeviceProperties, &card, device->ordinal);
    YK_APPEND(name.text, "%.60s-sm%d%d-x%d-cuda%d-cudnn%zu-r%d", card.name, card.major, card.minor,
              card.multiProcessorCount, CUDART_VERSION, cudnnGetVersion(), REVISION);
    for (char *c = name.text; *c != '\0'; c++)
        if (!isalnum((unsigned char)*c)) *c = '-';
    if (folder[0] != '\0') YK_APPEND(device->cache.text, "%s/%s.tsv", folder, name.text);
    return YK_OK;
}

static yk_status configure(yk_cuda_device *device, const yk_tuning_config *tuning, yk_error *err) {
    YK_TRY(find_cache(device, tuning->folder.text, err));
    YK_TRY(yk_self_test_create(device, tuning, &device->self_test, err));
    if (tuning->limit_ms > 0) YK_TRY(yk_tuner_create(device, tuning, &device->tuner, err));
    return YK_OK;
}

static yk_status open_backend(int ordinal, const yk_device_config *config,
                              const yk_tuning_config *tuning, yk_backend **out, yk_error *err) {
    yk_backend *backend = NULL;
    YK_TRY(yk_cuda_backend_open(ordinal, config, &backend, err));
    YK_RETURN_OR_DESTROY(configure((yk_cuda_device *)backend, tuning, err), backend, out,
                         yk_backend_destroy);
}

typedef struct {
    yk_backend *backend;
    const yk_kernel *kernel;
} timed_kernel;

static yk_status launch(void *context, size_t index, const yk_operands *operands, yk_error *err) {
    const timed_kernel *timed = context;
    return yk_cuda_launch(timed->backend, timed->kernel, operands, err);
}

static const char *algorithm_of(const yk_cuda_kernel *kernel) {
    if (kernel->plan != NULL) return yk_conv_plan_engine_name(kernel->plan);
    if (kernel->rnn != NULL) return YK_RNN_ALGORITHM;
    if (kernel->variant == YK_PLAIN_KERNEL) return YK_PLAIN_ALGORITHM;
    return kernel->kernel.desc.op == YK_OP_MATMUL ? "cuBLAS" : YK_OWN_ALGORITHM;
}

static yk_status time_kernel(yk_backend *backend, const yk_kernel *kernel, yk_kernel_timing *out,
                             yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    yk_trial *trial = NULL;
    YK_COPY_TEXT(out->algorithm.text, algorithm_of((const yk_cuda_kernel *)kernel));
    if (kernel->desc.op == YK_OP_LSTM || kernel->desc.op == YK_OP_LSTM_BACKWARD)
        return yk_cuda_lstm_time(device, (const yk_cuda_kernel *)kernel, &out->seconds, err);
    YK_TRY(yk_trial_create(device, &kernel->desc, kernel->workspace_bytes, &trial, err));
    const yk_trial_subject subject = {launch, .context = &(timed_kernel){backend, kernel}};
    const yk_status status = yk_trial_time(trial, subject, INFINITY, &out->seconds, err);
    yk_trial_destroy(trial);
    return status;
}

const yk_cuda_plugin yk_cuda = {
    .interface = YK_CUDA_INTERFACE,
    .open = open_backend,
    .time_kernel = time_kernel,
#ifdef YK_HAVE_NCCL
    .open_reduce = yk_nccl_reduce_open,
#endif
};
