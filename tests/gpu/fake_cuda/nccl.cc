/* This file fakes NCCL's blocking communicators, for the GPUs of one process. A sum blocks its
 * stream until every rank has reached it, gives no error if a rank never does, and leaves garbage
 * if it is aborted. As in NCCL, setup, a group's end and an abort each make the thread's current
 * card current again, which gives that card a context. */
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "tests/gpu/fake_cuda/emulator.h"

using namespace emulator;

namespace {

struct Reduction {
    size_t count;
    int root;
    std::map<int, size_t> launches_before;   /* By card, once it has queued the sum. */
    std::map<int, std::vector<float>> parts; /* By rank, once its stream has come to it. */
};

struct Clique : Object {
    std::deque<Reduction> reductions;
};

struct Request {
    const float *from;
    float *to;
    size_t count;
    int root;
    ncclComm_t comm;
    cudaStream_t stream;
};

thread_local bool is_grouping;
thread_local ncclResult_t group_result;
thread_local std::vector<Request> group_calls;

void add_up(const Reduction &reduction, float *into) {
    std::fill_n(into, reduction.count, 0);
    for (const auto &[rank, part] : reduction.parts)
        for (size_t i = 0; i < reduction.count; i++) into[i] += part[i];
    if (has_fault("nccl_miscounts")) into[reduction.count - 1] += 1;
}

void hang_on(const char *fault) {
    std::unique_lock<std::recursive_mutex> lock(mutex);
    if (!has_fault(fault)) return;
    lock.unlock();
    for (;;) pause();
}

/* A thread that fills its card's launch queue waits inside the driver, and keeps other threads out.
 * Behind a sum that they have yet to queue, it waits for ever. */
void check_launch_queues(const Reduction &reduction) {
    size_t depth = 1024;
    has_fault("launch_queue", &depth);
    for (const auto &[card, before] : reduction.launches_before)
        REQUIRE(counts.launches[card] - before < depth,
                "a card has filled its launch queue behind a sum that another had yet to queue");
}

} // namespace

struct ncclComm : Object {
    Clique *clique;
    int rank, ranks;
    size_t calls = 0;
};

namespace {

void launch(const Request &call) {
    ncclComm_t comm = call.comm;
    std::deque<Reduction> &all = comm->clique->reductions;
    if (comm->calls == all.size()) all.push_back({call.count, call.root, {}, {}});
    Reduction *r = &all[comm->calls++];
    REQUIRE(r->count == call.count && r->root == call.root, "the ranks' calls do not match");
    check_launch_queues(*r);
    r->launches_before[comm->device] = counts.launches[comm->device];
    counts.reductions += comm->rank == call.root;

    const auto arrive = [=] { r->parts[comm->rank].assign(call.from, call.from + call.count); };
    const auto may_go_on = [=] {
        return !comm->is_alive ||
               (r->parts.size() == size_t(comm->ranks) && !has_fault("nccl_never_sums"));
    };
    const auto go_on = [=] {
        if (!comm->is_alive) memset(call.to, 0x7f, call.count * sizeof(float));
        else if (comm->rank == call.root) add_up(*r, call.to);
    };
    enqueue(call.stream, {arrive});
    enqueue(call.stream, {go_on, 0, false, may_go_on});
}

} // namespace

ncclResult_t ncclGetVersion(int *version) {
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) { return "an emulated failure"; }

ncclResult_t ncclCommInitAll(ncclComm_t *comm, int ndev, const int *devlist) {
    hang_on("nccl_never_joins");
    ENTER(ncclUnhandledCudaError);
    REQUIRE(setting("NCCL_SOCKET_IFNAME", "") == "lo", "it would listen on the network");
    REQUIRE(devlist != nullptr, "it would take the first cards, whichever were named");
    REQUIRE(std::set<int>(devlist, devlist + ndev).size() == size_t(ndev), "a card comes twice");
    if (has_fault("nccl_refuses")) return ncclSystemError;
    const int before = current;
    Clique *clique = make<Clique>();
    for (int rank = 0; rank < ndev; rank++) {
        REQUIRE(cudaSetDevice(devlist[rank]) == cudaSuccess, "there is no such card");
        comm[rank] = make<ncclComm>();
        comm[rank]->clique = clique;
        comm[rank]->rank = rank;
        comm[rank]->ranks = ndev;
    }
    cudaSetDevice(before);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    LOCK();
    current_device();
    REQUIRE(is_alive(comm), "there is no such communicator");
    comm->is_alive = false;
    return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
    REQUIRE(!is_grouping, "not emulated");
    is_grouping = true;
    group_result = ncclSuccess;
    group_calls.clear();
    return ncclSuccess;
}

/* Nothing reaches a stream before the group's end, nor at all if one of its calls has failed. */
ncclResult_t ncclGroupEnd() {
    REQUIRE(is_grouping, "no group has been started");
    is_grouping = false;
    hang_on("nccl_never_launches");
    LOCK();
    current_device();
    REQUIRE(group_calls.size() < 2 || setting("CUDA_LAUNCH_BLOCKING", "0") == "0",
            "the first launch would wait for ever for the others");
    if (group_result != ncclSuccess) return group_result;
    for (const Request &call : group_calls) {
        if (devices[call.comm->device].has_faulted) return ncclUnhandledCudaError;
        launch(call);
    }
    return ncclSuccess;
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    LOCK();
    const size_t bytes = count * sizeof(float);
    REQUIRE(is_grouping, "outside a group, it may wait for ever for the other ranks' calls");
    REQUIRE(is_alive(comm), "there is no such communicator");
    REQUIRE(datatype == ncclFloat && op == ncclSum && count > 0, "not emulated");
    REQUIRE(root >= 0 && root < comm->ranks, "there is no such root");
    REQUIRE(lies_in(comm->device, sendbuff, bytes) && lies_in(comm->device, recvbuff, bytes),
            "that is not the card's memory");
    REQUIRE(is_alive(stream) && stream->device == comm->device, "that is not the card's stream");
    size_t failing_call = 0;
    if (has_fault("nccl_fails", &failing_call) && comm->rank == 1 &&
        comm->calls + 1 == failing_call)
        return group_result = ncclSystemError;
    group_calls.push_back({static_cast<const float *>(sendbuff), static_cast<float *>(recvbuff),
                           count, root, comm, stream});
    return ncclSuccess;
}
