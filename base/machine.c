#include "base/machine.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"

/* The number after the first `label` that starts a line of a file, or `otherwise`. */
static size_t read_figure(const char *path, const char *label, size_t unit, size_t otherwise) {
    FILE *file = fopen(path, "re");
    if (file == NULL) return otherwise;
    size_t figure = otherwise;
    for (char line[256]; fgets(line, sizeof line, file) != NULL;) {
        if (strncmp(line, label, strlen(label)) != 0) continue;
        char *start = line + strlen(label), *end = NULL;
        const size_t value = strtoull(start, &end, 10);
        if (end != start) figure = value * unit;
        break;
    }
    fclose(file);
    return figure;
}

size_t yk_memory_held_bytes(void) {
    return read_figure("/proc/self/status", "RssAnon:", YK_KIB, 0);
}

size_t yk_memory_available_bytes(void) {
    const size_t host = read_figure("/proc/meminfo", "MemAvailable:", YK_KIB, SIZE_MAX);
    const size_t limit = read_figure("/sys/fs/cgroup/memory.max", "", 1, SIZE_MAX);
    const size_t used = read_figure("/sys/fs/cgroup/memory.stat", "anon ", 1, 0);
    return YK_MIN(host, limit - YK_MIN(used, limit));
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
