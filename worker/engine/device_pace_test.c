#include "worker/engine/device_pace.h"

#include "tests/support/check.h"

static double ratio_after(yk_device_pace *pace, int tasks, double first_s, double second_s) {
    for (int i = 0; i < tasks; i++)
        yk_device_pace_observe(pace, (double[]){1, 2}, (double[]){first_s, second_s});
    return yk_device_pace_slowdown(pace, 1) / yk_device_pace_slowdown(pace, 0);
}

TEST(a_lasting_slowdown_is_followed_and_so_is_its_end) {
    yk_device_pace pace = {.devices = 2};
    assert_near(ratio_after(&pace, 20, 1, 6), 3, 0.05);
    assert_near(ratio_after(&pace, 20, 1, 2), 1, 0.02);
}

TEST(one_stall_moves_little_and_a_stall_of_all_moves_nothing) {
    yk_device_pace pace = {.devices = 2};
    assert_near(ratio_after(&pace, 1, 600, 601), 1, 1e-9);
    assert_true(ratio_after(&pace, 1, 1.2, 600) < 1.2);
}

TEST(a_device_without_a_part_is_trusted_again_in_time) {
    yk_device_pace pace = {.devices = 2};
    assert_true(ratio_after(&pace, 40, 1, 200) > 90);
    assert_true(ratio_after(&pace, 5, 1, 0) > 50);
    const double ratio = ratio_after(&pace, 300, 1, 0);
    assert_near(ratio, 1, 0.02);
    assert_near(ratio_after(&pace, 1, 0, 0), ratio, 0);
}

TEST_MAIN(RUN(a_lasting_slowdown_is_followed_and_so_is_its_end),
          RUN(one_stall_moves_little_and_a_stall_of_all_moves_nothing),
          RUN(a_device_without_a_part_is_trusted_again_in_time))
