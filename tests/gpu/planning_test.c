/* This test has the real cuDNN plan our convolutions, with no GPU. It wraps
 * cudnnBackendSetAttribute to pass a description of a GPU where the backend passes its handle. A
 * plan shows that cuDNN accepts our request and has an engine for it, but says nothing about
 * results. */
#include <stdio.h>
#include <string.h>

#include "kernels/cuda/conv_plan.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/rnn_plan.h"
#include "tests/conformance/operands.h"
#include "tests/support/check.h"

typedef struct {
    /* Threads and shared memory are per multiprocessor. */
    int sm, processors, threads, shared_kib, l2_kib;
} device_profile;

static cudnnBackendDescriptor_t profile, last_configuration;

// NOLINTBEGIN(bugprone-reserved-identifier)
__typeof__(cudnnBackendSetAttribute) __real_cudnnBackendSetAttribute,
    __wrap_cudnnBackendSetAttribute;

cudnnStatus_t __wrap_cudnnBackendSetAttribute(cudnnBackendDescriptor_t of,
                                              cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t count,
                                              const void *values) {
    const cudnnBackendAttributeType_t descriptor = CUDNN_TYPE_BACKEND_DESCRIPTOR;
    if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
        return __real_cudnnBackendSetAttribute(of, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, descriptor,
                                               1, &profile);
    if (name == CUDNN_ATTR_ENGINEHEUR_MODE)
        __real_cudnnBackendSetAttribute(of, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, descriptor, 1,
                                        &profile);
    if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
        last_configuration = *(const cudnnBackendDescriptor_t *)values;
    return __real_cudnnBackendSetAttribute(of, name, type, count, values);
}
// NOLINTEND(bugprone-reserved-identifier)

#define assert_cudnn(call) assert_int_equal(call, CUDNN_STATUS_SUCCESS)

static void take_profile(device_profile device) {
    char json[1024] = "";
    YK_APPEND(json,
              "{\"deviceVer\": %d, \"multiProcessorCount\": %d, \"maxThreadsPerSM\": %d,"
              " \"maxSharedMemoryPerBlockOptin\": %d, \"l2CacheSize\": %d,"
              " \"reservedSharedMemoryPerBlock\": %d, \"driverVer\": %d, \"warpSize\": 32,"
              " \"regsPerBlock\": 65536, \"maxRegistersPerSM\": 65536, \"maxCtasPerSM\": 16,"
              " \"maxThreadsPerBlock\": 1024, \"maxSharedMemoryPerBlock\": 49152,"
              " \"totalGlobalMem\": 12000000000, \"smClockRateKHz\": 1600000,"
              " \"memClockRateKHz\": 5000000, \"supportCoopLaunch\": 1, \"pciDeviceId\": 0,"
              " \"isTccDriver\": 0, \"cudaDeviceId\": 0, \"deviceName\": \"profile\","
              " \"maxGridSize\": [2147483647, 65535, 65535], \"maxBlockSize\": [1024, 1024, 64]}",
              10 * device.sm, device.processors, device.threads, device.shared_kib << 10,
              device.l2_kib << 10, device.sm >= 80 ? 1024 : 0, CUDART_VERSION);
    assert_cudnn(cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &profile));
    assert_cudnn(cudnnBackendSetAttribute(profile, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                          CUDNN_TYPE_CHAR, (int64_t)strlen(json), json));
    assert_cudnn(cudnnBackendFinalize(profile));
}

static bool last_plan_has_tensor_cores(void) {
    cudnnBackendDescriptor_t engine = NULL;
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = 0;
    assert_cudnn(cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
    assert_cudnn(cudnnBackendGetAttribute(last_configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                                          CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine));
    assert_cudnn(cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                          CUDNN_TYPE_NUMERICAL_NOTE, YK_COUNT(notes), &count,
                                          notes));
    cudnnBackendDestroyDescriptor(engine);
    while (count-- > 0)
        if (notes[count] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return true;
    return false;
}

static size_t plan_count;

/* Returns whether the engine uses tensor cores. */
static bool plan(const conformance_case *c, yk_precision precision, size_t workspace_bytes,
                 bool deterministic) {
    yk_cuda_device device = {0};
    yk_cuda_kernel kernel = {.kernel.desc = conformance_describe(c, precision)};
    kernel.kernel.desc.limits.workspace_bytes = workspace_bytes;
    kernel.kernel.desc.limits.deterministic = deterministic;
    require(yk_cuda_conv_prepare(&device, &kernel, test_error) == YK_OK, "%s (%s) in %s: %s",
            c->name, yk_op_name(c->op), yk_precision_name(precision), test_error->cause);
    assert_true(yk_conv_plan_workspace_bytes(kernel.plan) <= workspace_bytes);
    assert_null(strchr(yk_conv_plan_engine_name(kernel.plan), '-')); /* It has a number. */
    const bool has_cores = last_plan_has_tensor_cores();
    assert_false(has_cores && precision == YK_PRECISION_FP32);
    yk_conv_plan_destroy(&device, kernel.plan);
    plan_count++;
    return has_cores;
}

typedef struct {
    const char *name;
    int64_t n, c, side, k;
    yk_window window;
} layer;

static const layer layers[] = {
    {"quickstart 1", 128, 1, 28, 16, {3, 1, 1}}, {"quickstart 2", 32, 16, 14, 32, {3, 1, 1}},
    {"colour", 1024, 3, 32, 128, {3, 1, 1}},     {"stem", 64, 3, 224, 64, {7, 2, 3}},
    {"deep", 1024, 256, 8, 512, {3, 1, 1}},      {"wide", 64, 64, 56, 64, {3, 1, 1}},
    {"strided", 64, 128, 28, 256, {3, 2, 1}},    {"pointwise", 64, 256, 56, 64, {1, 1, 0}},
};

static void plan_layer(const layer *l, yk_precision precision, bool expects_cores) {
    const int64_t side = (l->side + 2 * l->window.padding - l->window.size) / l->window.stride + 1;
    const yk_type x = {ACTIVATION, YK_CHANNELS_LAST, YK_SHAPE(l->n, l->c, l->side, l->side)};
    const yk_type y = {ACTIVATION, YK_CHANNELS_LAST, YK_SHAPE(l->n, l->k, side, side)};
    const yk_type w = {YK_F32, YK_ROW_MAJOR, YK_SHAPE(l->k, l->c, l->window.size, l->window.size)};
    const yk_attributes attributes = {.to = x, .window = l->window};
    const conformance_case directions[] = {
        {l->name, YK_OP_CONV, attributes, .inputs = {x, w}},
        {l->name, YK_OP_CONV_BACKWARD_DATA, attributes, .inputs = {y, w}},
        {l->name, YK_OP_CONV_BACKWARD_WEIGHT, attributes, .inputs = {y, x}},
    };
    /* Where a layer is bound by memory, cuDNN's own first choice may be a plain engine. */
    expects_cores &= l->c >= 64 && l->window.size > 1;
    for (const conformance_case *c = directions; c < directions + 3; c++) {
        const bool has_cores = plan(c, precision, YK_GIB, false);
        require(has_cores || !expects_cores, "%s (%s) in %s has no tensor cores", l->name,
                yk_op_name(c->op), yk_precision_name(precision));
        plan(c, precision, 0, false);
        if (precision != YK_PRECISION_FP16)
            plan(c, precision, YK_DETERMINISTIC_WORKSPACE_BYTES, true);
    }
}

/* On a real GPU, the conformance cases should use the kind of engine that large layers get. For
 * TF32, cuDNN finds the cases too small on some GPUs, and only yoke-gpu-check's training job covers
 * that kind. */
static void plan_conformance_cases(yk_precision precision, bool expects_cores) {
    bool has_cores[YK_OP_COUNT] = {false};
    for (size_t i = 0; i < conformance_case_count; i++)
        if (strncmp(conformance_cases[i].name, "conv", 4) == 0)
            has_cores[conformance_cases[i].op] |=
                plan(&conformance_cases[i], precision, 256 * YK_MIB, false);
    for (yk_op op = YK_OP_CONV; expects_cores && op <= YK_OP_CONV_BACKWARD_WEIGHT; op++)
        require(has_cores[op], "no case of %s in %s uses tensor cores", yk_op_name(op),
                yk_precision_name(precision));
}

/* These are the grouped convolutions that are timed against our depthwise kernels. */
static void plan_depthwise(yk_precision precision, yk_window window) {
    const yk_dtype dtype = yk_activation_dtype(precision);
    const int64_t side = 28 / window.stride;
    yk_conv conv = {.window = window,
                    .types = {{dtype, YK_CHANNELS_LAST, YK_SHAPE(64, 144, 28, 28)},
                              {dtype, YK_CHANNELS_LAST, YK_SHAPE(144, 1, window.size, window.size)},
                              {dtype, YK_CHANNELS_LAST, YK_SHAPE(64, 144, side, side)}},
                    .limits = {precision == YK_PRECISION_TF32, .workspace_bytes = YK_GIB}};
    for (conv.op = YK_OP_CONV; conv.op <= YK_OP_CONV_BACKWARD_WEIGHT; conv.op++, plan_count++) {
        yk_cuda_device device = {0};
        yk_conv_plan *made = NULL;
        assert_ok(yk_conv_plan_create(&device, &conv, &made, test_error));
        yk_conv_plan_destroy(&device, made);
    }
}

static void plan_for(device_profile device) {
    if (device.sm < 75 && cudnnGetVersion() >= 91100) skip();
    take_profile(device);
    plan_count = 0;
    for (yk_precision precision = 0; precision < YK_PRECISION_AUTO; precision++) {
        if (device.sm < 80 && (precision == YK_PRECISION_TF32 || precision == YK_PRECISION_BF16))
            continue;
        plan_conformance_cases(precision,
                               device.sm >= 70 && yk_activation_dtype(precision) != YK_F32);
        plan_depthwise(precision, (yk_window){3, 1, 1});
        plan_depthwise(precision, (yk_window){5, 2, 2});
        for (size_t i = 0; i < YK_COUNT(layers); i++)
            plan_layer(&layers[i], precision, device.sm >= 70 && precision != YK_PRECISION_FP32);
    }
    printf("cuDNN %zu made %zu plans for sm_%d\n", cudnnGetVersion(), plan_count, device.sm);
    cudnnBackendDestroyDescriptor(profile);
}

TEST(sm_60) { plan_for((device_profile){60, 56, 2048, 48, 4096}); }
TEST(sm_61) { plan_for((device_profile){61, 28, 2048, 48, 2816}); }
TEST(sm_70) { plan_for((device_profile){70, 80, 2048, 96, 6144}); }
TEST(sm_75) { plan_for((device_profile){75, 40, 1024, 64, 4096}); }
TEST(sm_80) { plan_for((device_profile){80, 108, 2048, 163, 40960}); }
TEST(sm_86) { plan_for((device_profile){86, 28, 1536, 99, 3072}); }
TEST(sm_90) { plan_for((device_profile){90, 132, 2048, 227, 51200}); }

/* The first call that needs a GPU comes after every descriptor has been accepted. cuDNN 9.10 has no
 * RNN in bf16, and must say so in the way that leaves the LSTM to Yoke's kernels. */
TEST(an_rnn_is_described) {
    for (yk_precision precision = 0; precision < YK_PRECISION_AUTO; precision++) {
        const yk_kernel_desc desc = {
            YK_OP_LSTM,
            {.steps = 64},
            .outputs = {{yk_activation_dtype(precision), .shape = YK_SHAPE(32 * 64, 256)}},
            .limits.tf32 = precision == YK_PRECISION_TF32};
        const yk_status status =
            yk_rnn_plan_create(&(yk_cuda_device){0}, &desc, &(yk_rnn_plan *){NULL}, test_error);
        const bool may_be_refused = precision == YK_PRECISION_BF16 && cudnnGetVersion() < 91900;
        if (may_be_refused && status == YK_UNSUPPORTED) continue;
        assert_fails(status, YK_SYSTEM, "cudnnGetRNNWeightSpaceSize");
    }
}

TEST_MAIN(RUN(an_rnn_is_described), RUN(sm_60), RUN(sm_61), RUN(sm_70), RUN(sm_75), RUN(sm_80),
          RUN(sm_86), RUN(sm_90))
