#include "cli/launch/doctor/gpu_checks.h"

#include "base/arithmetic.h"
#include "base/dynamic_library.h"
#include "kernels/select/devices.h"

typedef enum { INTERCONNECT_UNKNOWN, THROUGH_HOST, PCIE, NVLINK } gpu_interconnect;

typedef struct {
    unsigned lanes[YK_MAX_DEVICES], max_lanes[YK_MAX_DEVICES]; /* PCIe lanes; 0 if unknown. */
    /* Indexed by [lower GPU][higher GPU]. */
    gpu_interconnect between[YK_MAX_DEVICES][YK_MAX_DEVICES];
} gpu_topology;

/* These values come from nvml.h, which a build without a CUDA toolkit lacks. In NVML, a result or a
 * status of 0 means success. */
enum { P2P_READ = 0, P2P_NVLINK = 2 };

typedef struct {
    int (*cuDeviceGet)(int *device, int ordinal);
    int (*cuDeviceGetPCIBusId)(char *id, int capacity, int device);
    int (*nvmlInit_v2)(void);
    int (*nvmlDeviceGetHandleByPciBusId_v2)(const char *id, void **card);
    int (*nvmlDeviceGetCurrPcieLinkWidth)(void *card, unsigned *lanes);
    int (*nvmlDeviceGetMaxPcieLinkWidth)(void *card, unsigned *lanes);
    int (*nvmlDeviceGetP2PStatus)(void *card, void *other, int capability, int *status);
} nvidia_api;

static bool load(void *driver, nvidia_api *api) {
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    return nvml != NULL && YK_FIND(driver, api, cuDeviceGet) &&
           YK_FIND(driver, api, cuDeviceGetPCIBusId) && YK_FIND(nvml, api, nvmlInit_v2) &&
           YK_FIND(nvml, api, nvmlDeviceGetHandleByPciBusId_v2) &&
           YK_FIND(nvml, api, nvmlDeviceGetCurrPcieLinkWidth) &&
           YK_FIND(nvml, api, nvmlDeviceGetMaxPcieLinkWidth) &&
           YK_FIND(nvml, api, nvmlDeviceGetP2PStatus) && api->nvmlInit_v2() == 0;
}

static gpu_interconnect interconnect_between(const nvidia_api *api, void *card, void *other) {
    int status = 0;
    if (api->nvmlDeviceGetP2PStatus(card, other, P2P_NVLINK, &status) == 0 && status == 0)
        return NVLINK;
    if (api->nvmlDeviceGetP2PStatus(card, other, P2P_READ, &status) != 0)
        return INTERCONNECT_UNKNOWN;
    return status == 0 ? PCIE : THROUGH_HOST;
}

/* CUDA and NVML number the cards differently, so they are matched by their slots. */
static void read_topology(void *driver, size_t count, gpu_topology *out) {
    nvidia_api api;
    void *cards[YK_MAX_DEVICES];
    if (!load(driver, &api)) return;
    for (size_t i = 0; i < count; i++) {
        char slot[32] = "";
        int device = 0;
        if (api.cuDeviceGet(&device, (int)i) != 0 ||
            api.cuDeviceGetPCIBusId(slot, sizeof slot, device) != 0 ||
            api.nvmlDeviceGetHandleByPciBusId_v2(slot, &cards[i]) != 0)
            return;
        api.nvmlDeviceGetCurrPcieLinkWidth(cards[i], &out->lanes[i]);
        api.nvmlDeviceGetMaxPcieLinkWidth(cards[i], &out->max_lanes[i]);
        for (size_t lower = 0; lower < i; lower++)
            out->between[lower][i] = interconnect_between(&api, cards[lower], cards[i]);
    }
}

static void check_gpu(const yk_gpu *gpu, size_t index, const gpu_topology *topology,
                      yk_findings *out) {
    const unsigned lanes = topology->lanes[index], most = topology->max_lanes[index];
    yk_short_string topic = {""}, slot = {""};
    YK_APPEND(topic.text, "cuda:%zu", index);
    if (lanes > 0) YK_APPEND(slot.text, ", on PCIe x%u", lanes);
    yk_findings_addf(out, YK_FACT, topic.text, "", "%s (sm_%d)%s", gpu->name, gpu->sm, slot.text);
    if (lanes > 0 && 2 * lanes < most)
        yk_findings_addf(
            out, YK_WARNING, topic.text,
            "look again while it is busy, and then move it to a wider slot or take out a riser",
            "it has %u of its %u PCIe lanes, and every weight and gradient crosses them", lanes,
            most);
}

static void check_libraries(const yk_driver *driver, const yk_libraries *libraries,
                            yk_findings *out) {
    yk_gpu_set usable = {0};
    yk_error why;
    for (size_t i = 0; i < driver->count; i++)
        if (yk_gpu_set_add(&usable, &driver->gpus[i], driver->version, libraries, &why) != YK_OK)
            yk_findings_addf(out, YK_WARNING, "libraries", why.remedy,
                             "Yoke's own models cannot use cuda:%zu: %s", i, why.cause);
    if (usable.oldest == NULL) return;
    const yk_cuda_library_set chosen = usable.libraries;
    const yk_path *const paths[] = {&chosen.build, &chosen.cublas, &chosen.cudnn, &chosen.nccl};
    for (size_t i = 0; i < YK_COUNT(paths); i++)
        if (paths[i]->text[0] != '\0')
            yk_findings_addf(out, YK_FACT, "libraries", "", "%s", paths[i]->text);
    if (chosen.nccl.text[0] == '\0' && driver->count > 1)
        yk_findings_addf(
            out, YK_WARNING, "libraries",
            "install it with pip or conda, or name its folder in YOKE_CUDA_PATH",
            "there is no libnccl.so.2, so the GPUs' gradients are added up on the host");
}

static void report_topology(size_t count, const gpu_topology *topology, yk_findings *out) {
    static const char *const names[] = {"NVML does not say what joins",
                                        "only the host's memory joins", "PCIe joins",
                                        "NVLink joins"};
    for (int kind = NVLINK; kind >= INTERCONNECT_UNKNOWN; kind--) {
        char pairs[900] = "";
        size_t found = 0;
        for (size_t a = 0; a < count; a++)
            for (size_t b = a + 1; b < count; b++)
                if ((int)topology->between[a][b] == kind)
                    YK_APPEND(pairs, "%s%zu-%zu", found++ > 0 ? ", " : "", a, b);
        if (found > 0)
            yk_findings_addf(out, YK_FACT, "wiring",
                             kind == INTERCONNECT_UNKNOWN ? "see `nvidia-smi topo -m`" : "",
                             "%s %s", names[kind],
                             2 * found == count * (count - 1) ? "every pair" : pairs);
    }
}

static void report_gpus(const yk_driver *driver, const yk_libraries *libraries,
                        const gpu_topology *topology, yk_findings *out) {
    yk_findings_addf(out, YK_FACT, "driver", "", "for CUDA %d.%d", driver->version / 1000,
                     driver->version / 10 % 100);
    for (size_t i = 0; i < driver->count; i++) check_gpu(&driver->gpus[i], i, topology, out);
    report_topology(driver->count, topology, out);
    check_libraries(driver, libraries, out);
}

void yk_gpus_check(const char *devices, yk_findings *out) {
    void *library = NULL;
    yk_driver driver;
    yk_error why;
    yk_status status = yk_driver_load(&library, &why);
    if (status == YK_OK) status = yk_driver_query(library, &driver, &why);
    if (status == YK_OK) {
        yk_libraries libraries;
        gpu_topology topology = {0};
        yk_libraries_find(&libraries);
        read_topology(library, driver.count, &topology);
        report_gpus(&driver, &libraries, &topology, out);
    } else if (library == NULL) {
        yk_findings_addf(out, YK_FACT, "gpus", "", "none: there is no NVIDIA driver");
    } else {
        yk_findings_addf(out, status == YK_SYSTEM ? YK_PROBLEM : YK_WARNING, "gpus", why.remedy,
                         "%s", why.cause);
    }
    yk_devices named;
    if (devices != NULL && yk_devices_list(devices, &named, &why) != YK_OK)
        yk_findings_addf(out, YK_PROBLEM, "devices", why.remedy, "%s", why.cause);
}
