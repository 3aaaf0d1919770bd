/* Fake CUDA keeps these counts from the last cuInit, for tests to check. */
#pragma once

#include <stddef.h>

enum { FAKE_CUDA_MAX_DEVICES = 8 };

typedef struct {
    size_t launches[FAKE_CUDA_MAX_DEVICES]; /* Of kernels, ours and the libraries'. */
    size_t bytes_up[FAKE_CUDA_MAX_DEVICES], bytes_down[FAKE_CUDA_MAX_DEVICES];
    size_t calls;         /* Into any of the libraries, other than event queries. */
    size_t event_queries; /* Their number depends on how long the host waits. */
    /* What the threads that call the libraries copied with memcpy, if copy_counter.c is loaded. */
    size_t host_copied_bytes;
    size_t replayed_launches; /* The launches that came from CUDA graphs. */
    size_t live_graphs;
    unsigned contexts; /* Bit d is set once GPU d has a context. */
    size_t reductions, allocations, refusals;
    size_t tensor_core_launches;
    size_t deepest_queue;     /* The most launches that have waited in one stream. */
    size_t mixed_streams;     /* Streams that have carried both copies and kernels. */
    size_t overlapped_copies; /* Copies that ran while kernels were queued on the same GPU. */
    size_t live_bytes;        /* Allocated GPU memory and pinned memory. */
    size_t registered_bytes;  /* The program's own memory that is registered now. */
    size_t registered_copies; /* Copies to or from registered memory. */
    size_t live_descriptors;
} fake_cuda_counts;

#ifdef __cplusplus
extern "C"
#endif
    fake_cuda_counts *
    fake_cuda_get_counts(void);
