#include "kernels/select/cuda_compatibility.h"

enum { TURING = 75, BLACKWELL = 100, FIRST_CUDNN_FROM_TURING = 91100 };

static const struct {
    int oldest_sm, driver;
    const char *cublas_package;
} needs[YK_CUDA_VERSIONS] = {{60, 525, "nvidia-cublas-cu12"},
                             {TURING, 580, "'nvidia-cublas==13.*'"}};

static bool exists(const yk_path *path) { return path->text[0] != '\0'; }

static yk_status fail_without_cudnn(const yk_gpu *oldest, int cuda, const yk_libraries *libraries,
                                    yk_error *err) {
    const bool is_old = oldest->sm < TURING;
    const char *limit = is_old ? "<9.11" : ">=9";
    yk_error_set(err, "", "%s needs cuDNN %s for CUDA %d, and ", oldest->name,
                 is_old ? "9.0 to 9.10" : "9", cuda);
    if (libraries->cudnn_count == 0) YK_APPEND(err->cause, "there is no libcudnn.so.9");
    for (size_t i = 0; i < libraries->cudnn_count; i++) {
        const yk_cudnn_copy *copy = &libraries->cudnn[i];
        YK_APPEND(err->cause, "%s%s ", i > 0 ? "; " : "", copy->path.text);
        if (copy->version == 0) YK_APPEND(err->cause, "does not load");
        else
            YK_APPEND(err->cause, "is %zu.%zu for CUDA %zu", copy->version / 10000,
                      copy->version / 100 % 100, copy->cuda);
    }
    yk_error_set_remedy(err,
                        "run `pip install 'nvidia-cudnn-cu%d%s'` or `conda install -c conda-forge "
                        "'cudnn%s' cuda-version=%d`, or name its folder in YOKE_CUDA_PATH",
                        cuda, limit, limit, cuda);
    return YK_UNSUPPORTED;
}

static const char build_remedy[] =
    "install Yoke where that toolkit is, or from an archive that has it; `deploy/toolkits.sh` "
    "fetches both toolkits";

static yk_status choose_for_version(const yk_gpu *oldest, int index, const yk_libraries *libraries,
                                    yk_cuda_library_set *out, yk_error *err) {
    const int cuda = YK_OLDEST_CUDA + index;
    if (!exists(&libraries->cublas[index])) {
        yk_error_set(err, "", "the CUDA %d build needs cuBLAS, and there is no libcublas.so.%d",
                     cuda, cuda);
        yk_error_set_remedy(err,
                            "run `pip install %s` or `conda install -c conda-forge libcublas "
                            "cuda-version=%d`, or name its folder in YOKE_CUDA_PATH",
                            needs[index].cublas_package, cuda);
        return YK_UNSUPPORTED;
    }
    for (size_t i = 0; i < libraries->cudnn_count; i++) {
        /* From 9.11, cuDNN still makes plans for a card older than Turing, but fails to run
         * them. */
        const yk_cudnn_copy *copy = &libraries->cudnn[i];
        const bool is_too_new = oldest->sm < TURING && copy->version >= FIRST_CUDNN_FROM_TURING;
        if (copy->cuda != (size_t)cuda || is_too_new) continue;
        *out = (yk_cuda_library_set){libraries->builds[index], libraries->cublas[index], copy->path,
                                     libraries->nccl[index]};
        return YK_OK;
    }
    return fail_without_cudnn(oldest, cuda, libraries, err);
}

/* `newest` is the newest build that the card and the driver could take. */
static yk_status fail_without_build(const yk_gpu *oldest, int driver_version, int newest,
                                    const yk_libraries *libraries, yk_error *err) {
    if (newest > 0 || !exists(&libraries->builds[1]))
        return yk_fail(err, YK_UNSUPPORTED, build_remedy,
                       "Yoke was built without a toolkit for CUDA %s, so it has no GPU backend",
                       newest > 0 ? "12 or 13" : "12");
    if (oldest->sm < needs[1].oldest_sm)
        return yk_fail(
            err, YK_UNSUPPORTED, build_remedy,
            "%s (sm_%d) needs Yoke's CUDA 12 build, and only the CUDA 13 one is installed",
            oldest->name, oldest->sm);
    yk_error_set(err, "",
                 "NVIDIA's driver supports CUDA %d.%d, and only Yoke's CUDA 13 build is installed",
                 driver_version / 1000, driver_version / 10 % 100);
    yk_error_set_remedy(err,
                        "update the driver to %d or later, or install Yoke's CUDA 12 build too",
                        needs[1].driver);
    return YK_UNSUPPORTED;
}

/* The CUDA 12 build has no machine code for Blackwell, and neither has a cuBLAS before 12.8. */
static yk_status choose_for_blackwell(const yk_gpu *oldest, const yk_gpu *newest,
                                      int driver_version, const yk_libraries *libraries,
                                      yk_cuda_library_set *out, yk_error *err) {
    if (oldest->sm < needs[1].oldest_sm)
        return yk_fail(err, YK_UNSUPPORTED, "give each a worker of its own, with --device",
                       "%s (sm_%d) needs Yoke's CUDA 12 build, and %s (sm_%d) its CUDA 13 build",
                       oldest->name, oldest->sm, newest->name, newest->sm);
    if (!exists(&libraries->builds[1]))
        return yk_fail(err, YK_UNSUPPORTED, build_remedy,
                       "%s (sm_%d) needs Yoke's CUDA 13 build, which is not installed",
                       newest->name, newest->sm);
    if (driver_version >= 13000) return choose_for_version(oldest, 1, libraries, out, err);
    yk_error_set(err, "", "%s (sm_%d) needs CUDA 13, and NVIDIA's driver supports CUDA %d.%d",
                 newest->name, newest->sm, driver_version / 1000, driver_version / 10 % 100);
    yk_error_set_remedy(err, "update the driver to %d or later", needs[1].driver);
    return YK_UNSUPPORTED;
}

static yk_status choose_before_blackwell(const yk_gpu *oldest, int driver_version,
                                         const yk_libraries *libraries, yk_cuda_library_set *out,
                                         yk_error *err) {
    if (driver_version < 1000 * YK_OLDEST_CUDA) {
        yk_error_set(err, "", "NVIDIA's driver is too old: it supports CUDA %d.%d, and not 12",
                     driver_version / 1000, driver_version / 10 % 100);
        yk_error_set_remedy(err, "update the driver to %d or later", needs[0].driver);
        return YK_UNSUPPORTED;
    }
    const int newest = driver_version >= 13000 && oldest->sm >= needs[1].oldest_sm;
    bool has_tried = false;
    for (int index = newest; index >= 0; index--) {
        yk_error missing;
        if (!exists(&libraries->builds[index])) continue;
        if (choose_for_version(oldest, index, libraries, out, &missing) == YK_OK) return YK_OK;
        /* If both versions are incomplete, report the newer, unless only the older has its
         * cuBLAS. */
        if (!has_tried ||
            (exists(&libraries->cublas[index]) && !exists(&libraries->cublas[newest])))
            *err = missing;
        has_tried = true;
    }
    if (has_tried) return YK_UNSUPPORTED;
    return fail_without_build(oldest, driver_version, newest, libraries, err);
}

yk_status yk_gpu_set_add(yk_gpu_set *set, const yk_gpu *gpu, int driver_version,
                         const yk_libraries *libraries, yk_error *err) {
    if (gpu->sm < needs[0].oldest_sm)
        return yk_fail(err, YK_UNSUPPORTED, "leave that card out of --device, or use --device cpu",
                       "%s (sm_%d) is too old: Yoke needs sm_60, which is a P100 or a GTX 10 card",
                       gpu->name, gpu->sm);
    const yk_gpu *oldest = set->oldest != NULL && set->oldest->sm <= gpu->sm ? set->oldest : gpu;
    const yk_gpu *newest = set->newest != NULL && set->newest->sm >= gpu->sm ? set->newest : gpu;
    yk_cuda_library_set chosen;
    if (newest->sm >= BLACKWELL)
        YK_TRY(choose_for_blackwell(oldest, newest, driver_version, libraries, &chosen, err));
    else YK_TRY(choose_before_blackwell(oldest, driver_version, libraries, &chosen, err));
    *set = (yk_gpu_set){oldest, newest, chosen};
    return YK_OK;
}
