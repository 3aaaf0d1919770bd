/* A key file. */
#include "proto/secret.h"

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    yk_secret secret = {0};
    yk_error err;
    YK_ASSERT((yk_secret_parse((yk_bytes){data, size}, &secret, &err) == YK_OK) == secret.is_set);
    return 0;
}
