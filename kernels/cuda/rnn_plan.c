/* cuDNN's RNN multiplies its input by a matrix, and our operator's input has been multiplied
 * already. So cuDNN gets the identity as that matrix, and the input's gradient that it returns is
 * the gates' gradient. The workspace holds cuDNN's weight space, which each launch fills, and then
 * cuDNN's own workspace. */
#include "kernels/cuda/rnn_plan.h"

#include <dlfcn.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "kernels/cuda/conv_plan.h"
#include "kernels/cuda/rnn_kernels.h"

enum { GATES = 4 };

struct yk_rnn_plan {
    cudnnRNNDescriptor_t rnn;
    cudnnRNNDataDescriptor_t x, y;
    cudnnTensorDescriptor_t state, matrix, bias; /* cuDNN writes to the last two. */
    size_t weight_bytes, work_bytes, reserve_bytes;
    size_t matrix_offsets[2 * GATES], bias_offsets[2 * GATES]; /* The input's, then the state's. */
};

bool yk_rnn_library_is_loaded(void) {
    void *library = dlopen(YK_RNN_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    if (library != NULL) dlclose(library);
    return library != NULL;
}

static yk_status check(yk_cuda_device *device, cudnnStatus_t result, const char *call,
                       yk_error *err) {
    if (CUDNN_STATUS_CATEGORY(result) != CUDNN_STATUS_NOT_SUPPORTED)
        return yk_cuda_device_check_cudnn(device, result, call, err);
    return yk_fail(err, YK_UNSUPPORTED, "set YOKE_TUNING_TIME=0", "%s: %s", call,
                   cudnnGetErrorString(result));
}

#define TRY_RNN(call, ...) YK_TRY(check(device, call(__VA_ARGS__), #call, err))

/* Every sample has all its steps, so nothing is padded. But only the padded layouts can keep a
 * sample's steps together. */
static yk_status describe_rows(yk_cuda_device *device, cudnnDataType_t type, int steps, int samples,
                               int width, cudnnRNNDataDescriptor_t *out, yk_error *err) {
    int *lengths = NULL;
    TRY_RNN(cudnnCreateRNNDataDescriptor, out);
    YK_TRY(YK_NEW(lengths, (size_t)samples, err));
    for (int i = 0; i < samples; i++) lengths[i] = steps;
    const cudnnStatus_t result =
        cudnnSetRNNDataDescriptor(*out, type, CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED, steps,
                                  samples, width, lengths, NULL);
    yk_free(lengths);
    return check(device, result, "cudnnSetRNNDataDescriptor", err);
}

/* In F32, cuDNN's default math allows TF32. The persistent algorithms are not used: their blocks
 * wait for each other, and NCCL's kernels may hold multiprocessors that they need. */
static yk_status describe(yk_cuda_device *device, const yk_kernel_desc *desc, yk_rnn_plan *p,
                          yk_error *err) {
    const yk_type *h = &desc->outputs[0];
    const int steps = desc->attributes.steps, samples = (int)(h->shape.dims[0] / steps),
              units = (int)h->shape.dims[1];
    const cudnnDataType_t type = yk_cudnn_type(h->dtype);
    const cudnnMathType_t math = h->dtype != YK_F32  ? CUDNN_TENSOR_OP_MATH
                                 : desc->limits.tf32 ? CUDNN_DEFAULT_MATH
                                                     : CUDNN_FMA_MATH;
    TRY_RNN(cudnnCreateRNNDescriptor, &p->rnn);
    TRY_RNN(cudnnSetRNNDescriptor_v8, p->rnn, CUDNN_RNN_ALGO_STANDARD, CUDNN_LSTM,
            CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, type, CUDNN_DATA_FLOAT,
            math, GATES * units, units, units, 1, NULL, CUDNN_RNN_PADDED_IO_ENABLED);
    YK_TRY(describe_rows(device, type, steps, samples, GATES * units, &p->x, err));
    YK_TRY(describe_rows(device, type, steps, samples, units, &p->y, err));
    const int dims[] = {1, samples, units}, strides[] = {samples * units, units, 1};
    TRY_RNN(cudnnCreateTensorDescriptor, &p->state);
    TRY_RNN(cudnnSetTensorNdDescriptor, p->state, type, 3, dims, strides);
    TRY_RNN(cudnnCreateTensorDescriptor, &p->matrix);
    TRY_RNN(cudnnCreateTensorDescriptor, &p->bias);
    return YK_OK;
}

static yk_status find_offsets(yk_cuda_device *device, yk_rnn_plan *p, const char *weights,
                              yk_error *err) {
    for (int i = 0; i < 2 * GATES; i++) {
        void *matrix = NULL, *bias = NULL;
        TRY_RNN(cudnnGetRNNWeightParams, device->cudnn, p->rnn, 0, p->weight_bytes, weights, i,
                p->matrix, &matrix, p->bias, &bias);
        if (matrix == NULL || bias == NULL)
            return yk_fail(err, YK_UNSUPPORTED, "", "cuDNN's RNN lacks its weights number %d", i);
        p->matrix_offsets[i] = (size_t)((char *)matrix - weights);
        p->bias_offsets[i] = (size_t)((char *)bias - weights);
    }
    return YK_OK;
}

/* cuDNN tells where the weights lie only as addresses in a weight space, so one is borrowed. */
static yk_status plan_init(yk_cuda_device *device, const yk_kernel_desc *desc, yk_rnn_plan *p,
                           yk_error *err) {
    yk_backend *backend = &device->backend;
    yk_span weights;
    YK_TRY(describe(device, desc, p, err));
    TRY_RNN(cudnnGetRNNWeightSpaceSize, device->cudnn, p->rnn, &p->weight_bytes);
    TRY_RNN(cudnnGetRNNTempSpaceSizes, device->cudnn, p->rnn, CUDNN_FWD_MODE_TRAINING, p->x,
            &p->work_bytes, &p->reserve_bytes);
    YK_TRY(backend->call->reserve(backend, YK_DEVICE, p->weight_bytes, &weights, err));
    const yk_status status = find_offsets(device, p, weights.at, err);
    backend->call->release(backend, weights);
    return status;
}

yk_status yk_rnn_plan_create(yk_cuda_device *device, const yk_kernel_desc *forward,
                             yk_rnn_plan **out, yk_error *err) {
    YK_ASSERT(forward->op == YK_OP_LSTM);
    yk_rnn_plan *plan = NULL;
    YK_TRY(YK_NEW(plan, 1, err));
    YK_RETURN_OR_DESTROY(plan_init(device, forward, plan, err), plan, out, yk_rnn_plan_destroy);
}

void yk_rnn_plan_destroy(yk_rnn_plan *p) {
    if (p == NULL) return;
    const cudnnTensorDescriptor_t tensors[] = {p->state, p->matrix, p->bias};
    for (size_t i = 0; i < YK_COUNT(tensors); i++)
        if (tensors[i] != NULL) cudnnDestroyTensorDescriptor(tensors[i]);
    if (p->x != NULL) cudnnDestroyRNNDataDescriptor(p->x);
    if (p->y != NULL) cudnnDestroyRNNDataDescriptor(p->y);
    if (p->rnn != NULL) cudnnDestroyRNNDescriptor(p->rnn);
    yk_free(p);
}

size_t yk_rnn_plan_workspace_bytes(const yk_rnn_plan *plan) {
    return yk_round_up(plan->weight_bytes, YK_ALIGNMENT) + plan->work_bytes;
}

size_t yk_rnn_plan_saved_bytes(const yk_rnn_plan *plan) { return plan->reserve_bytes; }

/* The backward operator has no bias, and its result does not depend on one. */
static yk_status pack_weights(yk_cuda_device *device, const yk_rnn_plan *p,
                              const yk_kernel_desc *desc, const yk_operands *operands,
                              yk_error *err) {
    const bool is_forward = desc->op == YK_OP_LSTM;
    const int w = is_forward ? 1 : 3;
    cudaStream_t stream = device->streams[YK_COMPUTE];
    char *space = operands->workspace;
    TRY_CUDA(cudaMemsetAsync, space, 0, p->weight_bytes, stream);
    for (int i = 0; i < GATES; i++) {
        const yk_rnn_gate gate = {space + p->matrix_offsets[i],
                                  space + p->matrix_offsets[GATES + i], space + p->bias_offsets[i]};
        TRY_CUDA(yk_cuda_pack_rnn_gate, desc->outputs[0].dtype, gate, i, &desc->inputs[w],
                 operands->inputs[w], is_forward ? operands->inputs[2] : NULL, stream);
    }
    return YK_OK;
}

/* A NULL state is zeros going in, and unwanted coming out. cuDNN 9 takes the
 * samples' lengths from the descriptors alone. */
yk_status yk_rnn_plan_run(yk_cuda_device *device, const yk_rnn_plan *p, const yk_kernel_desc *desc,
                          const yk_operands *operands, yk_error *err) {
    char *weights = operands->workspace,
         *work = weights + yk_round_up(p->weight_bytes, YK_ALIGNMENT);
    YK_TRY(pack_weights(device, p, desc, operands, err));
    if (desc->op == YK_OP_LSTM) {
        TRY_RNN(cudnnRNNForward, device->cudnn, p->rnn, CUDNN_FWD_MODE_TRAINING, NULL, p->x,
                operands->inputs[0], p->y, operands->outputs[0], p->state, NULL, NULL, p->state,
                NULL, NULL, p->weight_bytes, weights, p->work_bytes, work, p->reserve_bytes,
                operands->outputs[2]);
        return YK_OK;
    }
    const void *dh = operands->inputs[0], *h = operands->inputs[4];
    TRY_RNN(cudnnRNNBackwardData_v8, device->cudnn, p->rnn, NULL, p->y, h, dh, p->x,
            operands->outputs[0], p->state, NULL, NULL, NULL, p->state, NULL, NULL, NULL,
            p->weight_bytes, weights, p->work_bytes, work, p->reserve_bytes,
            (void *)operands->inputs[2]);
    TRY_CUDA(yk_cuda_previous_states, &desc->outputs[1], desc->attributes.steps, h,
             operands->outputs[1], device->streams[YK_COMPUTE]);
    return YK_OK;
}
