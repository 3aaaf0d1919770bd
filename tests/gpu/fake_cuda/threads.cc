/* This file runs a CUDA kernel on the CPU: one block at a time, and within a block one thread at a
 * time, each until it ends or must wait. A thread that waits at a barrier or a shuffle keeps its
 * stack, as a fiber. This order is the least like a GPU's lockstep. Run forward and in reverse
 * (FAKE_CUDA_ORDER), it exposes a missing barrier on either side.
 *
 * It cannot show a race between blocks, memory ordering, or a card's own rounding. */
#include <sys/mman.h>

#include "tests/gpu/fake_cuda/device_code.h"
#include "tests/gpu/fake_cuda/emulator.h"

constexpr unsigned WARP = 32, MAX_THREADS = 1024, MAX_SHARED_BYTES = 48 << 10;

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;
float yk_shared[MAX_SHARED_BYTES / sizeof(float)];

/* Saves the caller's registers on its stack, and goes on from another's. swapcontext does the same
 * with a system call, a hundred times slower. */
extern "C" void fake_cuda_switch(void **save, void *resume);
asm(R"(
    .text
    .hidden fake_cuda_switch
    .type fake_cuda_switch, @function
fake_cuda_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
)");

namespace emulator {

void (*after_each_grid)();

namespace {

struct Thread {
    enum { READY, AT_BARRIER, AT_SHUFFLE, DONE } state;
    uint3 index;
    void *stack_pointer;
    int line, lane_mask;
    uint32_t offered, received;
};

Thread threads[MAX_THREADS], *running;
void *scheduler;
const std::function<void()> *kernel;

void yield(decltype(Thread::state) state) {
    running->state = state;
    fake_cuda_switch(&running->stack_pointer, scheduler);
}

[[noreturn]] void fiber() {
    for (;;) {
        (*kernel)();
        yield(Thread::DONE);
    }
}

void resume(Thread &thread) {
    constexpr size_t STACK_BYTES = 64 << 10, SAVED_REGISTERS = 6;
    if (thread.stack_pointer == nullptr) {
        void *stack =
            mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(stack != MAP_FAILED, "the host is out of memory");
        void **entry = static_cast<void **>(stack) + STACK_BYTES / sizeof(void *) - 2;
        *entry = reinterpret_cast<void *>(fiber);
        thread.stack_pointer = entry - SAVED_REGISTERS;
    }
    running = &thread;
    threadIdx = thread.index;
    fake_cuda_switch(&scheduler, thread.stack_pointer);
}

bool release_shuffles(unsigned count) {
    bool any = false;
    for (Thread *warp = threads; warp < threads + count; warp += WARP) {
        const auto waiting = std::count_if(warp, std::min(warp + WARP, threads + count),
                                           [](Thread &t) { return t.state == Thread::AT_SHUFFLE; });
        REQUIRE(waiting == 0 || waiting == WARP, "a shuffle lacks some of the lanes that it names");
        for (unsigned lane = 0; lane < waiting; lane++) {
            warp[lane].received = warp[lane ^ warp[lane].lane_mask].offered;
            warp[lane].state = Thread::READY;
            any = true;
        }
    }
    return any;
}

bool release_barrier(unsigned count) {
    const Thread first = threads[0];
    for (Thread *t = threads; t < threads + count; t++) {
        REQUIRE(t->state == first.state && (t->state == Thread::DONE || t->line == first.line),
                "the threads of a block are not all at the same barrier");
        t->state = Thread::READY;
    }
    return first.state == Thread::AT_BARRIER;
}

uint3 coordinates(size_t index, dim3 of) {
    return {unsigned(index % of.x), unsigned(index / of.x % of.y), unsigned(index / of.x / of.y)};
}

size_t volume(dim3 size) { return size_t(size.x) * size.y * size.z; }

void run_block(size_t shared_bytes, bool is_reversed) {
    const unsigned count = volume(blockDim);
    memset(yk_shared, 0xff, shared_bytes);
    do {
        for (unsigned i = 0; i < count; i++) {
            Thread &thread = threads[is_reversed ? count - 1 - i : i];
            if (thread.state == Thread::READY) resume(thread);
        }
    } while (release_shuffles(count) || release_barrier(count));
}

void run_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread) {
    const bool is_reversed = setting("FAKE_CUDA_ORDER", "") == "reverse";
    kernel = &thread;
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    for (size_t i = 0; i < volume(blockDim); i++) threads[i].index = coordinates(i, blockDim);
    memset(yk_shared, 0xff, sizeof yk_shared);
    for (size_t i = 0, blocks = volume(gridDim); i < blocks; i++) {
        blockIdx = coordinates(is_reversed ? blocks - 1 - i : i, gridDim);
        run_block(config.dynamicSmemBytes, is_reversed);
    }
    const auto *bytes = reinterpret_cast<const unsigned char *>(yk_shared);
    REQUIRE(std::all_of(bytes + config.dynamicSmemBytes, bytes + sizeof yk_shared,
                        [](unsigned char byte) { return byte == 0xff; }),
            "a kernel wrote past the shared memory that it asked for");
    if (after_each_grid != nullptr) after_each_grid();
}

} // namespace

void wait_for_block(int line) {
    running->line = line;
    yield(Thread::AT_BARRIER);
}

uint32_t exchange_in_warp(unsigned members, uint32_t bits, int lane_mask) {
    REQUIRE(members == 0xffffffff && unsigned(lane_mask) < WARP, "not emulated");
    Thread *self = running;
    self->offered = bits;
    self->lane_mask = lane_mask;
    yield(Thread::AT_SHUFFLE);
    return self->received;
}

cudaError_t enqueue_grid(const cudaLaunchConfig_t &config,
                         const std::vector<const void *> &pointers, std::function<void()> thread) {
    ENTER(cudaErrorIllegalAddress);
    const dim3 grid = config.gridDim, block = config.blockDim;
    check_stream(__func__, config.stream);
    REQUIRE(volume(grid) > 0 && grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535,
            "the grid is empty or too large");
    REQUIRE(volume(block) > 0 && volume(block) <= MAX_THREADS && block.z <= 64,
            "the block is empty or too large");
    REQUIRE(config.dynamicSmemBytes <= MAX_SHARED_BYTES && config.numAttrs == 0,
            "not every card has that");
    for (const void *pointer : pointers)
        REQUIRE(lies_in(current, pointer, 1), "an argument does not point to the card's memory");
    if (launch_runs_out_of_memory()) return cudaErrorMemoryAllocation;
    enqueue(config.stream, {[config, thread = std::move(thread)] { run_grid(config, thread); },
                            double(volume(grid) * volume(block)) / 16, true});
    return cudaSuccess;
}

} // namespace emulator
