/* What each fuzz target defines, for libFuzzer to call. */
#pragma once

#include "base/file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
