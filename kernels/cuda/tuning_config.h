/* This header says how a GPU may choose its algorithms by timing them. */
#pragma once

#include "base/file.h"

typedef struct {
    int64_t limit_ms; /* For all its timing together. 0 times nothing, and reads no choices. */
    yk_path folder;   /* Where choices are kept between runs. Empty to keep none. */
    void (*log)(const char *format, ...) YK_PRINTF(1);
} yk_tuning_config;
