#include "kernels/cuda/kernel_variants.h"

/* By operator, and then by yk_kernel_variant. */
static const struct {
    yk_cuda_launcher *launch;
    yk_cuda_workspace_size *workspace_bytes; /* NULL for none. */
} kernels[YK_OP_COUNT][2] = {
    // clang-format off
    [YK_OP_ADD] = {
        {yk_cuda_add, NULL},
        {yk_cuda_plain_add, NULL}},
    [YK_OP_COLUMN_SUM] = {
        {yk_cuda_column_sum, yk_cuda_column_sum_workspace},
        {yk_cuda_plain_sum, yk_cuda_plain_sum_workspace}},
    [YK_OP_SCALE_BYTES] = {
        {yk_cuda_scale_bytes, NULL},
        {yk_cuda_plain_scale_bytes, NULL}},
    [YK_OP_SUM_POSITIONS] = {
        {yk_cuda_sum_positions, NULL},
        {yk_cuda_plain_sum, yk_cuda_plain_sum_workspace}},
    [YK_OP_BROADCAST] = {
        {yk_cuda_broadcast, NULL},
        {yk_cuda_plain_broadcast, NULL}},
    [YK_OP_ACTIVATE] = {
        {yk_cuda_activate, NULL},
        {yk_cuda_plain_activate, NULL}},
    [YK_OP_ACTIVATE_BACKWARD] = {
        {yk_cuda_activate_backward, NULL},
        {yk_cuda_plain_activate_backward, NULL}},
    [YK_OP_DROPOUT] = {
        {yk_cuda_dropout, NULL},
        {yk_cuda_plain_dropout, NULL}},
    [YK_OP_GATE] = {
        {yk_cuda_gate, NULL},
        {yk_cuda_plain_gate, NULL}},
    [YK_OP_GATE_BACKWARD] = {
        {yk_cuda_gate_backward, NULL},
        {yk_cuda_plain_gate_backward, yk_cuda_plain_sum_workspace}},
    [YK_OP_DEPTHWISE] = {
        {yk_cuda_depthwise, yk_cuda_depthwise_workspace},
        {yk_cuda_plain_depthwise, NULL}},
    [YK_OP_DEPTHWISE_BACKWARD_DATA] = {
        {yk_cuda_depthwise, yk_cuda_depthwise_workspace},
        {yk_cuda_plain_depthwise_backward_data, NULL}},
    [YK_OP_DEPTHWISE_BACKWARD_WEIGHT] = {
        {yk_cuda_depthwise_backward_weight, yk_cuda_depthwise_backward_weight_workspace},
        {yk_cuda_plain_depthwise_backward_weight, yk_cuda_plain_depthwise_backward_weight_workspace}},
    [YK_OP_MAX_POOL] = {
        {yk_cuda_max_pool, NULL},
        {yk_cuda_plain_max_pool, NULL}},
    [YK_OP_MAX_POOL_BACKWARD] = {
        {yk_cuda_max_pool_backward, NULL},
        {yk_cuda_plain_max_pool_backward, yk_cuda_plain_max_pool_backward_workspace}},
    [YK_OP_BATCH_NORM] = {
        {yk_cuda_batch_norm, yk_cuda_batch_norm_workspace},
        {yk_cuda_plain_batch_norm, yk_cuda_plain_batch_norm_workspace}},
    [YK_OP_BATCH_NORM_FIXED] = {
        {yk_cuda_batch_norm_fixed, NULL},
        {yk_cuda_plain_batch_norm_fixed, NULL}},
    [YK_OP_BATCH_NORM_BACKWARD] = {
        {yk_cuda_batch_norm_backward, yk_cuda_batch_norm_workspace},
        {yk_cuda_plain_batch_norm_backward, yk_cuda_plain_batch_norm_workspace}},
    [YK_OP_EMBED_BACKWARD] = {
        {yk_cuda_embed_backward, NULL},
        {yk_cuda_plain_embed_backward, yk_cuda_plain_sum_workspace}},
    // clang-format on
};

bool yk_has_kernel_variants(yk_op op) { return kernels[op][YK_OPTIMIZED_KERNEL].launch != NULL; }

size_t yk_kernel_variant_workspace_bytes(yk_kernel_variant variant, const yk_kernel_desc *desc) {
    yk_cuda_workspace_size *size = kernels[desc->op][variant].workspace_bytes;
    return size != NULL ? size(desc) : 0;
}

cudaError_t yk_kernel_variant_launch(yk_kernel_variant variant, const yk_kernel_desc *desc,
                                     const yk_operands *operands, cudaStream_t stream) {
    return kernels[desc->op][variant].launch(desc, operands, stream);
}
