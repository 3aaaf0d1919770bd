/* A plan is built through this chain of cuDNN descriptors:
 *
 *     tensors, convolution ─ operation ─ graph ─ heuristics ─ configurations ─ plan
 *
 * cuDNN does not document which descriptors a plan keeps using, so the whole chain is kept. */
#include "kernels/cuda/conv_plan.h"

#include "base/arithmetic.h"
#include "base/memory.h"
#include "kernels/cuda/tuner.h"

typedef cudnnBackendDescriptor_t descriptor;

enum { MAX_CANDIDATES = 128, DECLARED_ALIGNMENT = 32 };

typedef struct {
    descriptor configuration, plan; /* `plan` is NULL until it is built. */
    yk_algorithm algorithm;
} engine;

struct yk_conv_plan {
    descriptor tensors[YK_CONV_TENSORS], convolution, operation, graph, heuristics;
    engine chosen;
};

/* The engines that the heuristics offer, in their order, while one is being chosen. */
typedef struct {
    yk_cuda_device *device;
    const yk_conv *conv;
    engine engines[MAX_CANDIDATES];
    size_t count, first_guess; /* The first that is acceptable, or `count`. */
    bool needs_more_workspace; /* An engine was rejected only for the size of its workspace. */
} engine_list;

static const int64_t tensor_ids[YK_CONV_TENSORS] = {'x', 'w', 'y'};

#define CREATE(kind, out) TRY_CUDNN(cudnnBackendCreateDescriptor, CUDNN_BACKEND_##kind, out)
#define SET(of, name, type, count, values)                                                         \
    TRY_CUDNN(cudnnBackendSetAttribute, of, name, CUDNN_TYPE_##type, count, values)
#define GET(of, name, type, most, count, values)                                                   \
    TRY_CUDNN(cudnnBackendGetAttribute, of, name, CUDNN_TYPE_##type, most, count, values)

static void destroy_descriptor(descriptor *d) {
    if (*d != NULL) cudnnBackendDestroyDescriptor(*d);
    *d = NULL;
}

static void destroy_engine(engine *e) {
    destroy_descriptor(&e->plan);
    destroy_descriptor(&e->configuration);
}

int yk_conv_tensor_of(yk_op op, int operand) {
    static const int tensors[][3] = {
        [YK_OP_CONV] = {YK_CONV_X, YK_CONV_W, YK_CONV_Y},
        [YK_OP_CONV_BACKWARD_DATA] = {YK_CONV_Y, YK_CONV_W, YK_CONV_X},
        [YK_OP_CONV_BACKWARD_WEIGHT] = {YK_CONV_Y, YK_CONV_X, YK_CONV_W},
    };
    YK_ASSERT(op >= YK_OP_CONV && op <= YK_OP_CONV_BACKWARD_WEIGHT);
    return tensors[op][operand];
}

static yk_status describe_tensor(yk_cuda_device *device, const yk_type *type, int64_t id,
                                 descriptor *out, yk_error *err) {
    const yk_image image = yk_image_of(type);
    const int64_t strides[] = {image.h * image.w * image.c, 1, image.w * image.c, image.c};
    const cudnnDataType_t data_type = yk_cudnn_type(type->dtype);
    CREATE(TENSOR_DESCRIPTOR, out);
    SET(*out, CUDNN_ATTR_TENSOR_DATA_TYPE, DATA_TYPE, 1, &data_type);
    SET(*out, CUDNN_ATTR_TENSOR_DIMENSIONS, INT64, 4, type->shape.dims);
    SET(*out, CUDNN_ATTR_TENSOR_STRIDES, INT64, 4, strides);
    SET(*out, CUDNN_ATTR_TENSOR_UNIQUE_ID, INT64, 1, &id);
    SET(*out, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, INT64, 1, &(int64_t){DECLARED_ALIGNMENT});
    TRY_CUDNN(cudnnBackendFinalize, *out);
    return YK_OK;
}

static yk_status describe_window(yk_cuda_device *device, yk_window window, descriptor *out,
                                 yk_error *err) {
    const int64_t strides[] = {window.stride, window.stride}, dilations[] = {1, 1};
    const int64_t padding[] = {window.padding, window.padding};
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    CREATE(CONVOLUTION_DESCRIPTOR, out);
    SET(*out, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    SET(*out, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &mode);
    SET(*out, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, INT64, 1, &(int64_t){2});
    SET(*out, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, INT64, 2, padding);
    SET(*out, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, INT64, 2, padding);
    SET(*out, CUDNN_ATTR_CONVOLUTION_DILATIONS, INT64, 2, dilations);
    SET(*out, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, INT64, 2, strides);
    TRY_CUDNN(cudnnBackendFinalize, *out);
    return YK_OK;
}

/* Each direction has its own names for the same attributes. */
#define NAME(prefix, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##name
#define DIRECTION(kind, prefix, x, w, y)                                                           \
    {                                                                                              \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR, NAME(prefix, CONV_DESC),          \
            NAME(prefix, ALPHA), NAME(prefix, BETA), {                                             \
            NAME(prefix, x), NAME(prefix, w), NAME(prefix, y)                                      \
        }                                                                                          \
    }

static const struct direction {
    cudnnBackendDescriptorType_t kind;
    cudnnBackendAttributeName_t convolution, alpha, beta, tensors[YK_CONV_TENSORS];
} directions[] = {
    [YK_OP_CONV] = DIRECTION(FORWARD, FORWARD, X, W, Y),
    [YK_OP_CONV_BACKWARD_DATA] = DIRECTION(BACKWARD_DATA, BWD_DATA, DX, W, DY),
    [YK_OP_CONV_BACKWARD_WEIGHT] = DIRECTION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY),
};

static yk_status describe_graph(yk_cuda_device *device, const yk_conv *conv, yk_conv_plan *p,
                                yk_error *err) {
    const struct direction *names = &directions[conv->op];
    YK_TRY(describe_window(device, conv->window, &p->convolution, err));
    TRY_CUDNN(cudnnBackendCreateDescriptor, names->kind, &p->operation);
    for (int i = 0; i < YK_CONV_TENSORS; i++) {
        YK_TRY(describe_tensor(device, &conv->types[i], tensor_ids[i], &p->tensors[i], err));
        SET(p->operation, names->tensors[i], BACKEND_DESCRIPTOR, 1, &p->tensors[i]);
    }
    SET(p->operation, names->convolution, BACKEND_DESCRIPTOR, 1, &p->convolution);
    SET(p->operation, names->alpha, FLOAT, 1, &(float){1});
    SET(p->operation, names->beta, FLOAT, 1, &(float){0});
    TRY_CUDNN(cudnnBackendFinalize, p->operation);

    CREATE(OPERATIONGRAPH_DESCRIPTOR, &p->graph);
    SET(p->graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, &p->operation);
    SET(p->graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, HANDLE, 1, &device->cudnn);
    TRY_CUDNN(cudnnBackendFinalize, p->graph);
    return YK_OK;
}

/* Says whether a numerical note rules an engine out. Results should differ between GPUs only by
 * rounding. In F32, tensor cores mean TF32. Winograd's smallest tile loses about one bit, which
 * only F32 can spare, and it is what makes F32 fast on most cards. */
static bool is_ruled_out(const yk_conv *conv, cudnnBackendNumericalNote_t note) {
    const bool is_wide = conv->types[0].dtype == YK_F32;
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return is_wide && !conv->limits.tf32;
    case CUDNN_NUMERICAL_NOTE_WINOGRAD: return !is_wide;
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC: return conv->limits.deterministic;
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13: return true;
    default: return false;
    }
}

/* An engine that compiles at run time would take seconds for each size of pass, and need NVRTC. */
static yk_status check_notes(yk_cuda_device *device, const yk_conv *conv, descriptor configuration,
                             descriptor details, bool *is_allowed, yk_error *err) {
    enum { MAX_NOTES = 32 }; /* A newer cuDNN may have more than its header. */
    cudnnBackendNumericalNote_t numerical[MAX_NOTES];
    cudnnBackendBehaviorNote_t behaviour[MAX_NOTES];
    int64_t count = 0;
    GET(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &count, &details);
    *is_allowed = true;
    GET(details, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, MAX_NOTES, &count, numerical);
    for (int64_t i = 0; i < count; i++) *is_allowed &= !is_ruled_out(conv, numerical[i]);
    GET(details, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, BEHAVIOR_NOTE, MAX_NOTES, &count, behaviour);
    for (int64_t i = 0; i < count; i++)
        *is_allowed &= behaviour[i] != CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    return YK_OK;
}

/* The heuristics may list one engine several times, with other settings of its knobs. */
static void name_engine(engine *e, descriptor details, size_t place) {
    int64_t count = 0, number = -1;
    cudnnBackendGetAttribute(details, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &count,
                             &number);
    e->algorithm = (yk_algorithm){"", 0};
    YK_APPEND(e->algorithm.name, "cuDNN engine %lld (guess %zu)", (long long)number, place + 1);
}

/* Sets the engine's `plan`, unless the engine is ruled out or cuDNN cannot build a plan from it. */
static yk_status build_engine(engine_list *list, size_t place, yk_error *err) {
    yk_cuda_device *device = list->device;
    engine *e = &list->engines[place];
    descriptor details = NULL;
    bool is_allowed = false;
    destroy_descriptor(&e->plan);
    CREATE(ENGINE_DESCRIPTOR, &details);
    const yk_status status =
        check_notes(device, list->conv, e->configuration, details, &is_allowed, err);
    if (status == YK_OK) name_engine(e, details, place);
    destroy_descriptor(&details);
    if (status != YK_OK || !is_allowed) return status;

    int64_t count = 0, bytes = 0;
    CREATE(EXECUTION_PLAN_DESCRIPTOR, &e->plan);
    SET(e->plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, HANDLE, 1, &device->cudnn);
    SET(e->plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, &e->configuration);
    if (cudnnBackendFinalize(e->plan) != CUDNN_STATUS_SUCCESS) destroy_descriptor(&e->plan);
    else GET(e->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, &count, &bytes);
    e->algorithm.workspace_bytes = (size_t)bytes;
    return YK_OK;
}

static void clear_engines(engine_list *list) {
    for (int i = 0; i < MAX_CANDIDATES; i++) destroy_engine(&list->engines[i]);
    list->count = list->first_guess = 0;
}

static yk_status list_engines(engine_list *list, descriptor heuristics, yk_error *err) {
    yk_cuda_device *device = list->device;
    descriptor configurations[MAX_CANDIDATES];
    int64_t count = 0;
    GET(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 0, &count, NULL);
    const int64_t wanted = YK_MIN(count, MAX_CANDIDATES);
    if (wanted == 0) return YK_OK;
    for (int64_t i = 0; i < wanted; i++) {
        CREATE(ENGINECFG_DESCRIPTOR, &list->engines[i].configuration);
        configurations[i] = list->engines[i].configuration;
    }
    GET(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, wanted, &count,
        configurations);
    list->count = (size_t)YK_MIN(count, wanted);
    return YK_OK;
}

static yk_status find_first_guess(engine_list *list, yk_error *err) {
    for (; list->first_guess < list->count; list->first_guess++) {
        const engine *e = &list->engines[list->first_guess];
        YK_TRY(build_engine(list, list->first_guess, err));
        if (e->plan == NULL) continue;
        if (e->algorithm.workspace_bytes <= list->conv->limits.workspace_bytes) break;
        list->needs_more_workspace = true;
    }
    return YK_OK;
}

static yk_status ask_heuristics(engine_list *list, cudnnBackendHeurMode_t mode, yk_conv_plan *p,
                                yk_error *err) {
    yk_cuda_device *device = list->device;
    clear_engines(list);
    destroy_descriptor(&p->heuristics);
    CREATE(ENGINEHEUR_DESCRIPTOR, &p->heuristics);
    SET(p->heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &p->graph);
    SET(p->heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, HEUR_MODE, 1, &mode);
    const cudnnStatus_t result = cudnnBackendFinalize(p->heuristics);
    if (CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED) return YK_OK;
    YK_TRY(yk_cuda_device_check_cudnn(device, result, "asking cuDNN for engines", err));
    YK_TRY(list_engines(list, p->heuristics, err));
    return find_first_guess(list, err);
}

/* The usual heuristics may offer nothing, or only tensor cores. The fallback has plain engines. */
static yk_status find_engines(engine_list *list, yk_conv_plan *p, yk_error *err) {
    YK_TRY(describe_graph(list->device, list->conv, p, err));
    YK_TRY(ask_heuristics(list, CUDNN_HEUR_MODE_A, p, err));
    if (list->first_guess == list->count)
        YK_TRY(ask_heuristics(list, CUDNN_HEUR_MODE_FALLBACK, p, err));
    if (list->first_guess < list->count) return YK_OK;
    if (list->needs_more_workspace)
        return yk_fail(err, YK_NO_MEMORY, "raise --memory, or lower `slice`",
                       "every engine of cuDNN's needs a workspace of more than %s",
                       yk_size_string(list->conv->limits.workspace_bytes).text);
    return yk_fail(err, YK_UNSUPPORTED, "try another `precision`, or another version of cuDNN",
                   "cuDNN has no engine for it on %s", list->device->backend.description.text);
}

static yk_status execute(yk_cuda_device *device, const engine *e, descriptor addresses,
                         void *const *tensors, void *workspace, yk_error *err) {
    SET(addresses, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, INT64, YK_CONV_TENSORS, tensor_ids);
    SET(addresses, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, VOID_PTR, YK_CONV_TENSORS, tensors);
    SET(addresses, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &workspace);
    TRY_CUDNN(cudnnBackendFinalize, addresses);
    TRY_CUDNN(cudnnBackendExecute, device->cudnn, e->plan, addresses);
    return YK_OK;
}

static yk_status run_engine(yk_cuda_device *device, const engine *e, void *const *tensors,
                            void *workspace, yk_error *err) {
    descriptor addresses = NULL;
    CREATE(VARIANT_PACK_DESCRIPTOR, &addresses);
    const yk_status status = execute(device, e, addresses, tensors, workspace, err);
    destroy_descriptor(&addresses);
    return status;
}

/* The tuner counts its algorithms from the first guess. */
static yk_status build_for_tuner(void *context, size_t index, yk_algorithm *out, yk_error *err) {
    engine_list *list = context;
    const engine *e = &list->engines[list->first_guess + index];
    YK_TRY(build_engine(list, list->first_guess + index, err));
    *out = e->algorithm;
    if (e->plan != NULL) return YK_OK;
    return yk_fail(err, YK_UNSUPPORTED, "", "%s is ruled out, or does not build", out->name);
}

static yk_status run_for_tuner(void *context, size_t index, const yk_operands *operands,
                               yk_error *err) {
    const engine_list *list = context;
    void *tensors[YK_CONV_TENSORS];
    for (int i = 0; i < 3; i++)
        tensors[yk_conv_tensor_of(list->conv->op, i)] =
            i < 2 ? (void *)operands->inputs[i] : operands->outputs[0];
    return run_engine(list->device, &list->engines[list->first_guess + index], tensors,
                      operands->workspace, err);
}

static yk_status take_fastest(engine_list *list, engine *out, yk_error *err) {
    const yk_conv *conv = list->conv;
    engine *from_first_guess = &list->engines[list->first_guess];
    yk_tuning_problem problem = {
        .name = yk_op_name(conv->op),
        .desc = {conv->op, {.window = conv->window}, 2, 1, .limits = conv->limits},
        .default_algorithm = from_first_guess->algorithm,
        .count = list->count - list->first_guess,
        .context = list,
        .build = build_for_tuner,
        .run = run_for_tuner,
    };
    for (int i = 0; i < 3; i++)
        *(i < 2 ? &problem.desc.inputs[i] : problem.desc.outputs) =
            conv->types[yk_conv_tensor_of(conv->op, i)];
    size_t index = 0;
    YK_TRY(yk_tuner_choose(list->device, &problem, &index, err));
    *out = from_first_guess[index];
    from_first_guess[index] = (engine){0};
    return YK_OK;
}

static void destroy_chain(yk_conv_plan *p) {
    descriptor *const made[] = {&p->heuristics, &p->graph, &p->operation, &p->convolution};
    destroy_engine(&p->chosen);
    for (size_t i = 0; i < YK_COUNT(made); i++) destroy_descriptor(made[i]);
    for (int i = 0; i < YK_CONV_TENSORS; i++) destroy_descriptor(&p->tensors[i]);
}

/* To destroy an engine that has run may wait for the GPU, and so a GPU that is lost keeps them. */
yk_status yk_conv_plan_create(yk_cuda_device *device, const yk_conv *conv, yk_conv_plan **out,
                              yk_error *err) {
    engine_list list = {device, .conv = conv};
    yk_conv_plan *plan = NULL;
    YK_TRY(YK_NEW(plan, 1, err));
    yk_status status = find_engines(&list, plan, err);
    const bool may_run = status == YK_OK;
    if (may_run) status = take_fastest(&list, &plan->chosen, err);
    if (!may_run || device->status == YK_OK) {
        clear_engines(&list);
        if (status != YK_OK) destroy_chain(plan);
    }
    if (status == YK_OK) *out = plan;
    else yk_free(plan);
    return status;
}

void yk_conv_plan_destroy(yk_cuda_device *device, yk_conv_plan *plan) {
    if (plan != NULL && device->status == YK_OK) destroy_chain(plan);
    yk_free(plan);
}

size_t yk_conv_plan_workspace_bytes(const yk_conv_plan *plan) {
    return plan->chosen.algorithm.workspace_bytes;
}

const char *yk_conv_plan_engine_name(const yk_conv_plan *plan) {
    return plan->chosen.algorithm.name;
}

yk_status yk_conv_plan_run(yk_cuda_device *device, const yk_conv_plan *plan,
                           void *const tensors[YK_CONV_TENSORS], void *workspace, yk_error *err) {
    return run_engine(device, &plan->chosen, tensors, workspace, err);
}
