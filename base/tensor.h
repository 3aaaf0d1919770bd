/* Named tensors: all that servers know of a model. Names and layouts are PyTorch's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    YK_F32 = 0,
    YK_F64 = 1,
    YK_F16 = 2,
    YK_BF16 = 3,
    YK_I8 = 4,
    YK_U8 = 5,
    YK_I16 = 6,
    YK_U16 = 7,
    YK_I32 = 8,
    YK_U32 = 9,
    YK_I64 = 10,
    YK_U64 = 11,
    YK_BOOL = 12,
} yk_dtype;

enum { YK_MAX_RANK = 8 };

typedef struct {
    int rank;
    int64_t dims[YK_MAX_RANK];
} yk_shape;

/* What a step does to a tensor, and so what a worker pushes for it. */
typedef enum {
    YK_TRAINED = 0,   /* YK_F32. Push the gradient of the summed loss. */
    YK_STATISTIC = 1, /* YK_F32. Push the sum, over slices, of samples times the slice's value. */
    YK_COUNTER = 2,   /* YK_I64. Rises by one in a step that pushes it; the values are not read. */
    YK_FROZEN = 3,    /* Never changes, and travels once. */
    YK_ALIAS = 4,     /* Another name for an earlier tensor, which is saved under both. */
} yk_role;

typedef struct {
    const char *name;
    yk_role role;
    yk_dtype dtype;
    yk_shape shape;
    float momentum;    /* YK_STATISTIC: how far it moves toward each step's mean. */
    uint32_t alias_of; /* YK_ALIAS: the index of the tensor that it names. */
} yk_tensor;

/* What a worker brings to a job. The first to join sets it, and the others must match. */
typedef struct {
    const yk_tensor *tensors; /* In the order in which a forward pass needs them. */
    size_t tensor_count;
    uint64_t train_samples, valid_samples;
    bool couples_samples; /* The model normalises over the batch, so no slice may be of one. */
    uint64_t data_digest; /* Any hash of the samples, or of some of them. 0 if there is none. */
    /* Each epoch ends in a YK_TASK_INTERLUDE, and `valid_samples` is 0: workers ask for their
     * validations there. */
    bool has_interludes;
    /* Saved with the weights, as `classes` in their metadata: a JSON list of strings. Or NULL. */
    const char *class_names;
} yk_catalog;
