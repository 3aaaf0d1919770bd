#include "kernels/select/select.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/arithmetic.h"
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

/* A container may see every core of its host and be allowed the time of only a few. */
static int cores_in_quota(void) {
    char line[64] = "", *end = NULL;
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (file == NULL) return CPU_SETSIZE;
    const bool got_line = fgets(line, sizeof line, file) != NULL;
    fclose(file);
    const uint64_t quota = strtoull(line, &end, 10), period = strtoull(end, NULL, 10);
    if (!got_line || quota == 0 || period == 0) return CPU_SETSIZE;
    return (int)YK_MIN(yk_divide_up(quota, period), CPU_SETSIZE);
}

int yk_core_count(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
    const int visible = CPU_COUNT(&allowed), quota = cores_in_quota();
    return YK_MIN(visible, quota);
}
