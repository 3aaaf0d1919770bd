/* Marks a function that is also compiled for AVX2. The version that suits the processor is chosen
 * as the program loads. Neither version fuses a product with a sum, so both give the same results.
 */
#pragma once

/* The choice runs before TSan has started, and would crash. */
#ifdef __SANITIZE_THREAD__
#define YK_WIDE_VECTORS
#else
#define YK_WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#endif
