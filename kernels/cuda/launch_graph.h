/* This module implements `capture`, `replay`, `note_graph_fault` and `discard_graph` of
 * yk_backend_vtable, with CUDA graphs. */
#pragma once

#include "kernels/backend.h"

yk_status yk_cuda_capture(yk_backend *backend, const yk_launch *launches, size_t count,
                          yk_launch_graph **out, yk_error *err);
yk_status yk_cuda_replay(yk_backend *backend, const yk_launch_graph *graph, yk_error *err);
void yk_cuda_note_graph_fault(yk_backend *backend, yk_error *err);
void yk_cuda_discard_graph(yk_backend *backend, yk_launch_graph *graph);
