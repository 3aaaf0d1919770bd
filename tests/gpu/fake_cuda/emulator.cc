/* This file holds the emulated GPUs, injects their faults and schedules their streams. The faults
 * are:
 *
 *   sticky:N, hang:N    the last card faults, or stops for ever, in its Nth launch
 *   launch_memory:N     the last card's Nth launch is refused as out of memory
 *   memory:BYTES        no card has more than this in one piece, whatever it says is free
 *   throttle:N          the last card runs at a quarter of its speed from its Nth launch
 *   launch_queue:N      a card's launch queue holds N launches, and not 1,024
 *   nccl_fails:N        the second rank's Nth sum fails
 *   register_limit:BYTES    no more host memory than this can be registered at once
 *   register_stale          the last card sees registered memory as it was when registered
 *   register_bad_copies     the last card refuses copies of registered memory
 *   capture_fails:N         the process's Nth stream capture is invalidated
 *   capture_skips:N         every graph lacks its Nth launch
 *   graph_idle:N            the process's Nth graph does nothing
 *   product_limit:N         a result of cuBLAS's that is 2^-N or more in size overflows
 *   kernel_memory:BYTES     a card's first convolution takes this much of its memory for good
 *   replay_refused:N        the Nth launch of a graph is refused
 *   register_unsupported, driver_mismatch, nccl_refuses, nccl_never_joins,
 *   nccl_never_launches, nccl_never_sums, nccl_miscounts */
#include "tests/gpu/fake_cuda/emulator.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <random>
#include <sstream>

namespace emulator {

std::recursive_mutex mutex;
std::vector<Device> devices;
fake_cuda_counts counts;
bool is_dry;
thread_local int current = -1;

namespace {

/* The cost of a launch, which makes many small passes slower than one. */
constexpr double LAUNCH_NS = 200;

std::map<const Object *, std::unique_ptr<Object>> objects;
std::vector<CUstream_st *> streams;
std::mt19937_64 generator;
std::string fault;
size_t launches_asked, launches_run; /* On the last card. */

thread_local int call_depth;
thread_local size_t copied_before; /* This thread's copied bytes when its last call ended. */

size_t copied_by_this_thread() {
    static const auto count = reinterpret_cast<size_t (*)()>(dlsym(RTLD_DEFAULT, "copied_bytes"));
    return count != nullptr ? count() : 0;
}

bool is_due(const char *name, size_t count) {
    size_t number = 0;
    return has_fault(name, &number) && count == number;
}

size_t launches_waiting(const CUstream_st *stream) {
    return std::count_if(stream->queue.begin(), stream->queue.end(),
                         [](const Work &work) { return work.computes; });
}

/* Only this GPU's memory can be touched now, or none if `device` is -1. */
void open_memory(int device) {
    static int opened = -1;
    if (opened != device && opened >= 0) set_access(opened, false);
    if (opened != device && device >= 0) set_access(device, true);
    opened = device;
}

/* Runs the next piece of work in a stream, if it can. It leaves the GPU's memory open. */
bool advance(CUstream_st *stream) {
    Device &owner = devices[stream->device];
    if (stream->queue.empty() || owner.has_faulted || owner.is_hung) return false;
    const Work &work = stream->queue.front();
    if (work.is_ready && !work.is_ready()) return false;
    if (work.computes && &owner == &devices.back()) {
        owner.has_faulted = is_due("sticky", ++launches_run);
        owner.is_hung = is_due("hang", launches_run);
        if (is_due("throttle", launches_run)) owner.speed /= 4;
        if (owner.has_faulted || owner.is_hung) return false;
    }
    if (stream->has_copied && work.cost > 0)
        counts.overlapped_copies += std::any_of(streams.begin(), streams.end(), [&](auto *other) {
            return other->device == stream->device && launches_waiting(other) > 0;
        });
    if (!is_dry || !work.computes) {
        open_memory(stream->device);
        work.run();
    }
    owner.clock_ns += (work.cost + (work.computes ? LAUNCH_NS : 0)) / owner.speed;
    stream->queue.pop_front();
    return true;
}

__attribute__((destructor)) void report() {
    const char *path = getenv("FAKE_CUDA_REPORT");
    FILE *file = path != nullptr ? fopen(path, "a") : nullptr;
    if (file == nullptr) return;
    fprintf(file, "{\"reductions\": %zu, \"refusals\": %zu, \"launches\": [%zu, %zu], ",
            counts.reductions, counts.refusals, counts.launches[0], counts.launches[1]);
    fprintf(file, "\"calls\": %zu, \"event_queries\": %zu, \"replayed_launches\": %zu, ",
            counts.calls, counts.event_queries, counts.replayed_launches);
    fprintf(file, "\"bytes_up\": %zu, \"bytes_down\": %zu, \"host_copied_bytes\": %zu, ",
            counts.bytes_up[0], counts.bytes_down[0], counts.host_copied_bytes);
    fprintf(file, "\"contexts\": %u, ", counts.contexts);
    fprintf(file, "\"registered_copies\": %zu, \"registered_bytes\": %zu}\n",
            counts.registered_copies, counts.registered_bytes);
    fclose(file);
}

} // namespace

Call::Call(const char *name) {
    mutex.lock();
    if (call_depth++ > 0) return;
    (strcmp(name, "cudaEventQuery") == 0 ? counts.event_queries : counts.calls)++;
    counts.host_copied_bytes += copied_by_this_thread() - copied_before;
    check_call_in_capture(name);
}

Call::~Call() {
    if (--call_depth == 0) copied_before = copied_by_this_thread();
    mutex.unlock();
}

void violation(const char *call, const char *why) {
    fprintf(stderr, "fake CUDA: %s: %s\n", call, why);
    abort();
}

std::string setting(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value != nullptr ? value : otherwise;
}

void reset() {
    streams.clear();
    objects.clear();
    forget_memory();
    forget_registrations();
    devices.clear();
    counts = {};
    launches_asked = launches_run = 0;
    fault = setting("FAKE_CUDA_FAULT", "");
    is_dry = setting("FAKE_CUDA_DRY", "") == "1";
    forget_captures();
    generator.seed(std::stoull(setting("FAKE_CUDA_SEED", "0")));
    std::istringstream list(setting("FAKE_CUDA_DEVICES", "86"));
    for (std::string text; std::getline(list, text, ',');) {
        Device added = {0, 8192, 1, 0, false, false, false};
        sscanf(text.c_str(), "%d/%zu/%lf", &added.sm, &added.free_bytes, &added.speed);
        added.free_bytes <<= 20;
        devices.push_back(added);
    }
    REQUIRE(devices.size() <= FAKE_CUDA_MAX_DEVICES, "too many FAKE_CUDA_DEVICES");
}

bool has_fault(const char *name, size_t *number) {
    const size_t colon = fault.find(':');
    if (fault.compare(0, colon, name) != 0) return false;
    if (number != nullptr) *number = std::stoull(fault.substr(colon + 1));
    return true;
}

uint64_t draw(uint64_t below) { return generator() % below; }

Device &current_device() {
    REQUIRE(current >= 0 && size_t(current) < devices.size(),
            "this thread has not called cudaSetDevice, and would be using card 0");
    return devices[current];
}

void adopt(Object *object) {
    objects[object].reset(object);
    if (auto *stream = dynamic_cast<CUstream_st *>(object)) streams.push_back(stream);
}

bool is_alive(const Object *object) { return objects.count(object) > 0 && object->is_alive; }

void check_stream(const char *call, cudaStream_t stream) {
    if (stream == nullptr) violation(call, "stream 0 is not ordered against non-blocking streams");
    if (!is_alive(stream)) violation(call, "there is no such stream");
    if (stream->device != current) violation(call, "the stream is not the current card's");
}

bool launch_runs_out_of_memory() {
    if (capturing != nullptr) return false;
    const bool is_refused =
        &current_device() == &devices.back() && is_due("launch_memory", ++launches_asked);
    counts.refusals += is_refused;
    return is_refused;
}

void enqueue(cudaStream_t stream, Work work) {
    if (add_to_capture(stream, work)) return;
    counts.launches[stream->device] += work.computes;
    counts.mixed_streams += work.computes && stream->has_copied && !stream->has_computed;
    stream->has_computed |= work.computes;
    stream->queue.push_back(std::move(work));
    counts.deepest_queue = std::max(counts.deepest_queue, launches_waiting(stream));
}

/* Runs several pieces of work from one random stream. Strict turns would keep the streams nearly in
 * step, which would hide a missing wait. */
void run_a_burst(const std::function<bool()> &until) {
    CUstream_st *stream = streams[draw(streams.size())];
    for (uint64_t left = 1 << draw(8); left > 0 && !until() && advance(stream); left--) continue;
    open_memory(-1);
}

void finish_device(const char *call) {
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (CUstream_st *stream : streams)
            while (advance(stream)) has_moved = true;
    }
    open_memory(-1);
    for (const CUstream_st *stream : streams)
        if (stream->device == current && !stream->queue.empty() && !current_device().has_faulted)
            violation(call, "it would wait for ever for the card's work");
}

} // namespace emulator

fake_cuda_counts *fake_cuda_get_counts() { return &emulator::counts; }
