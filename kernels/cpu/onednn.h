/* What the operators that call oneDNN share: its engine, and the translation of its errors. */
#pragma once

#include <dnnl.h>

#include "base/error.h"

typedef struct yk_onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_attr_t attributes; /* They say that scratch memory is ours to plan. */
} yk_onednn;

yk_status yk_onednn_create(yk_onednn **out, yk_error *err);
void yk_onednn_destroy(yk_onednn *onednn); /* Accepts NULL. */

void yk_onednn_explain(dnnl_status_t code, const char *call, yk_error *err);

/* As YK_TRY, in a function whose error is named `err`. */
#define DNNL_TRY(call)                                                                             \
    do {                                                                                           \
        const dnnl_status_t code = (call);                                                         \
        if (code == dnnl_success) break;                                                           \
        yk_onednn_explain(code, #call, err);                                                       \
        return code == dnnl_out_of_memory ? YK_NO_MEMORY : YK_UNSUPPORTED;                         \
    } while (0)
