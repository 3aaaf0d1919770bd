/* Enough of NVIDIA's driver and of NVML for `yoke doctor`: three cards, of which the first two have
 * an NVLink bridge and the third sits in a narrow slot. NVML counts them backwards. */
#include <stdio.h>
#include <stdlib.h>

enum { CARDS = 3, NVLINK = 2, CAPABILITY_MAJOR = 75, NOT_SUPPORTED = 5 };

static int ordinals[CARDS] = {2, 1, 0};

static int give(int *out, int value) {
    *out = value;
    return 0;
}

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { return give(version, 12040); }
int cuGetErrorString(int result, const char **text) { return 1; }
int cuDeviceGetCount(int *count) { return give(count, CARDS); }
int cuDeviceGet(int *device, int ordinal) { return give(device, ordinal); }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "Card") < 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    return give(value, attribute == CAPABILITY_MAJOR ? 8 : 6);
}

int cuDeviceGetPCIBusId(char *id, int size, int device) {
    return snprintf(id, size, "%d:00.0", CARDS - 1 - device) < 0;
}

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCurrPcieLinkWidth(int *card, int *lanes) {
    return give(lanes, *card == 2 ? 4 : 16);
}
int nvmlDeviceGetMaxPcieLinkWidth(int *card, int *lanes) { return give(lanes, 16); }

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, int **card) {
    *card = &ordinals[strtol(id, NULL, 10)];
    return 0;
}

int nvmlDeviceGetP2PStatus(int *card, int *other, int capability, int *status) {
    return give(status, capability != NVLINK || *card + *other == 1 ? 0 : NOT_SUPPORTED);
}
