#include "tests/bench/traffic/accesses.h"

#include <cstdint>
#include <vector>

#include "tests/gpu/fake_cuda/device_code.h"

namespace {

constexpr size_t SECTOR_BYTES = 32;
enum : uint8_t { READ = 1, WRITTEN = 2 };

uintptr_t watched_start;
size_t watched_bytes;
std::vector<uint8_t> sectors; /* What the running launch has done to each. */
access_counts counts;

inline void note(const void *at, size_t size_bytes, uint8_t kind) {
    const size_t offset = uintptr_t(at) - watched_start;
    if (offset >= watched_bytes) return;
    counts.requested_bytes += size_bytes;
    for (size_t i = offset / SECTOR_BYTES; i * SECTOR_BYTES < offset + size_bytes; i++) {
        if (sectors[i] & kind) continue;
        sectors[i] |= kind;
        counts.moved_bytes += SECTOR_BYTES;
    }
}

void end_launch() {
    counts.launches++;
    std::fill(sectors.begin(), sectors.end(), 0);
}

} // namespace

void accesses_watch(const void *start, size_t size_bytes) {
    watched_start = uintptr_t(start);
    watched_bytes = size_bytes;
    sectors.assign(size_bytes / SECTOR_BYTES + 1, 0);
    counts = {};
    emulator::after_each_grid = end_launch;
}

access_counts accesses_counted() { return counts; }

// NOLINTBEGIN(bugprone-reserved-identifier)
#define HOOKS(bytes)                                                                               \
    void __tsan_read##bytes(void *at) { note(at, bytes, READ); }                                   \
    void __tsan_write##bytes(void *at) { note(at, bytes, WRITTEN); }

extern "C" {
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
void __tsan_read_range(void *at, size_t size_bytes) { note(at, size_bytes, READ); }
void __tsan_write_range(void *at, size_t size_bytes) { note(at, size_bytes, WRITTEN); }
void __tsan_init() {}
}
// NOLINTEND(bugprone-reserved-identifier)
