/* A deadline that each sign of life puts off. It has no clock of its own: time is an argument. */
#pragma once

#include "base/arithmetic.h"

typedef struct {
    int64_t timeout_ms;
    int64_t heard_ms, sent_ms, checked_ms;
} yk_pulse;

static inline yk_pulse yk_pulse_start(int64_t timeout_ms, int64_t now_ms) {
    return (yk_pulse){timeout_ms, now_ms, now_ms, now_ms};
}

/* How often to send a heartbeat, and to ask whether the other side's has stopped. */
static inline int64_t yk_pulse_interval_ms(int64_t timeout_ms) {
    return YK_MIN(timeout_ms / 5, 200);
}

/* Whether to send a heartbeat now. Takes it as sent. */
static inline bool yk_pulse_is_due(yk_pulse *pulse, int64_t now_ms) {
    if (now_ms - pulse->sent_ms < yk_pulse_interval_ms(pulse->timeout_ms)) return false;
    pulse->sent_ms = now_ms;
    return true;
}

/* A long gap between checks means that we were the ones frozen, as by Ctrl-Z, and that the silence
 * says nothing about the other side. */
static inline bool yk_pulse_has_stopped(yk_pulse *pulse, int64_t now_ms) {
    if (now_ms - pulse->checked_ms > pulse->timeout_ms / 2) pulse->heard_ms = now_ms;
    pulse->checked_ms = now_ms;
    return now_ms - pulse->heard_ms > pulse->timeout_ms;
}
