/* This file fakes cuBLAS. Matrices are column-major, and a handle uses the default stream until it
 * is given another. */
#include <cublas_v2.h>

#include <cmath>
#include <numeric>

#include "tests/gpu/fake_cuda/emulator.h"
#include "tests/gpu/fake_cuda/numbers.h"

using namespace emulator;

#define ENTER_CUBLAS(handle)                                                                       \
    ENTER(CUBLAS_STATUS_EXECUTION_FAILED);                                                         \
    REQUIRE(is_alive(handle) && (handle)->device == current, "the handle is not the current "      \
                                                             "card's")

struct cublasContext : Object {
    cudaStream_t stream = nullptr;
    cublasMath_t mode = CUBLAS_DEFAULT_MATH;
    void *workspace = nullptr; /* The caller's. Setting the stream forgets it. */
    size_t workspace_bytes = 0;
};

namespace {

/* `rows` and `columns` are those of op(matrix). */
struct Matrix {
    Array array;
    bool is_transposed;
    int rows, columns, leading;

    size_t index(size_t row, size_t column) const {
        return is_transposed ? row * leading + column : column * leading + row;
    }
    size_t bytes() const { return (index(rows - 1, columns - 1) + 1) * array.element_bytes(); }
};

void check(const Matrix &m) {
    REQUIRE(m.rows > 0 && m.columns > 0, "an empty product is a mistake of the caller's");
    REQUIRE(m.leading >= (m.is_transposed ? m.columns : m.rows),
            "a leading dimension is too small");
    REQUIRE(lies_in(current, m.array.at, m.bytes()), "a matrix is not in the card's memory");
    const size_t alignment =
        std::gcd(size_t(16), m.array.element_bytes() * (m.is_transposed ? m.columns : m.rows));
    REQUIRE(uintptr_t(m.array.at) % alignment == 0,
            "a matrix is less aligned than its sizes allow");
}

/* Unless it is told not to, cuBLAS may keep partial sums in the type of the output. On an H100
 * it may round the product to that type in any case, before it adds what the output held. */
void multiply(const Matrix &a, const Matrix &b, const Matrix &c, float alpha, float beta,
              bool uses_tf32, bool rounds_partial_sums) {
    size_t exponent = 0;
    const float limit =
        has_fault("product_limit", &exponent) ? std::ldexp(1.0f, -int(exponent)) : NAN;
    for (int column = 0; column < c.columns; column++) {
        for (int row = 0; row < c.rows; row++) {
            float sum = 0, scratch = 0;
            for (int i = 0; i < a.columns; i++) {
                const float x = a.array.get(a.index(row, i)), y = b.array.get(b.index(i, column));
                sum += uses_tf32 ? as_tf32(x) * as_tf32(y) : x * y;
                if (!rounds_partial_sums && i + 1 < a.columns) continue;
                const Array partial = {&scratch, c.array.type};
                partial.blend(0, sum, 0);
                sum = partial.get(0);
            }
            c.array.blend(c.index(row, column), std::abs(sum) >= limit ? INFINITY : alpha * sum,
                          beta);
        }
    }
}

} // namespace

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    ENTER(CUBLAS_STATUS_NOT_INITIALIZED);
    *handle = make<cublasContext>();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    ENTER_CUBLAS(handle);
    finish_device(__func__);
    handle->is_alive = false;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
    ENTER_CUBLAS(handle);
    handle->stream = streamId;
    handle->workspace = nullptr;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes) {
    ENTER_CUBLAS(handle);
    REQUIRE(lies_in(current, workspace, workspaceSizeInBytes) && uintptr_t(workspace) % 256 == 0,
            "the workspace must be in the card's memory, and aligned to 256 bytes");
    drop_pages(workspace);
    handle->workspace = workspace;
    handle->workspace_bytes = workspaceSizeInBytes;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    ENTER_CUBLAS(handle);
    handle->mode = mode;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_ALLOC_FAILED ? "out of memory" : "an emulated failure";
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo) {
    ENTER_CUBLAS(handle);
    const Matrix a = {{const_cast<void *>(A), Atype}, transa == CUBLAS_OP_T, m, k, lda};
    const Matrix b = {{const_cast<void *>(B), Btype}, transb == CUBLAS_OP_T, k, n, ldb};
    const Matrix c = {{C, Ctype}, false, m, n, ldc};
    const bool wants_tf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32;
    check_stream(__func__, handle->stream);
    for (const Matrix &matrix : {a, b, c}) check(matrix);
    REQUIRE(!overlap(C, c.bytes(), A, a.bytes()) && !overlap(C, c.bytes(), B, b.bytes()),
            "the output overlaps a factor");
    REQUIRE(Atype == Btype && (Ctype == Atype || Ctype == CUDA_R_32F), "no such mix of types");
    REQUIRE(computeType == CUBLAS_COMPUTE_32F || (wants_tf32 && Atype == CUDA_R_32F),
            "no such compute type for these factors");
    REQUIRE(algo == CUBLAS_GEMM_DEFAULT, "the other algorithms are deprecated");
    REQUIRE(capturing == nullptr || handle->workspace != nullptr,
            "without a workspace from the caller, cuBLAS allocates one for each graph");
    if (Atype == CUDA_R_16BF && current_device().sm < 80) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (launch_runs_out_of_memory()) return CUBLAS_STATUS_ALLOC_FAILED;

    const bool uses_tf32 = current_device().sm >= 80 && Atype == CUDA_R_32F &&
                           (wants_tf32 || (handle->mode & 0xf) == CUBLAS_TF32_TENSOR_OP_MATH);
    const bool rounds = (handle->mode & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == 0;
    const float scale = *static_cast<const float *>(alpha),
                kept = *static_cast<const float *>(beta);
    counts.tensor_core_launches += uses_tf32 || (current_device().sm >= 70 && Atype != CUDA_R_32F);
    const auto run = [=, workspace = handle->workspace, bytes = handle->workspace_bytes,
                      owner = current] {
        if (workspace != nullptr && !lies_in(owner, workspace, bytes))
            emulator::violation("cublasGemmEx", "the workspace has been freed");
        multiply(a, b, c, scale, kept, uses_tf32, rounds);
    };
    enqueue(handle->stream, {run, double(m) * n * k, true});
    return CUBLAS_STATUS_SUCCESS;
}
