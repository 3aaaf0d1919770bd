/* The safetensors format: | header size, u64 | JSON header | each tensor's bytes, back to back | */
#pragma once

#include "base/dtype.h"
#include "base/file.h"

/* Limits on what is read. A sound header nests three deep: file, tensor, shape. */
enum { YK_SAFETENSORS_MAX_HEADER_BYTES = 16 << 20, YK_SAFETENSORS_MAX_NESTING = 8 };

typedef struct {
    const char *name;
    yk_shape shape;
    yk_elements elements;
} yk_stored_tensor;

typedef struct yk_safetensors yk_safetensors;

/* Checks every entry. `file` must outlive the result, which points into it. */
yk_status yk_safetensors_parse(yk_bytes file, yk_safetensors **out, yk_error *err);
void yk_safetensors_destroy(yk_safetensors *stored);

size_t yk_safetensors_count(const yk_safetensors *stored);
const yk_stored_tensor *yk_safetensors_at(const yk_safetensors *stored, size_t index);
const char *yk_safetensors_class_names(const yk_safetensors *stored); /* Or NULL. */

/* Replaces `path` atomically. `values[i]` holds the bytes of `tensors[i]`. `class_names` is a
 * catalog's. */
yk_status yk_safetensors_write(const char *path, const yk_tensor *tensors,
                               const void *const *values, size_t count, const char *class_names,
                               yk_error *err);
