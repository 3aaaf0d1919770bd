/* A backend is the interface through which the executor computes on a device. Every backend, the
 * CPU's included, is modelled on a GPU, with three streams that events put in order:
 *
 *     UPLOAD     weights and samples in ─ record ─┐
 *     COMPUTE                                 await ─ kernels ─ record ─┐
 *     DOWNLOAD                                                      await ─ gradients out ─ record
 *
 * Copies and launches only enqueue. Work runs in order within a stream, and in any order between
 * streams unless an event orders it. The host may touch pinned memory only while no queued copy
 * uses it, and device memory never. One thread at a time drives a backend.
 *
 * A backend remains usable after YK_NO_MEMORY. Any other failure of the device is permanent, as is
 * a wait that times out or is interrupted: nothing that the device computed since the last event
 * that passed can be trusted. */
#pragma once

#include "base/error.h"
#include "base/precision.h"
#include "kernels/op.h"

typedef enum { YK_UPLOAD, YK_COMPUTE, YK_DOWNLOAD, YK_STREAM_COUNT } yk_stream;
typedef enum { YK_DEVICE, YK_PINNED } yk_place;

/* In bytes. A parameter's weights and the sum of its contributions have the smaller alignment.
 * Every other operand and every workspace has the larger. */
enum { YK_ALIGNMENT = 256, YK_PARAMETER_ALIGNMENT = 64 };

typedef struct {
    char *at;
    size_t size_bytes;
    yk_place place;
} yk_span;

static inline yk_span yk_span_part(yk_span span, size_t offset, size_t size_bytes) {
    YK_ASSERT(offset + size_bytes <= span.size_bytes);
    return (yk_span){span.at + offset, size_bytes, span.place};
}

/* The device addresses of one launch. They do not overlap, except that the first output may share
 * its memory with the input that yk_op_in_place_input gives. */
typedef struct {
    const void *inputs[YK_MAX_INPUTS];
    void *outputs[YK_MAX_OUTPUTS];
    void *workspace;
} yk_operands;

/* A prepared operator. Each backend's kernel struct has this as its first member. */
typedef struct {
    yk_kernel_desc desc;
    size_t workspace_bytes; /* Scratch that the planner must provide for each launch. */
    /* If this is more than the last output's size, that output needs this much memory instead. It
     * then holds state in the backend's own form, which only the backward operator reads. */
    size_t saved_bytes;
} yk_kernel;

typedef struct {
    const yk_kernel *kernel;
    yk_operands operands;
} yk_launch;

/* Launches that were captured, to be replayed by one call. Each backend's graph struct has this as
 * its first member. */
typedef struct {
    size_t node_count; /* One launch may be several of the device's kernels, each a node. */
} yk_launch_graph;

typedef struct yk_backend yk_backend;
typedef struct yk_event yk_event;

typedef struct {
    /* `reserve` allocates memory with unspecified contents. Release it only after a `drain`. Pinned
     * memory can be used by every backend of the same kind. `free_bytes` excludes the memory that
     * the device's libraries will need. */
    yk_status (*reserve)(yk_backend *, yk_place, size_t size_bytes, yk_span *out, yk_error *);
    void (*release)(yk_backend *, yk_span); /* Accepts a zeroed span. */
    yk_status (*free_bytes)(yk_backend *, size_t *out, yk_error *);
    yk_status (*copy)(yk_backend *, yk_stream, yk_span to, yk_span from, yk_error *);

    /* `register_memory` pins memory that the caller allocated, for every backend of this kind.
     * `test_registered` overwrites registered memory to check that this device copies it correctly.
     * Both return YK_UNSUPPORTED if the device cannot use the memory, and the backend remains
     * usable. Any thread may unregister memory, once no queued copy uses it. */
    yk_status (*register_memory)(yk_backend *, yk_span, yk_error *);
    yk_status (*test_registered)(yk_backend *, yk_span scratch, yk_error *);
    void (*unregister_memory)(yk_backend *, yk_span);

    /* `prepare` does an operator's slow setup once. It fails with YK_UNSUPPORTED, or with
     * YK_NO_MEMORY if the same operator might fit with fewer samples. Launches go to YK_COMPUTE. */
    yk_status (*prepare)(yk_backend *, const yk_kernel_desc *, yk_kernel **out, yk_error *);
    void (*discard)(yk_backend *, yk_kernel *); /* Accepts NULL. */
    yk_status (*launch)(yk_backend *, const yk_kernel *, const yk_operands *, yk_error *);

    /* May be NULL. Returns the type in which an operator would rather read weights that are its
     * input `input`. `prepare` accepts that type too, so the caller can convert the weights once,
     * by YK_OP_REORDER, for many launches. */
    yk_type (*weights_type)(const yk_kernel_desc *, int input);

    /* These four are all NULL, or none is. `capture` records launches without running them, and
     * may wait for the device. `replay` enqueues them all, with the same operands. Their kernels
     * must outlive the graph. If the device refuses, both return YK_UNSUPPORTED or YK_NO_MEMORY,
     * nothing is enqueued, and the backend remains usable. */
    yk_status (*capture)(yk_backend *, const yk_launch *, size_t count, yk_launch_graph **out,
                         yk_error *);
    yk_status (*replay)(yk_backend *, const yk_launch_graph *, yk_error *);
    /* Reports that the device failed, with this error, while its first graphs were being tried.
     * Later processes may then refuse to capture, which the error's remedy is changed to say. */
    void (*note_graph_fault)(yk_backend *, yk_error *);
    void (*discard_graph)(yk_backend *, yk_launch_graph *); /* Accepts NULL. */

    /* An event marks the point in a stream where it was last recorded. An event that was never
     * recorded counts as passed. A stream can `await` an event; the host can ask whether the event
     * has `passed`, or `block` until it has. */
    yk_status (*event_create)(yk_backend *, yk_event **out, yk_error *);
    void (*event_destroy)(yk_backend *, yk_event *); /* Accepts NULL. */
    yk_status (*record)(yk_backend *, yk_stream, yk_event *, yk_error *);
    yk_status (*await)(yk_backend *, yk_stream, const yk_event *, yk_error *);
    yk_status (*passed)(yk_backend *, const yk_event *, bool *out, yk_error *);
    yk_status (*block)(yk_backend *, const yk_event *, yk_error *);

    yk_status (*drain)(yk_backend *, yk_error *); /* Blocks until every stream is empty. */
    /* Drains, and reads the device's clock. Only differences between readings have a meaning. */
    yk_status (*clock)(yk_backend *, double *seconds, yk_error *);
    /* Both are NULL, or neither is. `mark_time` enqueues a reading of the device's clock on
     * YK_COMPUTE. Once a start and an end have both passed, `marked_time` gives the time between.
     */
    yk_status (*mark_time)(yk_backend *, bool is_end, yk_error *);
    yk_status (*marked_time)(yk_backend *, double *seconds, yk_error *);
    void (*destroy)(yk_backend *);
} yk_backend_vtable;

typedef struct {
    int threads;            /* For the CPU backend. 0 means every core that this process may use. */
    int64_t timeout_ms;     /* The timeout of each wait for the device. */
    yk_interrupt interrupt; /* Cuts a wait short. */
} yk_device_config;

/* Each backend's struct has this as its first member. */
struct yk_backend {
    const yk_backend_vtable *call;
    yk_short_string description; /* "cpu (avx2, 4 threads)" */
    bool is_host;                /* The device computes in host memory, and needs no pinning. */
    size_t full_speed_bytes;     /* A pass that uses more memory is no faster per sample. */
    unsigned precisions;         /* Bit 1 << p is set for each supported precision p but fp32. */
    yk_precision fastest;
};

/* Returns the precision that the device uses when a job asks for `wanted`. A device that lacks that
 * precision uses fp32, and never a coarser one. */
static inline yk_precision yk_backend_precision(const yk_backend *backend, yk_precision wanted) {
    if (wanted == YK_PRECISION_AUTO) return backend->fastest;
    return backend->precisions >> wanted & 1 ? wanted : YK_PRECISION_FP32;
}

static inline void yk_backend_destroy(yk_backend *backend) {
    if (backend != NULL) backend->call->destroy(backend);
}
