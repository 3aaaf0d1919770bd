/* This file fakes cuDNN's descriptors. It checks which attributes each descriptor takes, and in
 * what state it may be used. */
#include <algorithm>
#include <cstdio>

#include "tests/gpu/fake_cuda/descriptor.h"

using namespace emulator;

namespace {

struct Rule {
    cudnnBackendDescriptorType_t owner;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;                        /* 0: any. */
    cudnnBackendDescriptorType_t child{}; /* For an attribute that is a descriptor. */
};

#define KIND(kind) CUDNN_BACKEND_##kind##_DESCRIPTOR
#define VALUE(owner, name, type, count)                                                            \
    { KIND(owner), CUDNN_ATTR_##owner##_##name, CUDNN_TYPE_##type, count }
#define CHILD(owner, name, kind)                                                                   \
    { KIND(owner), CUDNN_ATTR_##owner##_##name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, kind }

/* Every one of these must be set before its owner is finalized. */
std::vector<Rule> list_rules() {
    std::vector<Rule> rules = {
        VALUE(TENSOR, DATA_TYPE, DATA_TYPE, 1),
        VALUE(TENSOR, DIMENSIONS, INT64, 4),
        VALUE(TENSOR, STRIDES, INT64, 4),
        VALUE(TENSOR, UNIQUE_ID, INT64, 1),
        VALUE(TENSOR, BYTE_ALIGNMENT, INT64, 1),
        VALUE(CONVOLUTION, COMP_TYPE, DATA_TYPE, 1),
        VALUE(CONVOLUTION, CONV_MODE, CONVOLUTION_MODE, 1),
        VALUE(CONVOLUTION, SPATIAL_DIMS, INT64, 1),
        VALUE(CONVOLUTION, PRE_PADDINGS, INT64, 2),
        VALUE(CONVOLUTION, POST_PADDINGS, INT64, 2),
        VALUE(CONVOLUTION, DILATIONS, INT64, 2),
        VALUE(CONVOLUTION, FILTER_STRIDES, INT64, 2),
        VALUE(OPERATIONGRAPH, HANDLE, HANDLE, 1),
        VALUE(OPERATIONGRAPH, OPS, BACKEND_DESCRIPTOR, 1),
        VALUE(ENGINEHEUR, MODE, HEUR_MODE, 1),
        CHILD(ENGINEHEUR, OPERATION_GRAPH, KIND(OPERATIONGRAPH)),
        VALUE(EXECUTION_PLAN, HANDLE, HANDLE, 1),
        CHILD(EXECUTION_PLAN, ENGINE_CONFIG, KIND(ENGINECFG)),
        VALUE(VARIANT_PACK, UNIQUE_IDS, INT64, 0),
        VALUE(VARIANT_PACK, DATA_POINTERS, VOID_PTR, 0),
        VALUE(VARIANT_PACK, WORKSPACE, VOID_PTR, 1),
    };
    for (const Direction &d : directions) {
        for (const auto name : {d.alpha, d.beta})
            rules.push_back({d.type, name, CUDNN_TYPE_FLOAT, 1});
        for (const auto name : d.tensors)
            rules.push_back({d.type, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, KIND(TENSOR)});
        rules.push_back({d.type, d.window, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, KIND(CONVOLUTION)});
    }
    return rules;
}

const std::vector<Rule> rules = list_rules();

size_t bytes_of(cudnnBackendAttributeType_t type) {
    const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                         type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    return is_wide ? 8 : 4;
}

Descriptor &descriptor_of(const void *pointer, bool is_final) {
    auto *d = static_cast<Descriptor *>(const_cast<void *>(pointer));
    REQUIRE(is_alive(d), "there is no such descriptor, or it has been destroyed");
    REQUIRE(d->is_final == is_final, is_final ? "it is not finalized" : "it is finalized already");
    return *d;
}

/* A request for 0 elements returns the number that are available. */
int64_t how_many(size_t available, int64_t most) {
    return most == 0 ? int64_t(available) : std::min(most, int64_t(available));
}

template <typename T>
void give(const std::vector<T> &values, int64_t most, int64_t *count, void *into) {
    *count = how_many(values.size(), most);
    if (most > 0) std::copy_n(values.begin(), *count, static_cast<T *>(into));
}

/* Descriptors are given by filling in the caller's, which must be fresh and of the right type. */
void give_engines(const std::vector<int> &list, const Descriptor *graph,
                  cudnnBackendDescriptorType_t type, int64_t most, int64_t *count, void *into) {
    *count = how_many(list.size(), most);
    for (int64_t i = 0; most > 0 && i < *count; i++) {
        Descriptor &d = descriptor_of(static_cast<void **>(into)[i], false);
        REQUIRE(d.type == type, "the receiving descriptor is of the wrong type");
        d.is_final = true;
        d.engine = list[i];
        d.graph = graph;
    }
}

} // namespace

const Descriptor &Descriptor::child(int name) const {
    return descriptor_of(get<void *>(name), true);
}

size_t cudnnGetVersion() { return std::stoul(setting("FAKE_CUDA_CUDNN", "91002")); }
size_t cudnnGetCudartVersion() { return std::stoul(setting("FAKE_CUDA_CUDNN_CUDA", "13")) * 1000; }
void cudnnGetLastErrorString(char *message, size_t max_size) {
    snprintf(message, max_size, "none");
}
const char *cudnnGetErrorString(cudnnStatus_t status) { return "an emulated failure"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    ENTER(CUDNN_STATUS_NOT_INITIALIZED);
    *handle = make<cudnnContext>();
    return CUDNN_STATUS_SUCCESS;
}

#define ENTER_CUDNN(handle)                                                                        \
    ENTER(CUDNN_STATUS_EXECUTION_FAILED);                                                          \
    REQUIRE(is_alive(handle) && (handle)->device == current, "the handle is not the current "      \
                                                             "card's")

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    ENTER_CUDNN(handle);
    finish_device(__func__);
    handle->is_alive = false;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    ENTER_CUDNN(handle);
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
    LOCK();
    auto *made = make<Descriptor>();
    made->type = descriptorType;
    *descriptor = made;
    counts.live_descriptors++;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    LOCK();
    auto *d = static_cast<Descriptor *>(descriptor);
    REQUIRE(is_alive(d), "there is no such descriptor, or it has been destroyed");
    d->is_alive = false;
    d->attributes.clear();
    counts.live_descriptors--;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
    LOCK();
    Descriptor &d = descriptor_of(descriptor, false);
    const auto rule = std::find_if(rules.begin(), rules.end(), [&](const Rule &r) {
        return r.owner == d.type && r.name == attributeName;
    });
    REQUIRE(rule != rules.end(), "the descriptor has no such attribute");
    REQUIRE(attributeType == rule->type, "the attribute is of another type");
    REQUIRE(elementCount == rule->count || rule->count == 0, "the attribute has another length");
    const char *bytes = static_cast<const char *>(arrayOfElements);
    d.attributes[attributeName].assign(bytes, bytes + elementCount * bytes_of(attributeType));
    if (attributeType == CUDNN_TYPE_HANDLE)
        REQUIRE(is_alive(d.get<cudnnHandle_t>(attributeName)), "there is no such handle");
    if (attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR)
        REQUIRE(d.child(attributeName).type == rule->child || rule->child == 0,
                "that is a descriptor of another type");
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    LOCK();
    Descriptor &d = descriptor_of(descriptor, false);
    for (const Rule &rule : rules)
        REQUIRE(rule.owner != d.type || d.attributes.count(rule.name) > 0,
                "an attribute is not set");
    if (d.type == KIND(OPERATIONGRAPH)) check_operation(d.child(CUDNN_ATTR_OPERATIONGRAPH_OPS));
    if (d.type == KIND(EXECUTION_PLAN) &&
        !engines[d.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine].builds)
        return CUDNN_STATUS_NOT_SUPPORTED_SHARED_MEMORY_INSUFFICIENT;
    d.is_final = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
    LOCK();
    const Descriptor &d = descriptor_of(descriptor, true);
#define ASKS(owner, name, of)                                                                      \
    (d.type == KIND(owner) && attributeName == CUDNN_ATTR_##owner##_##name &&                      \
     attributeType == CUDNN_TYPE_##of)
#define RECEIVER requestedElementCount, elementCount, arrayOfElements
    if (ASKS(ENGINEHEUR, RESULTS, BACKEND_DESCRIPTOR)) {
        const Descriptor &graph = d.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
        const auto mode = d.get<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE);
        give_engines(suggest_engines(graph, mode), &graph, KIND(ENGINECFG), RECEIVER);
    } else if (ASKS(ENGINECFG, ENGINE, BACKEND_DESCRIPTOR)) {
        give_engines({d.engine}, d.graph, KIND(ENGINE), RECEIVER);
    } else if (ASKS(ENGINE, GLOBAL_INDEX, INT64)) {
        give<int64_t>({d.engine}, RECEIVER);
    } else if (ASKS(ENGINE, NUMERICAL_NOTE, NUMERICAL_NOTE)) {
        give(engines[d.engine].numerical_notes, RECEIVER);
    } else if (ASKS(ENGINE, BEHAVIOR_NOTE, BEHAVIOR_NOTE)) {
        give(engines[d.engine].behaviour_notes, RECEIVER);
    } else {
        REQUIRE(ASKS(EXECUTION_PLAN, WORKSPACE_SIZE, INT64), "there is no such attribute to get");
        give<int64_t>({workspace_bytes(d.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG))},
                      RECEIVER);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    ENTER_CUDNN(handle);
    const Descriptor &plan = descriptor_of(executionPlan, true);
    const Descriptor &addresses = descriptor_of(variantPack, true);
    REQUIRE(plan.type == KIND(EXECUTION_PLAN) && addresses.type == KIND(VARIANT_PACK),
            "a descriptor is of the wrong type");
    REQUIRE(plan.device == current, "the plan was made for another card");
    check_stream(__func__, handle->stream);
    if (launch_runs_out_of_memory()) return CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return enqueue_convolution(handle->stream, plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG),
                               addresses);
}
