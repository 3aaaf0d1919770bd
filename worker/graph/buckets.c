#include "worker/graph/buckets.h"

size_t yk_parameter_stride(size_t size_bytes) {
    return yk_round_up(size_bytes, YK_PARAMETER_ALIGNMENT);
}

static size_t stride_of(const yk_graph *graph, size_t parameter) {
    return yk_parameter_stride(yk_tensor_bytes(&graph->parameters[parameter].tensor));
}

static size_t bytes_before(const yk_graph *graph, size_t parameter) {
    size_t total = 0;
    for (size_t i = 0; i < parameter; i++) total += stride_of(graph, i);
    return total;
}

size_t yk_parameter_bytes(const yk_graph *graph) {
    return yk_round_up(bytes_before(graph, graph->parameter_count), YK_ALIGNMENT);
}

/* No computing overlaps the first bucket's round trip, since its gradients are the last to leave
 * and its weights are the first to be needed. So it is small, and later buckets double in size. */
static size_t bucket_limit(const yk_graph *graph, size_t first) {
    const size_t total = yk_parameter_bytes(graph);
    const size_t wanted = YK_MAX(bytes_before(graph, first), total / 64);
    return YK_MIN(wanted, YK_MIN(total / 4, 25 * YK_MIB));
}

/* Buckets save calls to a GPU's driver. On the host they would only delay the network. A layer's
 * vectors, such as its bias or its BatchNorm's, stay with the weights before them. So do the
 * model's last layers, if they are so small that they hardly delay the bucket before them. */
yk_range yk_bucket_from(const yk_graph *graph, const yk_backend *backend, size_t first) {
    YK_ASSERT(first < graph->parameter_count);
    if (backend->is_host) return (yk_range){first, 1};
    const size_t limit = bucket_limit(graph, first);
    size_t end = first + 1;
    size_t bytes = stride_of(graph, first);
    for (; end < graph->parameter_count; bytes += stride_of(graph, end++))
        if (bytes + stride_of(graph, end) > limit && graph->parameters[end].tensor.shape.rank > 1)
            break;
    const size_t rest = bytes_before(graph, graph->parameter_count) - bytes_before(graph, end);
    if (rest <= bytes / 64) end = graph->parameter_count;
    return (yk_range){first, end - first};
}
