#include "tests/gpu/emulation.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/dynamic_library.h"
#include "tests/support/check.h"

static struct { fake_cuda_counts *(*fake_cuda_get_counts)(void); } api;

static void install(void) {
    static const char *const names[] = {"libyoke_cuda12.so", "libyoke_cuda13.so", "libcublas.so.12",
                                        "libcublas.so.13",   "libcudnn.so.9",     "libnccl.so.2"};
    const char *named = getenv("FAKE_CUDA_LIBRARY");
    yk_path path;
    assert_ok(yk_path_resolve(NULL, named != NULL ? named : "tests/gpu/fake_cuda/libfake_cuda.so",
                              path.text, test_error));
    if (access(path.text, R_OK) != 0) skip();
    void *library = dlopen(path.text, RTLD_NOW); /* Its soname is libcuda.so.1. */
    require(library != NULL && YK_FIND(library, &api, fake_cuda_get_counts), "%s", dlerror());
    for (size_t i = 0; i < YK_COUNT(names); i++)
        assert_int_equal(symlink(path.text, test_scratch(names[i]).text), 0);
    setenv("YOKE_CUDA_PATH", test_scratch("").text, 1);
    setenv("XDG_CACHE_HOME", test_scratch("cache").text, 1);
    setenv("YOKE_TUNING_TIME", "0", 1);
    setenv("YOKE_CUDA_KERNELS", "optimized", 1);
}

fake_cuda_counts *emulate(const char *gpus, const char *fault, int seed) {
    if (api.fake_cuda_get_counts == NULL) install();
    yk_short_string number = {""};
    YK_APPEND(number.text, "%d", seed);
    setenv("FAKE_CUDA_DEVICES", gpus, 1);
    setenv("FAKE_CUDA_CUDNN_CUDA", "12", 1); /* Every GPU can use CUDA 12. */
    setenv("FAKE_CUDA_FAULT", fault, 1);
    setenv("FAKE_CUDA_SEED", number.text, 1);
    setenv("FAKE_CUDA_ORDER", seed % 2 == 0 ? "forward" : "reverse", 1);
    return api.fake_cuda_get_counts();
}
