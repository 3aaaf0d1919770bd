/* This file fakes cuDNN's RNN, as one LSTM layer in training. Its weights lie in an order of their
 * own, and its reserve space is good for one backward call. With FAKE_CUDA_FAULT=rnn_wrong, the
 * input's gradient is wrong. With no_rnn_library, libcudnn_adv.so.9 is missing. */
#include <dlfcn.h>

#include <algorithm>
#include <cmath>

#include "tests/gpu/fake_cuda/descriptor.h"
#include "tests/gpu/fake_cuda/numbers.h"

using namespace emulator;

namespace {

enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };
enum { SAVED = GATES + 1 }; /* The reserve space has these floats for each unit of each row. */
constexpr size_t WORK_BYTES = 1000;

struct Layer {
    cudnnDataType_t type;
    cudnnMathType_t math;
    size_t inputs, units;

    Array array(const void *at) const {
        const cudaDataType narrow = type == CUDNN_DATA_HALF ? CUDA_R_16F : CUDA_R_16BF;
        return {const_cast<void *>(at), type == CUDNN_DATA_FLOAT ? CUDA_R_32F : narrow};
    }
    size_t bytes(size_t elements) const { return elements * array(nullptr).element_bytes(); }
    size_t width(int part) const { return part < GATES ? inputs : units; }
    /* In elements. The last part comes first, and each has its bias before its matrix. */
    size_t bias(int part) const { return part == 2 * GATES - 1 ? 0 : end(part + 1); }
    size_t matrix(int part) const { return bias(part) + units; }
    size_t end(int part) const { return matrix(part) + units * width(part); }
    float factor(float value) const {
        return type == CUDNN_DATA_FLOAT && math != CUDNN_FMA_MATH ? as_tf32(value) : value;
    }
};

struct Rows {
    cudnnDataType_t type;
    size_t steps, samples, width;

    size_t count() const { return steps * samples; }
};

} // namespace

struct cudnnRNNStruct : Object {
    Layer layer{};
};
struct cudnnRNNDataStruct : Object {
    Rows rows{};
};
struct cudnnTensorStruct : Object {
    cudnnDataType_t type{};
    std::vector<int> dims;
};

namespace {

template <typename T> cudnnStatus_t create(T **out) {
    *out = make<T>();
    counts.live_descriptors++;
    return CUDNN_STATUS_SUCCESS;
}

template <typename T> T &live(T *descriptor) {
    REQUIRE(is_alive(descriptor), "there is no such descriptor, or it has been destroyed");
    return *descriptor;
}

cudnnStatus_t destroy(Object *descriptor) {
    live(descriptor).is_alive = false;
    counts.live_descriptors--;
    return CUDNN_STATUS_SUCCESS;
}

size_t reserve_bytes(const Layer &l, const Rows &rows) {
    return rows.count() * SAVED * l.units * sizeof(float);
}

float sigmoid(float z) { return 1 / (1 + std::exp(-z)); }

/* What the forward and the backward call have in common. */
struct Run {
    Layer l;
    Rows rows;
    Array weights;
    void *work;
    float *reserve;

    float weight(int part, size_t unit, size_t column) const {
        return l.factor(weights.get(l.matrix(part) + unit * l.width(part) + column));
    }
    float &saved(size_t row, int which, size_t unit) const {
        return reserve[(row * SAVED + which) * l.units + unit];
    }
    float cell_before(size_t row, size_t unit) const {
        return row % rows.steps > 0 ? saved(row - 1, GATES, unit) : 0;
    }
};

void forward(const Run &r, Array x, Array y) {
    const Layer &l = r.l;
    for (size_t row = 0; row < r.rows.count(); row++) {
        for (size_t u = 0; u < l.units; u++) {
            for (int g = 0; g < GATES; g++) {
                float z = r.weights.get(l.bias(g) + u) + r.weights.get(l.bias(GATES + g) + u);
                for (size_t i = 0; i < l.inputs; i++)
                    z += r.weight(g, u, i) * l.factor(x.get(row * l.inputs + i));
                for (size_t i = 0; row % r.rows.steps > 0 && i < l.units; i++)
                    z += r.weight(GATES + g, u, i) * l.factor(y.get((row - 1) * l.units + i));
                r.saved(row, g, u) = g == CANDIDATE ? std::tanh(z) : sigmoid(z);
            }
            r.saved(row, GATES, u) = r.saved(row, FORGET, u) * r.cell_before(row, u) +
                                     r.saved(row, INPUT, u) * r.saved(row, CANDIDATE, u);
            y.blend(row * l.units + u, r.saved(row, OUTPUT, u) * std::tanh(r.saved(row, GATES, u)),
                    0);
        }
    }
}

/* Multiplies the gates' gradients by the four matrices that start at `first_part`. */
std::vector<float> pass_back(const Run &r, const std::vector<float> &dz, int first_part) {
    std::vector<float> sums(r.l.width(first_part));
    for (int g = 0; g < GATES; g++)
        for (size_t u = 0; u < r.l.units; u++)
            for (size_t i = 0; i < sums.size(); i++)
                sums[i] += r.l.factor(dz[g * r.l.units + u]) * r.weight(first_part + g, u, i);
    return sums;
}

void backward(const Run &r, Array dy, Array dx, float gain) {
    const size_t units = r.l.units;
    std::vector<float> dh, dcell, dz(GATES * units);
    for (size_t row = r.rows.count(); row-- > 0;) {
        if ((row + 1) % r.rows.steps == 0) dh = dcell = std::vector<float>(units);
        for (size_t u = 0; u < units; u++) {
            const float i = r.saved(row, INPUT, u), f = r.saved(row, FORGET, u),
                        g = r.saved(row, CANDIDATE, u), o = r.saved(row, OUTPUT, u);
            const float squashed = std::tanh(r.saved(row, GATES, u));
            const float total = dy.get(row * units + u) + dh[u];
            const float dc = dcell[u] + total * o * (1 - squashed * squashed);
            dz[INPUT * units + u] = dc * g * i * (1 - i);
            dz[FORGET * units + u] = dc * r.cell_before(row, u) * f * (1 - f);
            dz[CANDIDATE * units + u] = dc * i * (1 - g * g);
            dz[OUTPUT * units + u] = total * squashed * o * (1 - o);
            dcell[u] = dc * f;
        }
        dh = pass_back(r, dz, GATES);
        const std::vector<float> to_input = pass_back(r, dz, 0);
        for (size_t i = 0; i < to_input.size(); i++)
            dx.blend(row * r.l.inputs + i, gain * to_input[i], 0);
    }
    memset(r.reserve, 0xff, reserve_bytes(r.l, r.rows));
}

struct Buffer {
    const void *at;
    size_t bytes;
};

void check_buffers(const std::vector<Buffer> &buffers) {
    for (const Buffer &b : buffers) {
        REQUIRE(lies_in(current, b.at, b.bytes) && uintptr_t(b.at) % 16 == 0,
                "a buffer is not aligned, or not in the card's memory");
        for (const Buffer &other : buffers)
            REQUIRE(&other == &b || !overlap(b.at, b.bytes, other.at, other.bytes),
                    "two buffers overlap");
    }
}

/* `spaces` are the weight space, the workspace and the reserve space. `outputs` are y, and any dy.
 */
Run check_run(const Layer &l, cudnnRNNDataDescriptor_t xDesc, const void *x,
              cudnnRNNDataDescriptor_t yDesc, const std::vector<const void *> &outputs,
              const std::vector<cudnnTensorDescriptor_t> &states, std::vector<Buffer> spaces) {
    const Rows in = live(xDesc).rows, out = live(yDesc).rows;
    REQUIRE(in.type == l.type && out.type == l.type && in.width == l.inputs &&
                out.width == l.units && in.steps == out.steps && in.samples == out.samples,
            "x and y do not match the RNN");
    for (cudnnTensorDescriptor_t state : states)
        REQUIRE(live(state).type == l.type &&
                    state->dims == std::vector<int>({1, int(in.samples), int(l.units)}),
                "a state does not match the RNN");
    REQUIRE(spaces[0].bytes >= l.bytes(l.end(0)) && spaces[1].bytes >= WORK_BYTES &&
                spaces[2].bytes >= reserve_bytes(l, in),
            "a space is too small");
    const Run run = {l, in, l.array(spaces[0].at), const_cast<void *>(spaces[1].at),
                     static_cast<float *>(const_cast<void *>(spaces[2].at))};
    spaces.push_back({x, l.bytes(in.count() * l.inputs)});
    for (const void *y : outputs) spaces.push_back({y, l.bytes(in.count() * l.units)});
    check_buffers(spaces);
    return run;
}

cudnnStatus_t enqueue_run(cudnnHandle_t handle, const Run &r, const std::function<void()> &work) {
    REQUIRE(is_alive(handle) && handle->device == current, "the handle is not the current card's");
    check_stream(__func__, handle->stream);
    const double products = double(r.rows.count() * GATES * r.l.units * (r.l.inputs + r.l.units));
    const auto run = [=] {
        memset(r.work, 0xff, WORK_BYTES);
        work();
    };
    enqueue(handle->stream, {run, products / cudnn_speed(), true});
    return CUDNN_STATUS_SUCCESS;
}

} // namespace

/* Fake CUDA is one library, so the dynamic loader cannot know it by the name of cuDNN's RNN
 * library. These two answer in the loader's place. They are not exported, so only the backend calls
 * them. */
void *dlopen(const char *file, int mode) noexcept {
    static char library;
    REQUIRE(strcmp(file, "libcudnn_adv.so.9") == 0 && (mode & RTLD_NOLOAD) != 0, "not emulated");
    return has_fault("no_rnn_library") ? nullptr : &library;
}

int dlclose(void *handle) noexcept { return 0; }

// NOLINTBEGIN(bugprone-macro-parentheses)
#define LIFETIME(Name, argument)                                                                   \
    cudnnStatus_t cudnnCreate##Name(cudnn##Name##_t *argument) {                                   \
        LOCK();                                                                                    \
        REQUIRE(!has_fault("no_rnn_library"), "cuDNN 9.10 aborts without libcudnn_adv.so.9");      \
        return create(argument);                                                                   \
    }                                                                                              \
    cudnnStatus_t cudnnDestroy##Name(cudnn##Name##_t argument) {                                   \
        LOCK();                                                                                    \
        return destroy(argument);                                                                  \
    }

LIFETIME(RNNDescriptor, rnnDesc)
LIFETIME(RNNDataDescriptor, rnnDataDesc)
LIFETIME(TensorDescriptor, tensorDesc)
// NOLINTEND(bugprone-macro-parentheses)

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensorDesc,
                                         cudnnDataType_t dataType, int nbDims, const int dimA[],
                                         const int strideA[]) {
    LOCK();
    REQUIRE(nbDims == 3 && strideA[2] == 1 && strideA[1] == dimA[2] &&
                strideA[0] == dimA[1] * dimA[2],
            "a state must have three dimensions, and be packed");
    live(tensorDesc).type = dataType;
    tensorDesc->dims.assign(dimA, dimA + nbDims);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t rnnDesc, cudnnRNNAlgo_t algo,
                                       cudnnRNNMode_t cellMode, cudnnRNNBiasMode_t biasMode,
                                       cudnnDirectionMode_t dirMode, cudnnRNNInputMode_t inputMode,
                                       cudnnDataType_t dataType, cudnnDataType_t mathPrec,
                                       cudnnMathType_t mathType, int32_t inputSize,
                                       int32_t hiddenSize, int32_t projSize, int32_t numLayers,
                                       cudnnDropoutDescriptor_t dropoutDesc, uint32_t auxFlags) {
    LOCK();
    REQUIRE(algo == CUDNN_RNN_ALGO_STANDARD && cellMode == CUDNN_LSTM &&
                biasMode == CUDNN_RNN_DOUBLE_BIAS && dirMode == CUDNN_UNIDIRECTIONAL &&
                inputMode == CUDNN_LINEAR_INPUT && mathPrec == CUDNN_DATA_FLOAT &&
                projSize == hiddenSize && numLayers == 1 && dropoutDesc == nullptr,
            "not emulated");
    REQUIRE(auxFlags == CUDNN_RNN_PADDED_IO_ENABLED, "an unpacked layout needs padded I/O");
    live(rnnDesc).layer = {dataType, mathType, size_t(inputSize), size_t(hiddenSize)};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t rnnDataDesc,
                                        cudnnDataType_t dataType, cudnnRNNDataLayout_t layout,
                                        int maxSeqLength, int batchSize, int vectorSize,
                                        const int seqLengthArray[], void *paddingFill) {
    LOCK();
    REQUIRE(layout == CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED &&
                std::count(seqLengthArray, seqLengthArray + batchSize, maxSeqLength) == batchSize,
            "not emulated");
    live(rnnDataDesc).rows = {dataType, size_t(maxSeqLength), size_t(batchSize),
                              size_t(vectorSize)};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                         size_t *weightSpaceSize) {
    LOCK();
    live(handle);
    const Layer &l = live(rnnDesc).layer;
    *weightSpaceSize = l.bytes(l.end(0));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                        cudnnForwardMode_t fwdMode, cudnnRNNDataDescriptor_t xDesc,
                                        size_t *workSpaceSize, size_t *reserveSpaceSize) {
    LOCK();
    live(handle);
    *workSpaceSize = WORK_BYTES;
    *reserveSpaceSize = fwdMode == CUDNN_FWD_MODE_TRAINING
                            ? reserve_bytes(live(rnnDesc).layer, live(xDesc).rows)
                            : 0;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                      int32_t pseudoLayer, size_t weightSpaceSize,
                                      const void *weightSpace, int32_t linLayerID,
                                      cudnnTensorDescriptor_t mDesc, void **mAddr,
                                      cudnnTensorDescriptor_t bDesc, void **bAddr) {
    LOCK();
    live(handle);
    const Layer &l = live(rnnDesc).layer;
    REQUIRE(pseudoLayer == 0 && linLayerID >= 0 && linLayerID < 2 * GATES,
            "there are no such weights");
    REQUIRE(weightSpaceSize >= l.bytes(l.end(0)), "the weight space is too small");
    check_buffers({{weightSpace, weightSpaceSize}});
    live(mDesc).dims = {1, int(l.units), int(l.width(linLayerID))};
    live(bDesc).dims = {1, int(l.units), 1};
    char *space = static_cast<char *>(const_cast<void *>(weightSpace));
    *mAddr = space + l.bytes(l.matrix(linLayerID));
    *bAddr = space + l.bytes(l.bias(linLayerID));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                              cudnnForwardMode_t fwdMode, const int32_t devSeqLengths[],
                              cudnnRNNDataDescriptor_t xDesc, const void *x,
                              cudnnRNNDataDescriptor_t yDesc, void *y,
                              cudnnTensorDescriptor_t hDesc, const void *hx, void *hy,
                              cudnnTensorDescriptor_t cDesc, const void *cx, void *cy,
                              size_t weightSpaceSize, const void *weightSpace, size_t workSpaceSize,
                              void *workSpace, size_t reserveSpaceSize, void *reserveSpace) {
    ENTER(CUDNN_STATUS_EXECUTION_FAILED);
    REQUIRE(fwdMode == CUDNN_FWD_MODE_TRAINING && !devSeqLengths && !hx && !hy && !cx && !cy,
            "not emulated");
    const Run r = check_run(live(rnnDesc).layer, xDesc, x, yDesc, {y}, {hDesc, cDesc},
                            {{weightSpace, weightSpaceSize},
                             {workSpace, workSpaceSize},
                             {reserveSpace, reserveSpaceSize}});
    return enqueue_run(handle, r, [=] { forward(r, r.l.array(x), r.l.array(y)); });
}

cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                      const int32_t devSeqLengths[], cudnnRNNDataDescriptor_t yDesc,
                                      const void *y, const void *dy, cudnnRNNDataDescriptor_t xDesc,
                                      void *dx, cudnnTensorDescriptor_t hDesc, const void *hx,
                                      const void *dhy, void *dhx, cudnnTensorDescriptor_t cDesc,
                                      const void *cx, const void *dcy, void *dcx,
                                      size_t weightSpaceSize, const void *weightSpace,
                                      size_t workSpaceSize, void *workSpace,
                                      size_t reserveSpaceSize, void *reserveSpace) {
    ENTER(CUDNN_STATUS_EXECUTION_FAILED);
    REQUIRE(!devSeqLengths && !hx && !dhy && !dhx && !cx && !dcy && !dcx, "not emulated");
    const Run r = check_run(live(rnnDesc).layer, xDesc, dx, yDesc, {y, dy}, {hDesc, cDesc},
                            {{weightSpace, weightSpaceSize},
                             {workSpace, workSpaceSize},
                             {reserveSpace, reserveSpaceSize}});
    const float gain = has_fault("rnn_wrong") ? 1.1f : 1;
    return enqueue_run(handle, r, [=] { backward(r, r.l.array(dy), r.l.array(dx), gain); });
}
