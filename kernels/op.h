/* This header lists the operators that every backend implements. Operators are pure: their outputs
 * depend only on their inputs and attributes. In the shapes below, N is the number of samples in a
 * pass, G the number of slices into which BatchNorm divides those samples, and C the number of
 * channels. Images are channels-last.
 *
 * Activations and their gradients are all F32, all BF16 or all F16. Everything else is F32, and so
 * is all arithmetic, except that a matrix product or a convolution first rounds its factors to the
 * activations' type. */
#pragma once

#include "base/dtype.h"
#include "base/shape.h"

typedef enum {
    YK_OP_ADD,        /* a, b -> a + b */
    YK_OP_REORDER,    /* x -> the same elements, in PyTorch's order, as type `to` */
    YK_OP_COLUMN_SUM, /* x[rows, C] -> `scale` times the sum of the rows */
    YK_OP_MATMUL,     /* a, b, optional bias[columns] -> a b + bias, of `to`'s dtype */

    /* U8 x[N, ...], row-major -> what its bytes stand for under `scaling`, in PyTorch's order, as
     * type `to` */
    YK_OP_SCALE_BYTES,

    YK_OP_SUM_POSITIONS, /* x[N, P, C] -> y[N, C] of type `to`: `scale` times the sum over P */
    YK_OP_BROADCAST,     /* x[N, C], optional b -> y[N, P, C] of type `to`: `scale` x + b */

    YK_OP_ACTIVATE,          /* x -> y */
    YK_OP_ACTIVATE_BACKWARD, /* dy, x, optional addend of dy -> dx. A ReLU's x may be its y. */
    YK_OP_DROPOUT,           /* x[N, ...], keys[N] -> y; see yk_dropout_factor */
    YK_OP_GATE,              /* images x, z[N, C], optional b[N, C] -> x sigmoid(z) + `scale` b */
    YK_OP_GATE_BACKWARD,     /* dy, x, z -> dz */

    YK_OP_CONV,                 /* x, w[K, C, size, size] -> y */
    YK_OP_CONV_BACKWARD_DATA,   /* dy, w -> dx, of type `to` */
    YK_OP_CONV_BACKWARD_WEIGHT, /* dy, x -> dw */

    /* These have a filter for each channel. The size is 3 or 5, the stride is 1 or 2, and the
     * padding is size / 2. */
    YK_OP_DEPTHWISE,                 /* x, w[C, 1, size, size] -> y */
    YK_OP_DEPTHWISE_BACKWARD_DATA,   /* dy, w -> dx, of type `to` */
    YK_OP_DEPTHWISE_BACKWARD_WEIGHT, /* dy, x -> dw */

    YK_OP_MAX_POOL,          /* x -> y; a NaN in a window may be ignored */
    YK_OP_MAX_POOL_BACKWARD, /* dy, x -> dx; the first of equal maxima gets the gradient */

    /* y = pool(activation(normalised x + r)), where r is a residual. With a pool, there is no r and
     * the activation is ReLU or the identity. */
    YK_OP_BATCH_NORM,       /* x, gamma, beta, optional r -> y, mean[G, C], biased variance[G, C] */
    YK_OP_BATCH_NORM_FIXED, /* x, gamma, beta, mean, variance, optional r -> y */
    YK_OP_BATCH_NORM_BACKWARD, /* dy, x, gamma, beta, mean, variance -> dx, dgamma, dbeta */

    /* A batch of text has N T rows: the T steps of one sample, then those of the next. The four
     * gates are in PyTorch's order: i, f, g, o. */
    YK_OP_EMBED,          /* F32 ids[N, T], table[V, E] -> rows[N T, E], of `to`'s dtype */
    YK_OP_EMBED_BACKWARD, /* dy, ids -> dtable, of type `to` */
    YK_OP_LSTM,           /* projected input[N T, 4 H], w[4 H, H], bias -> h, gates, F32 cells */
    YK_OP_LSTM_BACKWARD,  /* dh, gates, cells, w, h -> d(projected input), previous h */

    YK_OP_CROSS_ENTROPY,          /* logits[N, C], labels[N] -> loss[N], correct[N] (0 or 1) */
    YK_OP_CROSS_ENTROPY_BACKWARD, /* dloss[N], logits, labels -> dlogits */

    YK_OP_COUNT,
} yk_op;

const char *yk_op_name(yk_op op); /* "batch_norm" */

/* The input whose memory the first output may reuse, or -1. */
int yk_op_in_place_input(yk_op op, int input_count);

typedef enum {
    YK_ROW_MAJOR,
    YK_CHANNELS_LAST, /* The shape reads (N, C, H, W), and memory runs N, H, W, C. */
} yk_layout;

typedef struct {
    yk_dtype dtype;
    yk_layout layout;
    yk_shape shape;
} yk_type;

typedef struct {
    int size, stride, padding;
} yk_window;

typedef enum { YK_IDENTITY, YK_RELU, YK_RELU6, YK_SILU } yk_activation;

const char *yk_activation_name(yk_activation activation); /* "relu" */

enum { YK_MAX_BYTE_CHANNELS = 4 };

/* A sample is `channels` equal runs of bytes, and a byte in run c stands for
 * byte * scales[c] + shifts[c]. For images, `channels` is 1 or C. */
typedef struct {
    int channels;
    float scales[YK_MAX_BYTE_CHANNELS], shifts[YK_MAX_BYTE_CHANNELS];
} yk_byte_scaling;

/* An operator reads the attributes that its line in yk_op mentions, and those named after it. */
typedef struct {
    yk_type to;
    yk_window window;
    float scale;
    yk_byte_scaling scaling;
    bool transpose_a, transpose_b;
    yk_activation activation; /* Also the activation that is fused into BatchNorm. */
    float smoothing;          /* Label smoothing: the weight that is shared among all classes. */
    int steps;                /* An LSTM's T. */
    struct {
        int groups; /* The samples form this many equal groups, each with its own statistics. */
        int pool;   /* The size of the max pool that is fused in: 2, 3, or 0 for none. */
        bool fixed; /* Backward: the statistics did not come from x. */
    } norm;
    struct {
        float probability;
        uint32_t layer;
        bool whole; /* Keeps or drops each sample as a whole, which is stochastic depth. */
    } dropout;
} yk_attributes;

#define YK_NORM_EPSILON 1e-5f

enum { YK_MAX_INPUTS = 6, YK_MAX_OUTPUTS = 3 };

/* These limit a backend's choice, where it has several algorithms for an operator. */
typedef struct {
    bool tf32; /* Allows rounding a product's F32 factors to 11 significant bits. */
    size_t workspace_bytes;
    bool deterministic; /* The same inputs must give the same bits, which rules out atomic sums. */
    size_t trial_bytes; /* Memory that `prepare` may borrow to time algorithms. 0 times none. */
} yk_algorithm_limits;

/* The workspace limit for deterministic kernels. It is a constant, so that the choice of algorithm
 * does not depend on how much memory happens to be free. */
enum { YK_DETERMINISTIC_WORKSPACE_BYTES = 128 << 20 };

typedef struct {
    yk_op op;
    yk_attributes attributes;
    int input_count, output_count;
    yk_type inputs[YK_MAX_INPUTS], outputs[YK_MAX_OUTPUTS];
    yk_algorithm_limits limits;
} yk_kernel_desc;

static inline size_t yk_type_bytes(const yk_type *type) {
    return yk_shape_elements(&type->shape) * yk_dtype_bytes(type->dtype);
}

/* An image tensor's sizes, by name. */
typedef struct {
    int64_t n, c, h, w;
} yk_image;

static inline yk_image yk_image_of(const yk_type *type) {
    const int64_t *dims = type->shape.dims;
    return (yk_image){dims[0], dims[1], dims[2], dims[3]};
}

/* Returns the index of a pixel's first channel. */
static inline int64_t yk_image_at(yk_image image, int64_t n, int64_t h, int64_t w) {
    return ((n * image.h + h) * image.w + w) * image.c;
}

/* The sizes of an operator between a `full` tensor [N, P, C] and a `reduced` tensor [N, C]. P
 * counts a sample's positions, such as an image's pixels. */
typedef struct {
    int64_t n, positions, c;
} yk_channel_dims;

static inline yk_channel_dims yk_channel_dims_of(const yk_type *reduced, const yk_type *full) {
    const int64_t n = reduced->shape.dims[0], count = (int64_t)yk_shape_elements(&reduced->shape);
    return (yk_channel_dims){n, (int64_t)yk_shape_elements(&full->shape) / count, count / n};
}

/* Returns the window of a BatchNorm's fused max pool, which is one pixel if it has none. */
static inline yk_window yk_fused_pool(int size) {
    return size > 0 ? (yk_window){size, 2, size - 2} : (yk_window){1, 1, 0};
}

/* Returns the sizes of what a window makes of images, with the same channels. */
static inline yk_image yk_image_under(yk_image in, yk_window window) {
    const int64_t margin = window.size - window.stride - 2 * window.padding;
    return (yk_image){in.n, in.c, (in.h - margin) / window.stride, (in.w - margin) / window.stride};
}

/* Returns the index of the optional residual among a forward BatchNorm's inputs. */
static inline int yk_residual_input(yk_op op) { return op == YK_OP_BATCH_NORM ? 3 : 5; }
