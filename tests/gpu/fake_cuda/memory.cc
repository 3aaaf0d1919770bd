/* This file fakes GPU memory and pinned memory. Each allocation has its own pages, followed by a
 * guard page. */
#include <sys/mman.h>

#include <cstring>
#include <map>

#include "tests/gpu/fake_cuda/emulator.h"

namespace emulator {
namespace {

constexpr size_t PAGE = 4096, ALIGNMENT = 256;

struct Allocation {
    int owner;
    size_t size_bytes;
    char *pages;
    size_t page_bytes;
};

std::map<const char *, Allocation> allocations;

size_t round_up(size_t n, size_t to) { return (n + to - 1) / to * to; }

void protect(const Allocation &a, bool is_open) {
    REQUIRE(mprotect(a.pages, a.page_bytes, is_open ? PROT_READ | PROT_WRITE : PROT_NONE) == 0,
            "mprotect failed");
}

} // namespace

void *allocate(int owner, size_t size_bytes) {
    Allocation a = {owner, size_bytes, nullptr, round_up(size_bytes, PAGE)};
    void *pages = mmap(nullptr, a.page_bytes + PAGE, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(pages != MAP_FAILED, "the host is out of memory");
    a.pages = static_cast<char *>(pages);
    protect(a, true);
    if (!is_dry) memset(a.pages, 0xff, a.page_bytes);
    protect(a, owner == PINNED || is_dry);
    char *at = a.pages + a.page_bytes - round_up(size_bytes, ALIGNMENT);
    allocations[at] = a;
    if (owner != PINNED) devices[owner].free_bytes -= size_bytes;
    counts.allocations++;
    counts.live_bytes += size_bytes;
    return at;
}

bool deallocate(int owner, void *at) {
    const auto found = allocations.find(static_cast<char *>(at));
    if (found == allocations.end() || found->second.owner != owner) return false;
    const Allocation &a = found->second;
    if (owner != PINNED) devices[owner].free_bytes += a.size_bytes;
    counts.live_bytes -= a.size_bytes;
    munmap(a.pages, a.page_bytes + PAGE);
    allocations.erase(found);
    return true;
}

bool lies_in(int owner, const void *at, size_t size_bytes) {
    const char *start = static_cast<const char *>(at);
    auto found = allocations.upper_bound(start);
    if (found == allocations.begin()) return false;
    --found;
    return found->second.owner == owner &&
           size_t(start - found->first) + size_bytes <= found->second.size_bytes;
}

void set_access(int device, bool is_open) {
    for (const auto &[at, a] : allocations)
        if (a.owner == device && !is_dry) protect(a, is_open);
}

void drop_pages(const void *at) {
    const auto found = allocations.find(static_cast<const char *>(at));
    if (found != allocations.end())
        madvise(found->second.pages, found->second.page_bytes, MADV_DONTNEED);
}

void forget_memory() {
    for (const auto &[at, a] : allocations) munmap(a.pages, a.page_bytes + PAGE);
    allocations.clear();
}

} // namespace emulator
