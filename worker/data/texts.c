#include "worker/data/texts.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

void yk_texts_clear(yk_texts *texts) {
    yk_free(texts->letters);
    yk_free(texts->starts);
    *texts = (yk_texts){0};
}

yk_status yk_texts_add(yk_texts *texts, yk_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    YK_TRY(yk_grow(&texts->starts, sizeof *texts->starts, texts->count, &texts->room, err));
    while (texts->size + size > texts->capacity)
        YK_TRY(yk_grow(&texts->letters, 1, texts->capacity, &texts->capacity, err));
    va_start(arguments, format);
    vsnprintf(texts->letters + texts->size, size, format, arguments);
    va_end(arguments);
    texts->starts[texts->count++] = texts->size;
    texts->size += size;
    return YK_OK;
}

yk_status yk_texts_extend(yk_texts *texts, const yk_texts *more, yk_error *err) {
    for (size_t i = 0; i < more->count; i++)
        YK_TRY(yk_texts_add(texts, err, "%s", yk_texts_at(more, i)));
    return YK_OK;
}

size_t yk_texts_find(const yk_texts *texts, const char *text) {
    size_t i = 0;
    while (i < texts->count && strcmp(yk_texts_at(texts, i), text) != 0) i++;
    return i;
}

bool yk_texts_equal(const yk_texts *a, const yk_texts *b) {
    return a->size == b->size && (a->size == 0 || memcmp(a->letters, b->letters, a->size) == 0);
}
