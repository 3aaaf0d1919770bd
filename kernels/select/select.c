#include "kernels/select/select.h"

#include <strings.h>

#include "base/machine.h"
#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"

static bool is_reference(const char *device) {
    return device != NULL && strcasecmp(device, "reference") == 0;
}

yk_status yk_device_check(const char *device, yk_error *err) {
    if (device == NULL || strcasecmp(device, "cpu") == 0 || is_reference(device)) return YK_OK;
    if (strncasecmp(device, "cuda", 4) == 0)
        return yk_fail(err, YK_BAD_INPUT, "use --device cpu",
                       "--device %s: this build of Yoke has no CUDA backend", device);
    return yk_fail(err, YK_BAD_INPUT, "use --device cpu", "--device %s: no such device", device);
}

yk_status yk_device_open(const char *device, int threads, yk_backend **out, yk_error *err) {
    YK_TRY(yk_device_check(device, err));
    if (is_reference(device)) return yk_reference_create(0, out, err);
    return yk_cpu_create(yk_isa_best(), threads > 0 ? threads : yk_core_count(), out, err);
}
