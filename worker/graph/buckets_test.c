#include "worker/graph/buckets.h"

#include "tests/support/check.h"

/* The model has eight matrices of 64 KiB, and then one of `last_rows` rows of 512 bytes. */
static yk_range last_bucket(int64_t last_rows, bool is_host) {
    yk_parameter parameters[9];
    for (size_t i = 0; i < YK_COUNT(parameters); i++)
        parameters[i] = (yk_parameter){
            .tensor = {.dtype = YK_F32, .shape = YK_SHAPE(i < 8 ? 128 : last_rows, 128)}};
    const yk_graph graph = {.parameters = parameters, .parameter_count = YK_COUNT(parameters)};
    yk_range bucket = {0};
    while (bucket.first + bucket.count < graph.parameter_count)
        bucket =
            yk_bucket_from(&graph, &(yk_backend){.is_host = is_host}, bucket.first + bucket.count);
    assert_int_equal(bucket.first + bucket.count, graph.parameter_count);
    return bucket;
}

TEST(only_a_tiny_last_layer_joins_a_full_bucket) {
    assert_int_equal(last_bucket(4, false).first, 6);
    assert_int_equal(last_bucket(5, false).first, 8);
}

TEST(the_host_has_a_bucket_for_each_tensor) { assert_int_equal(last_bucket(1, true).first, 8); }

TEST_MAIN(RUN(only_a_tiny_last_layer_joins_a_full_bucket),
          RUN(the_host_has_a_bucket_for_each_tensor))
