/* The reference backend's operators are called formulas. Each is plain loops that follow the
 * operator's mathematical definition. */
#pragma once

#include "kernels/backend.h"

typedef void yk_formula(const yk_kernel_desc *desc, const yk_operands *operands);

extern yk_formula *const yk_formulas[YK_OP_COUNT];

size_t yk_formula_workspace_bytes(const yk_kernel_desc *desc);

/* These are defined in image_formulas.c and text_formulas.c. */
yk_formula yk_formula_conv, yk_formula_conv_backward_data, yk_formula_conv_backward_weight;
yk_formula yk_formula_depthwise, yk_formula_depthwise_backward_data,
    yk_formula_depthwise_backward_weight;
yk_formula yk_formula_max_pool, yk_formula_max_pool_backward;
yk_formula yk_formula_batch_norm, yk_formula_batch_norm_fixed, yk_formula_batch_norm_backward;
yk_formula yk_formula_embed, yk_formula_embed_backward, yk_formula_lstm, yk_formula_lstm_backward;

/* Returns the position in memory of element `index`, counted in PyTorch's order. */
int64_t yk_memory_index(const yk_type *type, int64_t index);

double yk_sigmoid(double x);
double yk_activated(yk_activation activation, double x);
double yk_activation_gradient(yk_activation activation, double x, double dy);

#define YK_FOR(i, count) for (int64_t i = 0; (i) < (int64_t)(count); (i)++)
