/* Packs blocks of memory into one arena, so that blocks alive at the same time do not overlap. */
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct {
    size_t size_bytes;
    size_t first, last; /* The commands between which it is alive, both included. */
    size_t offset;      /* The answer: a multiple of YK_ALIGNMENT. */
} yk_block;

yk_status yk_plan_blocks(yk_block *blocks, size_t count, size_t *arena_bytes, yk_error *err);
