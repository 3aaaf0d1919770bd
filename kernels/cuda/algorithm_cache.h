/* This module keeps timed choices of algorithm in a text file, which any number of processes and
 * hosts may share without locks. A choice is appended as one line with a checksum, and the last
 * valid line for a problem counts. So a line that is lost or damaged costs only a new timing. */
#pragma once

#include <stdbool.h>

#include "base/file.h"

enum { YK_ALGORITHM_CACHE_MAX_BYTES = 4 << 20 }; /* A file that reaches this size starts again. */

typedef struct {
    char name[48];
    size_t workspace_bytes;
} yk_algorithm;

typedef struct {
    size_t index; /* Among the problem's algorithms. 0 is the default. */
    yk_algorithm algorithm;
    size_t passed_over_bytes; /* The least workspace that was too large to try, or SIZE_MAX. */
} yk_algorithm_choice;

/* Says whether timing under this limit on the workspace would make the same choice. */
static inline bool yk_algorithm_choice_holds(const yk_algorithm_choice *choice,
                                             size_t limit_bytes) {
    return (choice->index == 0 || choice->algorithm.workspace_bytes <= limit_bytes) &&
           (limit_bytes < choice->passed_over_bytes || choice->passed_over_bytes == SIZE_MAX);
}

/* Finds a choice that holds under the limit. A file that cannot be read has none. */
bool yk_algorithm_cache_find(const char *path, const char *problem, size_t limit_bytes,
                             yk_algorithm_choice *out);

/* Creates the file and its folder if they are missing. `remark` is only for people to read. Neither
 * text may have a tab or a line break. */
yk_status yk_algorithm_cache_add(const char *path, const char *problem,
                                 const yk_algorithm_choice *choice, const char *remark,
                                 yk_error *err);
