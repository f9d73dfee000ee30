// Groups: nothing between ncclGroupStart and ncclGroupEnd starts before the end.
#include "communicator.h"

namespace cudasim {

thread_local uint64_t ending_group = 0;

namespace {

struct Deferred {
  bool is_initialization;
  std::function<void()> start, finish;
};

thread_local int depth = 0;
thread_local ncclResult_t group_error = ncclSuccess;
thread_local std::vector<Deferred> deferred;

}  // namespace

ncclResult_t noted_in_group(ncclResult_t status) {
  if (depth > 0 && status != ncclSuccess) group_error = status;
  return status;
}

void run_or_defer(bool is_initialization, std::function<void()> start,
                  std::function<void()> finish) {
  if (depth == 0) {
    start();
    return finish();
  }
  require(deferred.empty() || deferred.front().is_initialization == is_initialization,
          "initialization and collectives cannot share a group");
  deferred.push_back({is_initialization, std::move(start), std::move(finish)});
}

}  // namespace cudasim

using namespace cudasim;

ncclResult_t ncclGroupStart() {
  return nccl_call(__func__, [] { ++depth; });
}

// The group is over even if this fails.
ncclResult_t ncclGroupEnd() {
  bool was_open = depth > 0;
  std::vector<Deferred> calls;
  ncclResult_t earlier = ncclSuccess;
  if (was_open && --depth == 0) {
    calls.swap(deferred);
    std::swap(earlier, group_error);
  }
  if (earlier != ncclSuccess) calls.clear();
  ncclResult_t status = nccl_call(__func__, [&] {
    static uint64_t groups = 0;
    require(was_open, "no group was started on this thread");
    ending_group = ++groups;
    for (const Deferred& call : calls) call.start();
    for (const Deferred& call : calls) call.finish();
  });
  ending_group = 0;
  return earlier != ncclSuccess ? earlier : status;
}
