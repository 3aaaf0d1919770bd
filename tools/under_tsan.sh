#!/usr/bin/env bash
# Runs a test under ThreadSanitizer, which in GCC 12 cannot cope with newer kernels' wider address
# randomisation. Where that cannot be turned off, the test runs anyway.
export TSAN_OPTIONS="halt_on_error=1 suppressions=tools/tsan.supp"
if setarch -R true 2>/dev/null; then exec setarch -R "$@"; fi
exec "$@"
