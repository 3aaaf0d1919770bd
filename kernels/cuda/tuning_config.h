/* This header says how a GPU chooses its algorithms and kernels. */
#pragma once

#include "base/file.h"

/* Which variant of our own kernels runs. */
typedef enum {
    YK_KERNELS_TESTED,    /* The self-test decides. */
    YK_KERNELS_OPTIMIZED, /* These two turn the self-test off. */
    YK_KERNELS_PLAIN,
} yk_kernel_policy;

typedef struct {
    /* For all its timing together. 0 times nothing, and reads no timed choices. */
    int64_t limit_ms;
    yk_path folder; /* Where choices are kept between runs. Empty to keep none. */
    void (*log)(const char *format, ...) YK_PRINTF(1);
    yk_kernel_policy kernels;
} yk_tuning_config;
