#include "worker/engine/gradient_reducer.h"

#include "base/memory.h"
#include "base/thread.h"
#include "kernels/host/math.h"

typedef struct {
    bool is_borrowed, is_fetched;
    const void *lent_weights;
    atomic_size_t arrivals;
    void *values[YK_MAX_DEVICES];
} tensor_state;

typedef struct {
    yk_gradient_reducer *reducer;
    bool has_part;
} device_context;

struct yk_gradient_reducer {
    const yk_catalog *catalog;
    yk_device_reduce *device_reduce;
    size_t devices;
    device_context contexts[YK_MAX_DEVICES];

    /* The state of the current task. */
    size_t active[YK_MAX_DEVICES], active_count; /* The devices whose part is not empty. */
    bool sums_on_devices;
    tensor_state *tensors;
    atomic_bool is_closed;
    yk_monitor lock; /* Held across a call of `outer_io`. */
    yk_tensor_io outer_io;
};

yk_status yk_gradient_reducer_create(const yk_catalog *catalog, size_t devices,
                                     yk_device_reduce *device_reduce, yk_gradient_reducer **out,
                                     yk_error *err) {
    yk_gradient_reducer *reducer = NULL;
    YK_TRY(YK_NEW(reducer, 1, err));
    *reducer = (yk_gradient_reducer){catalog, device_reduce, .devices = devices};
    yk_monitor_init(&reducer->lock);
    YK_RETURN_OR_DESTROY(YK_NEW(reducer->tensors, catalog->tensor_count, err), reducer, out,
                         yk_gradient_reducer_destroy);
}

void yk_gradient_reducer_destroy(yk_gradient_reducer *reducer) {
    if (reducer == NULL) return;
    yk_monitor_destroy(&reducer->lock);
    yk_free(reducer->tensors);
    yk_free(reducer);
}

void yk_gradient_reducer_open(yk_gradient_reducer *reducer, const yk_task *parts,
                              const yk_tensor_io *outer_io) {
    reducer->active_count = 0;
    for (size_t d = 0; d < reducer->devices; d++) {
        reducer->contexts[d] = (device_context){reducer, parts[d].count > 0};
        if (parts[d].count > 0) reducer->active[reducer->active_count++] = d;
    }
    reducer->sums_on_devices =
        reducer->device_reduce != NULL && reducer->active_count > 1 && parts->kind == YK_TASK_TRAIN;
    for (size_t i = 0; i < reducer->catalog->tensor_count; i++) {
        reducer->tensors[i].is_borrowed = reducer->tensors[i].is_fetched = false;
        reducer->tensors[i].arrivals = 0;
    }
    reducer->is_closed = false;
    reducer->outer_io = *outer_io;
}

void yk_gradient_reducer_close(yk_gradient_reducer *reducer) { reducer->is_closed = true; }

static size_t device_of(const device_context *device) {
    return (size_t)(device - device->reducer->contexts);
}

static yk_status lock_if_open(yk_gradient_reducer *reducer, yk_error *err) {
    yk_monitor_enter(&reducer->lock);
    return reducer->is_closed ? yk_fail(err, YK_ABORTED, "", "another device stopped") : YK_OK;
}

static yk_status unlock(yk_gradient_reducer *reducer, yk_status status) {
    if (status != YK_OK) yk_gradient_reducer_close(reducer);
    yk_monitor_leave(&reducer->lock);
    return status;
}

static yk_status borrow_weights(void *context, size_t tensor, const void **at, yk_error *err) {
    yk_gradient_reducer *reducer = ((device_context *)context)->reducer;
    tensor_state *state = &reducer->tensors[tensor];
    yk_status status = lock_if_open(reducer, err);
    if (status == YK_OK && !state->is_borrowed) {
        state->lent_weights = NULL;
        status = reducer->outer_io.borrow_weights(reducer->outer_io.context, tensor,
                                                  &state->lent_weights, err);
    }
    state->is_borrowed = true;
    *at = state->lent_weights;
    return unlock(reducer, status);
}

static yk_status fetch(void *context, size_t tensor, void *into, yk_error *err) {
    yk_gradient_reducer *reducer = ((device_context *)context)->reducer;
    yk_status status = lock_if_open(reducer, err);
    if (status == YK_OK && !reducer->tensors[tensor].is_fetched)
        status = reducer->outer_io.fetch(reducer->outer_io.context, tensor, into, err);
    reducer->tensors[tensor].is_fetched = true;
    return unlock(reducer, status);
}

static yk_status merge(void *context, size_t bucket, yk_span sum, bool *is_here, yk_error *err) {
    const device_context *device = context;
    yk_device_reduce *device_reduce = device->reducer->device_reduce;
    YK_ASSERT(device->reducer->sums_on_devices);
    const size_t root = device->reducer->active[bucket % device->reducer->active_count];
    *is_here = root == device_of(device);
    if (sum.size_bytes == 0) return YK_OK;
    return device_reduce->sum(device_reduce, device_of(device), sum, device->has_part, root, err);
}

/* With sums on the devices, only the device that has the total calls this. Otherwise sum_on_host
 * leaves the total in the first active device's values. */
static yk_status borrow_gradient(void *context, size_t tensor, void **at, yk_error *err) {
    yk_gradient_reducer *reducer = ((device_context *)context)->reducer;
    if (!reducer->sums_on_devices && device_of(context) != reducer->active[0]) return YK_OK;
    yk_status status = lock_if_open(reducer, err);
    if (status == YK_OK)
        status = reducer->outer_io.borrow_gradient(reducer->outer_io.context, tensor, at, err);
    return unlock(reducer, status);
}

/* Adds in the order of the devices, not of their arrival, so that the rounding is always the
 * same. */
static void *sum_on_host(const yk_gradient_reducer *reducer, size_t tensor) {
    const yk_tensor *tensor_info = &reducer->catalog->tensors[tensor];
    void *const *values = reducer->tensors[tensor].values;
    void *total = values[reducer->active[0]];
    for (size_t i = 1; tensor_info->role != YK_COUNTER && i < reducer->active_count; i++)
        yk_host_math_for(yk_isa_best())
            ->add(total, values[reducer->active[i]], yk_shape_elements(&tensor_info->shape));
    return total;
}

static yk_status deliver(void *context, size_t tensor, void *values, yk_error *err) {
    yk_gradient_reducer *reducer = ((device_context *)context)->reducer;
    if (!reducer->sums_on_devices) {
        reducer->tensors[tensor].values[device_of(context)] = values;
        if (++reducer->tensors[tensor].arrivals < reducer->active_count) return YK_OK;
        values = sum_on_host(reducer, tensor);
    }
    yk_status status = lock_if_open(reducer, err);
    if (status == YK_OK)
        status = reducer->outer_io.deliver(reducer->outer_io.context, tensor, values, err);
    return unlock(reducer, status);
}

yk_tensor_io yk_gradient_reducer_io(yk_gradient_reducer *reducer, size_t device) {
    return (yk_tensor_io){&reducer->contexts[device],
                          .fetch = fetch,
                          .deliver = deliver,
                          .merge = reducer->sums_on_devices ? merge : NULL,
                          .borrow_weights = borrow_weights,
                          .borrow_gradient = borrow_gradient};
}
