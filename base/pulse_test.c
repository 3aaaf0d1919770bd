#include "base/pulse.h"

#include "tests/support/check.h"

TEST(silence_stops_a_pulse) {
    yk_pulse pulse = yk_pulse_start(1000, 0);
    for (int64_t now = 100; now <= 1000; now += 100)
        assert_false(yk_pulse_has_stopped(&pulse, now));
    assert_true(yk_pulse_has_stopped(&pulse, 1100));
}

TEST(our_own_freeze_does_not) {
    yk_pulse pulse = yk_pulse_start(1000, 0);
    assert_false(yk_pulse_has_stopped(&pulse, 60000));
    assert_false(yk_pulse_has_stopped(&pulse, 60100));
}

TEST_MAIN(RUN(silence_stops_a_pulse), RUN(our_own_freeze_does_not))
