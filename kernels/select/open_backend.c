#include "kernels/select/open_backend.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/resource_limits.h"
#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"

/* The plugin needs cuBLAS and cuDNN by name, so it gets the copies that are loaded before it. */
static yk_status load_plugin(const yk_cuda_library_set *chosen, const yk_cuda_plugin **out,
                             yk_error *err) {
    void *library = NULL;
    YK_TRY(yk_libraries_load(&chosen->cublas, &library, err));
    YK_TRY(yk_libraries_load(&chosen->cudnn, &library, err));
    YK_TRY(yk_libraries_load(&chosen->build, &library, err));
    *out = dlsym(library, "yk_cuda");
    if (*out != NULL && (*out)->interface == YK_CUDA_INTERFACE) return YK_OK;
    return yk_fail(err, YK_SYSTEM, "delete it, and install Yoke again",
                   "%s is from another version of Yoke", chosen->build.text);
}

/* The XDG specification has a relative path ignored. */
static yk_path tuning_folder(void) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache != NULL && cache[0] == '/') return yk_path_in(cache, "yoke/algorithms");
    if (home != NULL && home[0] == '/') return yk_path_in(home, ".cache/yoke/algorithms");
    return (yk_path){""};
}

static yk_status read_kernel_policy(yk_kernel_policy *out, yk_error *err) {
    static const char *const names[] = {[YK_KERNELS_TESTED] = "",
                                        [YK_KERNELS_OPTIMIZED] = "optimized",
                                        [YK_KERNELS_PLAIN] = "plain"};
    const char *text = getenv("YOKE_CUDA_KERNELS");
    for (*out = 0; *out < YK_COUNT(names); ++*out)
        if (text == NULL || strcmp(text, names[*out]) == 0) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT, "unset it, or set it to plain or optimized",
                   "YOKE_CUDA_KERNELS is \"%.60s\"", text);
}

/* A worker may plan in the middle of a step, one card after another. So all its cards together get
 * no more time than one wait for a device. */
static yk_status configure_tuning(const yk_devices *devices, const yk_device_config *config,
                                  yk_tuning_config *out, yk_error *err) {
    const char *text = getenv("YOKE_TUNING_TIME");
    *out = (yk_tuning_config){20000, tuning_folder(), .log = yk_log};
    if (text != NULL && text[0] != '\0' &&
        (!yk_parse_duration(text, &out->limit_ms) || out->limit_ms < 0))
        return yk_fail(err, YK_BAD_INPUT, "write a duration such as 20s, or 0 to time nothing",
                       "YOKE_TUNING_TIME is \"%.60s\"", text);
    out->limit_ms = YK_MIN(out->limit_ms, config->timeout_ms / (int64_t)devices->count);
    return read_kernel_policy(&out->kernels, err);
}

yk_status yk_device_open(const yk_devices *devices, size_t index, const yk_device_config *config,
                         yk_backend **out, yk_error *err) {
    YK_ASSERT(index < devices->count);
    const int ordinal = devices->ordinals[index];
    if (devices->kind == YK_DEVICE_REFERENCE)
        return yk_reference_create((uint64_t)ordinal, out, err);
    if (devices->kind == YK_DEVICE_CPU)
        return yk_cpu_create(yk_isa_best(), config->threads > 0 ? config->threads : yk_core_count(),
                             out, err);
    const yk_cuda_plugin *plugin = NULL;
    yk_tuning_config tuning;
    YK_TRY(configure_tuning(devices, config, &tuning, err));
    YK_TRY(load_plugin(&devices->cuda, &plugin, err));
    return plugin->open(ordinal, config, &tuning, out, err);
}

yk_status yk_device_time_kernel(const yk_devices *devices, yk_backend *backend,
                                const yk_kernel *kernel, yk_kernel_timing *out, yk_error *err) {
    const yk_cuda_plugin *plugin = NULL;
    YK_ASSERT(devices->kind == YK_DEVICE_CUDA);
    YK_TRY(load_plugin(&devices->cuda, &plugin, err));
    return plugin->time_kernel(backend, kernel, out, err);
}

yk_status yk_device_reduce_open(const yk_devices *devices, yk_backend *const *backends,
                                int64_t deadline_ms, yk_device_reduce **out, yk_error *err) {
    const yk_cuda_plugin *plugin = NULL;
    void *nccl = NULL;
    if (devices->kind != YK_DEVICE_CUDA)
        return yk_fail(err, YK_UNSUPPORTED, "", "only GPUs can sum directly");
    YK_TRY(load_plugin(&devices->cuda, &plugin, err));
    if (plugin->open_reduce == NULL)
        return yk_fail(err, YK_UNSUPPORTED, "build it again where NCCL is installed",
                       "Yoke was built without nccl.h");
    if (devices->cuda.nccl.text[0] == '\0')
        return yk_fail(err, YK_UNSUPPORTED,
                       "install it with pip or conda, or name its folder in YOKE_CUDA_PATH",
                       "there is no libnccl.so.2");
    YK_TRY(yk_libraries_load(&devices->cuda.nccl, &nccl, err));
    return plugin->open_reduce(nccl, backends, devices->count, deadline_ms, out, err);
}
