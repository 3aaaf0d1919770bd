/* This file fakes stream capture and CUDA graphs. A captured launch does not run, and keeps the
 * arguments that it had at capture. Only graphs of one stream's kernels and copies are emulated. */
#include <algorithm>
#include <cstring>

#include "tests/gpu/fake_cuda/emulator.h"

using namespace emulator;

struct Graph : Object {
    std::vector<Work> nodes;
    size_t tensor_core_launches = 0;
};

struct CUgraph_st : Graph {};
struct CUgraphExec_st : Graph {};

namespace {

size_t captures_ended, replays;
thread_local size_t launches_captured; /* In the current capture. */

bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

bool is_the_fault(const char *name, size_t count) {
    size_t number = 0;
    return has_fault(name, &number) && count == number;
}

cudaError_t destroy(const char *call, Graph *graph) {
    if (!is_alive(graph)) violation(call, "there is no such graph");
    graph->is_alive = false;
    graph->nodes.clear();
    counts.live_graphs--;
    return cudaSuccess;
}

} // namespace

namespace emulator {

thread_local cudaStream_t capturing;

/* CUDA forbids a capturing thread to allocate, free, register, query or wait. A captured event
 * cannot order or time any work outside its graph. */
void check_call_in_capture(const char *call) {
    static const char *const allowed[] = {
        "enqueue_grid",    "cudaSetDevice",        "cudaMemsetAsync",
        "cudaMemcpyAsync", "cudaStreamEndCapture", "cublasGemm",
        "cudnnBackend",    "cudnnRNNForward",      "cudnnRNNBackward"};
    if (capturing != nullptr &&
        std::none_of(std::begin(allowed), std::end(allowed),
                     [&](const char *name) { return starts_with(call, name); }))
        violation(call, "this thread is capturing a stream");
}

bool add_to_capture(cudaStream_t stream, const Work &work) {
    REQUIRE(capturing == nullptr || capturing == stream,
            "work for another stream would run now, and never at replay");
    if (stream->capture == nullptr) return false;
    REQUIRE(capturing == stream, "another thread is capturing the stream");
    if (!work.computes || !is_the_fault("capture_skips", ++launches_captured))
        stream->capture->nodes.push_back(work);
    return true;
}

void forget_captures() { captures_ended = replays = 0; }

} // namespace emulator

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    ENTER(cudaErrorIllegalAddress);
    check_stream(__func__, stream);
    REQUIRE(mode == cudaStreamCaptureModeThreadLocal,
            "the global mode forbids other threads' calls, and the relaxed mode checks nothing");
    REQUIRE(stream->capture == nullptr, "the stream is being captured already");
    stream->capture = make<CUgraph_st>();
    stream->capture->tensor_core_launches = counts.tensor_core_launches;
    capturing = stream;
    launches_captured = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    LOCK();
    check_stream(__func__, stream);
    REQUIRE(capturing == stream, "this thread is not capturing the stream");
    const bool is_invalidated = is_the_fault("capture_fails", ++captures_ended);
    if (is_the_fault("graph_idle", captures_ended)) stream->capture->nodes.clear();
    /* The libraries counted these when they were called, but only a replay runs them. */
    const size_t at_start = stream->capture->tensor_core_launches;
    stream->capture->tensor_core_launches = counts.tensor_core_launches - at_start;
    counts.tensor_core_launches = at_start;
    *pGraph = is_invalidated ? nullptr : stream->capture;
    counts.live_graphs += !is_invalidated;
    capturing = nullptr;
    stream->capture = nullptr;
    return is_invalidated ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *numNodes) {
    ENTER(cudaErrorIllegalAddress);
    REQUIRE(is_alive(graph) && nodes == nullptr, "there is no such graph, or not emulated");
    *numNodes = graph->nodes.size();
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {
    ENTER(cudaErrorIllegalAddress);
    REQUIRE(is_alive(graph) && graph->device == current, "the graph is not the current card's");
    REQUIRE(flags == 0, "not emulated");
    finish_device(__func__); /* It allocates the card's memory, which may wait for the card. */
    *pGraphExec = make<CUgraphExec_st>();
    (*pGraphExec)->nodes = graph->nodes;
    (*pGraphExec)->tensor_core_launches = graph->tensor_core_launches;
    counts.live_graphs++;
    return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t graphExec, cudaStream_t stream) {
    ENTER(cudaErrorIllegalAddress);
    check_stream(__func__, stream);
    REQUIRE(is_alive(graphExec) && graphExec->device == current, "the graph is not this card's");
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    ENTER(cudaErrorIllegalAddress);
    check_stream(__func__, stream);
    REQUIRE(is_alive(graphExec) && graphExec->device == current, "the graph is not this card's");
    if (is_the_fault("replay_refused", ++replays)) return cudaErrorNotSupported;
    for (const Work &node : graphExec->nodes)
        if (node.computes && launch_runs_out_of_memory()) return cudaErrorMemoryAllocation;
    counts.tensor_core_launches += graphExec->tensor_core_launches;
    for (const Work &node : graphExec->nodes) {
        counts.replayed_launches += node.computes;
        enqueue(stream, node);
    }
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    LOCK();
    return destroy(__func__, graph);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    LOCK();
    return destroy(__func__, graphExec);
}
