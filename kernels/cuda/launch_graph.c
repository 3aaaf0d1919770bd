/* A worker can do without CUDA graphs. So a call that fails in this file does not fail the backend
 * permanently, as it does elsewhere. If the GPU has really faulted, its next call fails too. */
#include "kernels/cuda/launch_graph.h"

#include "base/arithmetic.h"
#include "base/memory.h"
#include "kernels/cuda/fault_notes.h"
#include "kernels/cuda/ops.h"

/* Graphs take the GPU's memory from the headroom that the plan left. They leave this much of it. */
#define SPARE_BYTES (128 * YK_MIB)

typedef struct {
    yk_launch_graph graph;
    cudaGraphExec_t executable;
} cuda_graph;

/* Undoes a permanent failure that happened since the device was entered. */
static yk_status as_refusal(yk_cuda_device *device, yk_status status) {
    device->status = YK_OK;
    return status == YK_OK || status == YK_NO_MEMORY ? status : YK_UNSUPPORTED;
}

static yk_status check_spare_memory(yk_cuda_device *device, yk_error *err) {
    size_t available = 0, total = 0;
    TRY_CUDA(cudaMemGetInfo, &available, &total);
    if (available >= SPARE_BYTES) return YK_OK;
    return yk_fail(err, YK_NO_MEMORY, "", "cuda:%d has only %s free for CUDA graphs",
                   device->ordinal, yk_size_string(available).text);
}

/* Under capture, cuBLAS allocates a workspace for every graph unless it is given one. The sizes are
 * those that NVIDIA recommends. */
static yk_status give_cublas_a_workspace(yk_cuda_device *device, yk_error *err) {
    yk_span *workspace = &device->cublas_workspace;
    if (workspace->at == NULL)
        YK_TRY(device->backend.call->reserve(&device->backend, YK_DEVICE,
                                             (device->sm_major >= 9 ? 32 : 4) * YK_MIB, workspace,
                                             err));
    TRY_CUBLAS(cublasSetWorkspace, device->cublas, workspace->at, workspace->size_bytes);
    return YK_OK;
}

/* The thread-local mode lets other threads go on calling CUDA. A capture must be ended even after a
 * failure, or the stream would stay unusable. */
static yk_status capture_stream(yk_cuda_device *device, const yk_launch *launches, size_t count,
                                cudaGraph_t *out, yk_error *err) {
    cudaStream_t stream = device->streams[YK_COMPUTE];
    TRY_CUDA(cudaStreamBeginCapture, stream, cudaStreamCaptureModeThreadLocal);
    yk_status status = YK_OK;
    for (size_t i = 0; status == YK_OK && i < count; i++)
        status = yk_cuda_launch(&device->backend, launches[i].kernel, &launches[i].operands, err);
    const cudaError_t result = cudaStreamEndCapture(stream, out);
    if (status == YK_OK)
        return yk_cuda_device_check_cuda(device, result, "cudaStreamEndCapture", err);
    cudaGetLastError(); /* Clears the error, which a library could mistake for its own. */
    return status;
}

/* Uploading now keeps the graph's first replay from allocating memory in a task. */
static yk_status instantiate(yk_cuda_device *device, cudaGraph_t captured, cuda_graph *graph,
                             yk_error *err) {
    cudaGraphExec_t executable = NULL;
    TRY_CUDA(cudaGraphGetNodes, captured, NULL, &graph->graph.node_count);
    TRY_CUDA(cudaGraphInstantiateWithFlags, &executable, captured, 0);
    graph->executable = executable;
    TRY_CUDA(cudaGraphUpload, executable, device->streams[YK_COMPUTE]);
    return YK_OK;
}

/* Setting cuBLAS's stream gives it back its own workspace, for the launches outside graphs. */
static yk_status graph_init(yk_cuda_device *device, const yk_launch *launches, size_t count,
                            cuda_graph *graph, yk_error *err) {
    cudaGraph_t captured = NULL;
    YK_TRY(check_spare_memory(device, err));
    YK_TRY(give_cublas_a_workspace(device, err));
    yk_status status = capture_stream(device, launches, count, &captured, err);
    if (status == YK_OK) status = instantiate(device, captured, graph, err);
    if (captured != NULL) cudaGraphDestroy(captured);
    TRY_CUBLAS(cublasSetStream, device->cublas, device->streams[YK_COMPUTE]);
    return status;
}

yk_status yk_cuda_capture(yk_backend *backend, const yk_launch *launches, size_t count,
                          yk_launch_graph **out, yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    cuda_graph *graph = NULL;
    YK_TRY(yk_cuda_device_enter(device, err));
    if (!device->may_capture && yk_fault_note_find(device, YK_TRYING_GRAPHS, err))
        return YK_UNSUPPORTED;
    device->may_capture = true;
    YK_TRY(YK_NEW(graph, 1, err));
    const yk_status status = as_refusal(device, graph_init(device, launches, count, graph, err));
    if (status == YK_OK) *out = &graph->graph;
    else yk_cuda_discard_graph(backend, &graph->graph);
    return status;
}

yk_status yk_cuda_replay(yk_backend *backend, const yk_launch_graph *graph, yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    YK_TRY(yk_cuda_device_resume(device, err));
    const cudaError_t result =
        cudaGraphLaunch(((const cuda_graph *)graph)->executable, device->streams[YK_COMPUTE]);
    return as_refusal(device, yk_cuda_device_check_cuda(device, result, "cudaGraphLaunch", err));
}

void yk_cuda_note_graph_fault(yk_backend *backend, yk_error *err) {
    yk_fault_note_leave((yk_cuda_device *)backend, YK_TRYING_GRAPHS, err);
}

void yk_cuda_discard_graph(yk_backend *backend, yk_launch_graph *graph) {
    yk_error ignored;
    if (graph == NULL) return;
    cudaGraphExec_t executable = ((cuda_graph *)graph)->executable;
    if (executable != NULL && yk_cuda_device_enter((yk_cuda_device *)backend, &ignored) == YK_OK)
        cudaGraphExecDestroy(executable);
    yk_free(graph);
}
