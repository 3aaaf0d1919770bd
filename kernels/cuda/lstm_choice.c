/* This file runs an LSTM: by default through lstm.h, and through cuDNN's RNN where that times
 * faster. Each keeps its own state for the backward operator. So the two operators are timed and
 * checked as one problem, for which the tuner gives both the same choice. */
#include <math.h>

#include "base/arithmetic.h"
#include "kernels/cuda/lstm.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/rnn_plan.h"
#include "kernels/cuda/trial.h"
#include "kernels/cuda/tuner.h"

enum { OURS, CUDNN, ALGORITHM_COUNT };

/* `both` takes the forward operator's inputs and dh, and gives both operators' results. */
typedef struct {
    yk_cuda_device *device;
    yk_kernel_desc forward, backward, both;
    yk_rnn_plan *plans[ALGORITHM_COUNT]; /* NULL for ours. */
} layer;

static layer layer_of(yk_cuda_device *device, const yk_kernel_desc *desc) {
    const yk_type h = desc->op == YK_OP_LSTM ? desc->outputs[0] : desc->inputs[0];
    const int64_t rows = h.shape.dims[0], units = h.shape.dims[1];
    const yk_type gates = {h.dtype, .shape = YK_SHAPE(rows, 4 * units)},
                  w = {h.dtype, .shape = YK_SHAPE(4 * units, units)},
                  bias = {YK_F32, .shape = YK_SHAPE(4 * units)}, cells = {YK_F32, .shape = h.shape};
    const yk_attributes attributes = {.steps = desc->attributes.steps};
    return (layer){
        device,
        {YK_OP_LSTM, attributes, 3, 3, {gates, w, bias}, {h, gates, cells}, desc->limits},
        {YK_OP_LSTM_BACKWARD, attributes, 5, 2, {h, gates, cells, w, h}, {gates, h}, desc->limits},
        .both = {YK_OP_LSTM, attributes, 4, 3, {gates, w, bias, h}, {gates, h, h}, desc->limits}};
}

static size_t workspace_bytes(const yk_rnn_plan *plan, const yk_kernel_desc *desc) {
    return plan != NULL ? yk_rnn_plan_workspace_bytes(plan) : yk_lstm_steps_workspace_bytes(desc);
}

static yk_status run(yk_cuda_device *device, const yk_rnn_plan *plan, const yk_kernel_desc *desc,
                     const yk_operands *operands, yk_error *err) {
    return plan != NULL ? yk_rnn_plan_run(device, plan, desc, operands, err)
                        : yk_lstm_steps_run(device, desc, operands, err);
}

static size_t saved_bytes(const layer *l, size_t index) {
    return yk_round_up(index == OURS ? yk_type_bytes(&l->forward.outputs[2])
                                     : yk_rnn_plan_saved_bytes(l->plans[index]),
                       YK_ALIGNMENT);
}

/* A trial's workspace starts with what is saved between the two operators. */
static size_t trial_workspace_bytes(const layer *l, size_t index) {
    return saved_bytes(l, index) + YK_MAX(workspace_bytes(l->plans[index], &l->forward),
                                          workspace_bytes(l->plans[index], &l->backward));
}

static yk_status run_forward(void *context, size_t index, const yk_operands *trial, yk_error *err) {
    const layer *l = context;
    char *saved = trial->workspace;
    const yk_operands operands = {{trial->inputs[0], trial->inputs[1], trial->inputs[2]},
                                  {trial->outputs[1], trial->outputs[0], saved},
                                  saved + saved_bytes(l, index)};
    return run(l->device, l->plans[index], &l->forward, &operands, err);
}

/* The gates' gradient overwrites the gates, as it does in training. */
static yk_status run_both(void *context, size_t index, const yk_operands *trial, yk_error *err) {
    const layer *l = context;
    char *saved = trial->workspace;
    const yk_operands operands = {
        {trial->inputs[3], trial->outputs[0], saved, trial->inputs[1], trial->outputs[1]},
        {trial->outputs[0], trial->outputs[2]},
        saved + saved_bytes(l, index)};
    YK_TRY(run_forward(context, index, trial, err));
    return run(l->device, l->plans[index], &l->backward, &operands, err);
}

static yk_status build(void *context, size_t index, yk_algorithm *out, yk_error *err) {
    layer *l = context;
    if (!yk_rnn_library_is_loaded())
        return yk_fail(err, YK_SYSTEM, "",
                       "%s needs %s, which is not beside libcudnn.so.9 or does not load",
                       YK_RNN_ALGORITHM, YK_RNN_LIBRARY);
    if (l->plans[index] == NULL)
        YK_TRY(yk_rnn_plan_create(l->device, &l->forward, &l->plans[index], err));
    YK_COPY_TEXT(out->name, YK_RNN_ALGORITHM);
    out->workspace_bytes = trial_workspace_bytes(l, index);
    return YK_OK;
}

yk_status yk_cuda_lstm_prepare(yk_cuda_device *device, yk_cuda_kernel *kernel, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    layer l = layer_of(device, desc);
    yk_short_string name = {""};
    YK_APPEND(name.text, "lstm with %d steps", desc->attributes.steps);
    /* A choice that was cached without the RNN must not hold once the library is installed. */
    if (!yk_rnn_library_is_loaded()) YK_APPEND(name.text, " and no RNN library");
    const yk_tuning_problem problem = {
        .name = name.text,
        .desc = l.both,
        .default_algorithm = {YK_OWN_ALGORITHM, trial_workspace_bytes(&l, OURS)},
        .count = ALGORITHM_COUNT,
        .context = &l,
        .build = build,
        .run = run_both,
    };
    size_t index = OURS;
    const yk_status status = yk_tuner_choose(device, &problem, &index, err);
    for (size_t i = 0; i < ALGORITHM_COUNT; i++)
        if (i != index) yk_rnn_plan_destroy(l.plans[i]);
    kernel->rnn = l.plans[index];
    kernel->kernel.workspace_bytes = workspace_bytes(kernel->rnn, desc);
    if (kernel->rnn != NULL && desc->op == YK_OP_LSTM)
        kernel->kernel.saved_bytes = yk_rnn_plan_saved_bytes(kernel->rnn);
    return status;
}

yk_status yk_cuda_lstm_run(yk_cuda_device *device, const yk_cuda_kernel *kernel,
                           const yk_operands *operands, yk_error *err) {
    return run(device, kernel->rnn, &kernel->kernel.desc, operands, err);
}

yk_status yk_cuda_lstm_time(yk_cuda_device *device, const yk_cuda_kernel *kernel, double *seconds,
                            yk_error *err) {
    layer l = layer_of(device, &kernel->kernel.desc);
    const size_t index = kernel->rnn != NULL ? CUDNN : OURS;
    l.plans[index] = kernel->rnn;
    yk_trial *trial = NULL;
    double forward_seconds = 0;
    YK_TRY(yk_trial_create(device, &l.both, trial_workspace_bytes(&l, index), &trial, err));
    yk_status status = yk_trial_time(trial, (yk_trial_subject){run_forward, &l, index}, INFINITY,
                                     &forward_seconds, err);
    *seconds = forward_seconds;
    if (status == YK_OK && kernel->kernel.desc.op == YK_OP_LSTM_BACKWARD) {
        status =
            yk_trial_time(trial, (yk_trial_subject){run_both, &l, index}, INFINITY, seconds, err);
        *seconds -= forward_seconds;
    }
    yk_trial_destroy(trial);
    return status;
}
