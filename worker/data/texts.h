/* A growing list of strings, packed so that a million paths cost little more than their letters. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Starts zeroed. */
typedef struct {
    char *letters;
    size_t size, capacity;
    size_t *starts;
    size_t count, room;
} yk_texts;

void yk_texts_clear(yk_texts *texts); /* Leaves it zeroed. */

/* Adding may move the others. */
yk_status yk_texts_add(yk_texts *texts, yk_error *err, const char *format, ...) YK_PRINTF(3);
yk_status yk_texts_extend(yk_texts *texts, const yk_texts *more, yk_error *err);

static inline const char *yk_texts_at(const yk_texts *texts, size_t index) {
    return texts->letters + texts->starts[index];
}

size_t yk_texts_find(const yk_texts *texts, const char *text); /* `count` if it is not there. */
bool yk_texts_equal(const yk_texts *a, const yk_texts *b);
