#include "kernels/cuda/fault_notes.h"

#include "kernels/cuda/algorithm_cache.h"

static const struct {
    const char *name, *setting; /* The setting turns the subject off. */
} subjects[] = {
    [YK_TRYING_OPTIMIZED_KERNELS] = {"optimized kernels", "YOKE_CUDA_KERNELS=plain"},
    [YK_TRYING_TIMED_ALGORITHMS] = {"timed algorithms", "YOKE_TUNING_TIME=0"},
    [YK_TRYING_GRAPHS] = {"CUDA graphs", "YOKE_CUDA_GRAPHS=0"},
};

/* A kernel can make a bad access, run a bad instruction or hang. It cannot make memory fail. */
static bool could_be_a_kernels_fault(const yk_cuda_device *device) {
    switch (device->cuda_error) {
    case cudaErrorIllegalAddress:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorIllegalInstruction:
    case cudaErrorInvalidPc:
    case cudaErrorHardwareStackError:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout: return device->status == YK_SYSTEM;
    default: return device->has_hung;
    }
}

void yk_fault_note_leave(const yk_cuda_device *device, yk_fault_subject subject, yk_error *err) {
    if (!could_be_a_kernels_fault(device)) return;
    const char *path = device->cache.text, *name = subjects[subject].name;
    const yk_algorithm_choice note = {0, {"none", 0}, SIZE_MAX};
    yk_error ignored;
    if (path[0] != '\0' &&
        yk_algorithm_cache_add(path, name, &note, "they broke a card", &ignored) == YK_OK)
        yk_error_set_remedy(err, "start the worker again, and it will do without %s", name);
    else yk_error_set_remedy(err, "set %s, and start the worker again", subjects[subject].setting);
}

bool yk_fault_note_find(const yk_cuda_device *device, yk_fault_subject subject, yk_error *why) {
    const char *path = device->cache.text, *name = subjects[subject].name;
    if (!yk_algorithm_cache_find(path, name, 0, &(yk_algorithm_choice){0})) return false;
    yk_error_set(why, "", "a card of this kind failed while trying %s; delete %s to try them again",
                 name, path);
    return true;
}
