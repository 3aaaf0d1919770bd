/* This file fakes cuDNN's convolutions and their engines. The heuristics list first the engines
 * that the backend must reject, and each engine has the defect that its notes declare. The
 * fastest engine that is allowed comes last, so that only timing finds it. These values of
 * FAKE_CUDA_FAULT break that engine:
 *
 *   engine_wrong      its last output is off by 1
 *   engine_idle       it writes nothing
 *   engine_refuses    cuDNN refuses to run it
 *   engine_faults     it faults the card
 *
 * With groups_wrong, every engine gets the last output of a grouped convolution wrong. */
#include <algorithm>
#include <numeric>

#include "tests/gpu/fake_cuda/descriptor.h"
#include "tests/gpu/fake_cuda/numbers.h"

namespace emulator {

#define NAME(name) CUDNN_ATTR_OPERATION_CONVOLUTION_##name
#define DIRECTION(kind, prefix, x, w, y, output)                                                   \
    {                                                                                              \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR, NAME(prefix##_ALPHA),             \
            NAME(prefix##_BETA), NAME(prefix##_CONV_DESC),                                         \
            {NAME(prefix##_##x), NAME(prefix##_##w), NAME(prefix##_##y)}, output                   \
    }

const Direction directions[3] = {DIRECTION(FORWARD, FORWARD, X, W, Y, 2),
                                 DIRECTION(BACKWARD_DATA, BWD_DATA, DX, W, DY, 0),
                                 DIRECTION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY, 1)};

enum { COMPILED, WINOGRAD, GREEDY_CORES, UNBUILDABLE, CORES, PLAIN, FRUGAL, FAST_CORES };

const std::vector<Engine> engines = {
    {{}, {CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION}, 0, true, 0.1},
    {{CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6}, {}, 0, true, 0.1},
    {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE},
     {CUDNN_BEHAVIOR_NOTE_SUPPORTS_CUDA_GRAPH_NATIVE_API},
     40,
     true,
     1},
    {{}, {}, 0, false, 0.1},
    {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, {}, 1, true, 0.8},
    {{}, {}, 5, true, 1},
    {{}, {}, 0, true, 0.99},
    {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, {}, 2, true, 0.5},
};

namespace {

enum { X, W, Y };

struct Tensor {
    std::vector<int64_t> dims, strides;
    int64_t id, alignment;
    Array array;

    size_t elements() const { return dims[0] * dims[1] * dims[2] * dims[3]; }
    size_t bytes() const { return elements() * array.element_bytes(); }
    size_t index(int64_t n, int64_t c, int64_t h, int64_t w) const {
        return n * strides[0] + c * strides[1] + h * strides[2] + w * strides[3];
    }
};

struct Convolution {
    Tensor tensors[3];
    int output;
    std::vector<int64_t> before, after, strides, dilations;
    bool flips;
    float alpha, beta;
};

Tensor read_tensor(const Descriptor &d) {
    const auto type = d.get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
    REQUIRE(type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16,
            "not emulated");
    const cudaDataType narrow = type == CUDNN_DATA_HALF ? CUDA_R_16F : CUDA_R_16BF;
    return {d.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS),
            d.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES),
            d.get<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID),
            d.get<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
            {nullptr, type == CUDNN_DATA_FLOAT ? CUDA_R_32F : narrow}};
}

Convolution read_operation(const Descriptor &operation) {
    const Direction *d = std::find_if(
        directions, directions + 3, [&](const Direction &it) { return it.type == operation.type; });
    REQUIRE(d != directions + 3, "that is no convolution");
    const Descriptor &window = operation.child(d->window);
    REQUIRE(window.get<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT &&
                window.get<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) == 2,
            "it must compute in float, in two dimensions");
    const auto tensor = [&](int i) { return read_tensor(operation.child(d->tensors[i])); };
    return {{tensor(X), tensor(W), tensor(Y)},
            d->output,
            window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
            window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS),
            window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
            window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS),
            window.get<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
                CUDNN_CONVOLUTION,
            operation.get<float>(d->alpha),
            operation.get<float>(d->beta)};
}

Convolution read_graph(const Descriptor *graph) {
    REQUIRE(is_alive(graph), "the operation graph has been destroyed");
    return read_operation(graph->child(CUDNN_ATTR_OPERATIONGRAPH_OPS));
}

/* Calls `visit` for each filter and tap of each output pixel, with the indices into x, w and y. */
template <typename Visit> void each_tap(const Convolution &conv, Visit visit) {
    const Tensor &x = conv.tensors[X], &w = conv.tensors[W], &y = conv.tensors[Y];
    const int64_t filters_in_group = w.dims[0] / (x.dims[1] / w.dims[1]);
    const int64_t rows = w.dims[2], columns = w.dims[3], plane = y.dims[2] * y.dims[3];
    for (int64_t pixel = 0; pixel < y.dims[0] * plane; pixel++) {
        const int64_t n = pixel / plane, p = pixel % plane / y.dims[3], q = pixel % y.dims[3];
        for (int64_t tap = 0; tap < rows * columns; tap++) {
            const int64_t h =
                p * conv.strides[0] - conv.before[0] + tap / columns * conv.dilations[0];
            const int64_t v =
                q * conv.strides[1] - conv.before[1] + tap % columns * conv.dilations[1];
            const int64_t weight = conv.flips ? rows * columns - 1 - tap : tap;
            if (h < 0 || h >= x.dims[2] || v < 0 || v >= x.dims[3]) continue;
            for (int64_t k = 0; k < y.dims[1]; k++)
                visit(x.index(n, k / filters_in_group * w.dims[1], h, v),
                      w.index(k, 0, weight / columns, weight % columns), y.index(n, k, p, q));
        }
    }
}

void add_multiple(float *__restrict sums, const float *__restrict terms, float factor,
                  int64_t count) {
    constexpr int64_t RUN = 8; /* The compiler vectorises only a loop of a known length. */
    int64_t i = 0;
    for (; i + RUN <= count; i += RUN)
        for (int64_t j = 0; j < RUN; j++) sums[i + j] += factor * terms[i + j];
    for (; i < count; i++) sums[i] += factor * terms[i];
}

/* Whichever tensor is the output, each of its elements is a sum of products of the other two. */
void convolve(const Convolution &conv, bool uses_tf32, float gain) {
    std::vector<float> values[3];
    for (int t = 0; t < 3; t++) {
        values[t].resize(conv.tensors[t].elements());
        for (size_t i = 0; t != conv.output && i < values[t].size(); i++)
            values[t][i] =
                uses_tf32 ? as_tf32(conv.tensors[t].array.get(i)) : conv.tensors[t].array.get(i);
    }
    const int out = conv.output;
    const int64_t channels = conv.tensors[W].dims[1];
    each_tap(conv, [&](size_t x_at, size_t w_at, size_t y_at) {
        float *x = &values[X][x_at], *w = &values[W][w_at], &y = values[Y][y_at];
        if (out == Y) y = std::inner_product(x, x + channels, w, y);
        else add_multiple(out == X ? x : w, out == X ? w : x, y, channels);
    });
    for (size_t i = 0; i < values[out].size(); i++)
        conv.tensors[out].array.blend(i, gain * conv.alpha * values[out][i], conv.beta);
}

void bind_addresses(Convolution &conv, const Descriptor &addresses, void *workspace, size_t bytes) {
    const auto ids = addresses.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto pointers = addresses.list<void *>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    REQUIRE(ids.size() == 3 && pointers.size() == 3, "each tensor needs one id and one address");
    for (Tensor &t : conv.tensors) {
        const auto id = std::find(ids.begin(), ids.end(), t.id);
        REQUIRE(id != ids.end(), "a tensor has no address");
        t.array.at = pointers[id - ids.begin()];
        REQUIRE(lies_in(current, t.array.at, t.bytes()), "a tensor is not in the card's memory");
        REQUIRE(uintptr_t(t.array.at) % t.alignment == 0, "a tensor is not aligned as declared");
        REQUIRE(bytes == 0 || !overlap(t.array.at, t.bytes(), workspace, bytes),
                "a tensor overlaps the workspace");
    }
    const Tensor &out = conv.tensors[conv.output];
    for (const Tensor &t : conv.tensors)
        REQUIRE(&t == &out || !overlap(t.array.at, t.bytes(), out.array.at, out.bytes()),
                "the output overlaps an input");
    REQUIRE(bytes == 0 || (lies_in(current, workspace, bytes) && uintptr_t(workspace) % 128 == 0),
            "the workspace is not aligned, or not in the card's memory");
}

} // namespace

/* The real cuDNN accepts some of these mistakes, and is then slow or wrong. */
void check_operation(const Descriptor &operation) {
    const Convolution conv = read_operation(operation);
    const Tensor &x = conv.tensors[X], &w = conv.tensors[W], &y = conv.tensors[Y];
    for (const Tensor &t : conv.tensors) {
        const auto &d = t.dims;
        REQUIRE(*std::min_element(d.begin(), d.end()) > 0, "a tensor is empty");
        REQUIRE(t.strides == std::vector<int64_t>({d[1] * d[2] * d[3], 1, d[1] * d[3], d[1]}),
                "a tensor is not packed channels-last");
        REQUIRE(t.array.type == x.array.type, "the tensors are of different types");
        REQUIRE(t.alignment >= 16, "the fast engines want an alignment of 16");
    }
    REQUIRE(x.id != w.id && w.id != y.id && x.id != y.id, "two tensors have one id");
    REQUIRE(x.dims[0] == y.dims[0] && x.dims[1] % w.dims[1] == 0 &&
                w.dims[0] % (x.dims[1] / w.dims[1]) == 0 && w.dims[0] == y.dims[1],
            "the numbers of samples or channels do not match");
    for (int axis = 0; axis < 2; axis++) {
        const int64_t extent = x.dims[2 + axis] + conv.before[axis] + conv.after[axis] -
                               (w.dims[2 + axis] - 1) * conv.dilations[axis] - 1;
        REQUIRE(conv.strides[axis] > 0 && extent >= 0 &&
                    y.dims[2 + axis] == extent / conv.strides[axis] + 1,
                "the output is of the wrong size");
    }
}

std::vector<int> suggest_engines(const Descriptor &graph, cudnnBackendHeurMode_t mode) {
    const cudaDataType type = read_graph(&graph).tensors[X].array.type;
    const int sm = devices[graph.device].sm;
    if (type == CUDA_R_16BF && sm < 80) return {};
    if (mode == CUDNN_HEUR_MODE_FALLBACK) return {PLAIN, FRUGAL};
    if (sm < (type == CUDA_R_16F ? 70 : 80)) return {};
    return {COMPILED, WINOGRAD, GREEDY_CORES, UNBUILDABLE, CORES, FAST_CORES};
}

int64_t workspace_bytes(const Descriptor &configuration) {
    const size_t x_bytes = read_graph(configuration.graph).tensors[X].bytes();
    return int64_t(engines[configuration.engine].workspace * double(x_bytes));
}

cudnnStatus_t enqueue_convolution(cudaStream_t stream, const Descriptor &configuration,
                                  const Descriptor &addresses) {
    const int engine = configuration.engine;
    REQUIRE(engine != COMPILED, "there is no NVRTC");
    Convolution conv = read_graph(configuration.graph);
    void *workspace = addresses.get<void *>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    const size_t bytes = workspace_bytes(configuration);
    bind_addresses(conv, addresses, workspace, bytes);

    const bool uses_cores = engine == GREEDY_CORES || engine == CORES || engine == FAST_CORES;
    const bool uses_tf32 = uses_cores && conv.tensors[X].array.type == CUDA_R_32F;
    const double products = double(conv.tensors[Y].elements()) *
                            double(conv.tensors[W].elements()) / double(conv.tensors[W].dims[0]);
    const auto breaks = [&](const char *fault) { return engine == FAST_CORES && has_fault(fault); };
    const bool has_groups = conv.tensors[X].dims[1] != conv.tensors[W].dims[1];
    const bool is_wrong = breaks("engine_wrong") || (has_groups && has_fault("groups_wrong"));
    const bool is_idle = breaks("engine_idle"), faults = breaks("engine_faults");
    if (breaks("engine_refuses")) return CUDNN_STATUS_EXECUTION_FAILED;
    size_t kernel_bytes = 0;
    if (!current_device().has_convolved && has_fault("kernel_memory", &kernel_bytes))
        current_device().free_bytes -= kernel_bytes;
    current_device().has_convolved = true;
    counts.tensor_core_launches += uses_cores;
    const auto run = [=, device = stream->device] {
        const Tensor &out = conv.tensors[conv.output];
        memset(workspace, 0xff, bytes);
        if (!is_idle) convolve(conv, uses_tf32, engine == WINOGRAD ? 1.01f : 1);
        if (is_wrong) out.array.blend(out.elements() - 1, 1, 1);
        devices[device].has_faulted |= faults;
    };
    enqueue(stream, {run, products * engines[engine].time / cudnn_speed(), true});
    return CUDNN_STATUS_SUCCESS;
}

} // namespace emulator
