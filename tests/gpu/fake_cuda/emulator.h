/* Fake CUDA implements NVIDIA's driver, runtime, cuBLAS, cuDNN and NCCL for tests, behind their
 * real headers. It behaves as unfavourably as their documentation allows. Any call that the
 * documentation forbids aborts the process, so that no fallback in the product can hide the
 * mistake.
 *
 *   - Nothing runs until the host asks about an event. Streams then run in bursts, at random.
 *   - Only a GPU's own work can touch its memory, which starts as NaN.
 *   - Kernels really run, thread by thread (threads.cc).
 *
 * cuInit resets the emulator, which reads these environment variables:
 *
 *   FAKE_CUDA_DEVICES  "86,75/512/0.5": each GPU's sm, and optionally its free MiB and speed
 *   FAKE_CUDA_DRIVER   the CUDA version that the driver supports: 13000
 *   FAKE_CUDA_CUDNN    cuDNN's version, 91002; FAKE_CUDA_CUDNN_CUDA is its CUDA version: 13
 *   FAKE_CUDA_ORDER    "reverse" runs a kernel's blocks and threads last to first
 *   FAKE_CUDA_SEED     for the order of the streams
 *   FAKE_CUDA_DRY      "1" skips kernels and large uploads, so every result is 0: for counts
 *   FAKE_CUDA_FAULT    one of those in emulator.cc, such as "sticky:200"
 *   FAKE_CUDA_REPORT   a file that gets a line of counts.h's counts at exit */
#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "tests/gpu/fake_cuda/counts.h"

#define REQUIRE(condition, why) ((condition) ? (void)0 : emulator::violation(__func__, why))

/* Starts every call. Once a card has faulted, every call about it gives that error. */
#define LOCK() const emulator::Call lock(__func__)
#define ENTER(error_if_faulted)                                                                    \
    LOCK();                                                                                        \
    if (emulator::current_device().has_faulted) return error_if_faulted

namespace emulator {

struct Work {
    std::function<void()> run;
    double cost = 0; /* Nanoseconds on the clock of a card of speed 1. */
    bool computes = false;
    std::function<bool()> is_ready = nullptr;
};

/* Holds the emulator's lock during a call, counts the call, and checks it against stream capture's
 * rules. */
class Call {
  public:
    explicit Call(const char *name);
    ~Call();
    Call(const Call &) = delete;
    Call &operator=(const Call &) = delete;
};

struct Device {
    int sm;
    size_t free_bytes;
    double speed, clock_ns;
    bool has_faulted, is_hung, has_convolved;
};

extern std::recursive_mutex mutex;
extern std::vector<Device> devices;
extern fake_cuda_counts counts;
extern bool is_dry;
extern thread_local int current; /* cudaSetDevice's, or -1 before it. */

[[noreturn]] void violation(const char *call, const char *why);
void reset();
std::string setting(const char *name, const char *otherwise);
bool has_fault(const char *name, size_t *number = nullptr);
uint64_t draw(uint64_t below);
Device &current_device(); /* The current one. */

/* Objects stay allocated until the next reset, so that the use of a destroyed handle is caught. */
struct Object {
    bool is_alive = true;
    int device = current;
    virtual ~Object() = default;
};
void adopt(Object *object);
bool is_alive(const Object *object);

template <typename T> T *make() {
    T *object = new T();
    adopt(object);
    return object;
}

/* Streams. */
void check_stream(const char *call, cudaStream_t stream); /* It must be the current card's. */
void enqueue(cudaStream_t stream, Work work);
void run_a_burst(const std::function<bool()> &until);
void finish_device(const char *call);
bool launch_runs_out_of_memory();

/* Stream capture. `capturing` is the stream that this thread is capturing, if there is one. */
extern thread_local cudaStream_t capturing;
void check_call_in_capture(const char *call);
bool add_to_capture(cudaStream_t stream, const Work &work); /* False if there is no capture. */
void forget_captures();

/* Memory. `owner` is a GPU's ordinal, or PINNED for pinned host memory. */
constexpr int PINNED = -1;
void *allocate(int owner, size_t size_bytes);
bool deallocate(int owner, void *at);
bool lies_in(int owner, const void *at, size_t size_bytes);
void set_access(int device, bool is_open);
/* Zeroes the allocation that starts at `at`, whose pages then cost nothing to open and close. */
void drop_pages(const void *at);
void forget_memory();

/* Registered memory. A copy must lie wholly in one registered range, or in one pinned allocation.
 */
bool is_registered(const void *at, size_t size_bytes);
std::function<void()> registered_copy(void *to, const void *from, size_t size_bytes, bool is_up);
void forget_registrations();

} // namespace emulator

struct CUstream_st : emulator::Object {
    std::deque<emulator::Work> queue;
    bool has_computed = false, has_copied = false;
    cudaGraph_t capture = nullptr;
};
