/* A captured program holds a program's launches as launch graphs, so that one call replays many.
 * Each graph is a segment: the commands between two that move a bucket.
 *
 * A graph's addresses are fixed, so a segment has a graph for each variant of a pass's memory.
 * Variants share a graph where their launches are the same. */
#pragma once

#include "worker/graph/program.h"

enum { YK_PASS_VARIANTS = 4 }; /* Two sets of ports, each for a first pass and for a later one. */

typedef struct yk_captured_program yk_captured_program;

/* The backend must be able to capture. The program must outlive the result. It fails as the
 * backend's `capture` does. */
yk_status yk_captured_program_create(const yk_program *program,
                                     const yk_pass_memory variants[YK_PASS_VARIANTS],
                                     yk_captured_program **out, yk_error *err);
void yk_captured_program_destroy(yk_captured_program *captured); /* Accepts NULL. */

size_t yk_captured_program_nodes(const yk_captured_program *captured); /* In all its graphs. */

/* Replays the segment that starts at command `*at`, and on success moves `*at` past it. */
yk_status yk_captured_program_replay(const yk_captured_program *captured, int variant, size_t *at,
                                     yk_error *err);
