/* The one place that turns --device into a backend. */
#pragma once

#include "kernels/backend.h"

/* Whether this build knows the device, without opening it. NULL is the default device. */
yk_status yk_device_check(const char *device, yk_error *err);

/* `threads` of 0 takes every core that this process may use. */
yk_status yk_device_open(const char *device, int threads, yk_backend **out, yk_error *err);
