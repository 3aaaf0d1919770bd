/* How the CPU backend's operators plug in. */
#pragma once

#include "kernels/backend.h"
#include "kernels/host/isa.h"

typedef struct yk_onednn yk_onednn;
typedef struct yk_cpu_op yk_cpu_op;

typedef struct {
    yk_kernel kernel;
    const yk_cpu_op *op;
    yk_onednn *onednn;
    int threads;
    void *state; /* The operator's own. */
} yk_cpu_kernel;

struct yk_cpu_op {
    yk_op op;
    yk_status (*run)(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err);
    /* The rest may be NULL. */
    bool (*suits)(const yk_kernel_desc *desc);                  /* A special case, tried first. */
    yk_status (*prepare)(yk_cpu_kernel *kernel, yk_error *err); /* Sets workspace and state. */
    void (*discard)(void *state);
};

/* One file's operators. */
typedef struct {
    const yk_cpu_op *ops;
    size_t count;
} yk_cpu_family;

#define YK_CPU_FAMILY(name, ...)                                                                   \
    static const yk_cpu_op ops[] = {__VA_ARGS__};                                                  \
    const yk_cpu_family name = {ops, sizeof ops / sizeof *ops}

/* Below this many elements, waking the other threads costs more than they save. */
enum { YK_WORTH_THREADS = 1 << 15 };
