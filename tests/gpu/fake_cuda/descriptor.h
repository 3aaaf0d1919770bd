/* This header defines the descriptors and engines of the fake cuDNN, which cudnn.cc and
 * convolution.cc share. */
#pragma once

#include <cudnn.h>

#include <cstring>
#include <map>

#include "tests/gpu/fake_cuda/emulator.h"

struct cudnnContext : emulator::Object {
    cudaStream_t stream = nullptr;
};

namespace emulator {

struct Descriptor : Object {
    cudnnBackendDescriptorType_t type;
    bool is_final = false;
    std::map<cudnnBackendAttributeName_t, std::vector<char>> attributes;
    int engine = -1; /* `engine` and `graph` are set for an engine or its configuration. */
    const Descriptor *graph = nullptr;

    template <typename T> std::vector<T> list(int name) const {
        const std::vector<char> &bytes = attributes.at(cudnnBackendAttributeName_t(name));
        std::vector<T> values(bytes.size() / sizeof(T));
        memcpy(values.data(), bytes.data(), bytes.size());
        return values;
    }

    template <typename T> T get(int name) const { return list<T>(name).at(0); }
    const Descriptor &child(int name) const; /* It must still be alive. */
};

/* The names that one direction of convolution has for its attributes. */
struct Direction {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t alpha, beta, window, tensors[3]; /* x, w, y */
    int output;
};
extern const Direction directions[3];

struct Engine {
    std::vector<cudnnBackendNumericalNote_t> numerical_notes;
    std::vector<cudnnBackendBehaviorNote_t> behaviour_notes;
    double workspace; /* As a multiple of x's size. */
    bool builds;
    double time; /* In nanoseconds for each product. */
};
extern const std::vector<Engine> engines;

/* FAKE_CUDA_CUDNN_SPEED, 1 by default, divides the time of all cuDNN's work. */
inline double cudnn_speed() { return std::stod(setting("FAKE_CUDA_CUDNN_SPEED", "1")); }

void check_operation(const Descriptor &operation);
std::vector<int> suggest_engines(const Descriptor &graph, cudnnBackendHeurMode_t mode);
int64_t workspace_bytes(const Descriptor &configuration);
cudnnStatus_t enqueue_convolution(cudaStream_t stream, const Descriptor &configuration,
                                  const Descriptor &addresses);

} // namespace emulator
