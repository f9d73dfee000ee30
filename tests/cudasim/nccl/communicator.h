// Communicators. Ranks meet in a mapped file of the run's scratch folder, whether they are threads
// or processes.
#pragma once

#include <nccl.h>

#include <atomic>
#include <memory>
#include <vector>

#include "work.h"

namespace cudasim {

constexpr int max_ranks = 64;

// What must match between the ranks, in words.
struct Signature {
  char text[120];
};

// A rank as the others see it. Collective n uses slot n % 2, which is free again because a rank
// posts n only after all have posted n - 1.
struct SharedRank {
  std::atomic<int> process;
  std::atomic<bool> joined, left;
  int rank_count, physical_device;
  std::atomic<uint64_t> posted;  // The number of collectives that it has contributed to.
  Signature signatures[2];
};

struct Meeting {
  SharedRank ranks[max_ranks];
  std::atomic<uint64_t> dead_from;  // The collective from which `dead-peer` holds, or 0.
};

struct Collective;

}  // namespace cudasim

// Never freed: queued work may refer to it, and a stale handle must not look like a new one.
struct ncclComm {
  std::string path;  // Of the meeting, and the start of the names of its data files.
  cudasim::Meeting* meeting;
  int rank, rank_count, device;
  uint64_t issued = 0, completed = 0;
  uint64_t last_thread = 0, last_group = 0;  // Of the last collective issued.
  std::vector<std::weak_ptr<cudasim::Collective>> captured;

  cudasim::SharedRank& shared(int index) const { return meeting->ranks[index]; }
  bool left() const { return shared(rank).left; }
};

namespace cudasim {

extern std::vector<ncclComm*>& communicators;  // This process's live ones.

ncclComm& live(ncclComm_t handle);

// Whether a rank is gone without having contributed to the collective, counted from 1.
bool peer_is_lost(const ncclComm& communicator, uint64_t collective);

// Fails if the host has waited for the next collective for so long that a card would hang.
void check_wait(const ncclComm& communicator, double waited);

bool held_by_graph(const ncclComm& communicator);

// ---- Groups ----

extern thread_local uint64_t ending_group;  // Unique while ncclGroupEnd issues its calls, else 0.

// Runs the steps now or, in a group, at its end: first every `start`, then every `finish`.
void run_or_defer(bool is_initialization, std::function<void()> start,
                  std::function<void()> finish = [] {});

// As in NCCL's group.cc, a call that fails inside a group makes the group's end do nothing but fail.
ncclResult_t noted_in_group(ncclResult_t status);

// The body of an exported function.
template <class Body>
ncclResult_t nccl_call(const char* name, Body&& body) {
  return noted_in_group(entry(name, ncclInvalidUsage, [&] {
    try {
      body();
    } catch (const DriverStatus&) {
      return ncclUnhandledCudaError;
    }
    return ncclSuccess;
  }));
}

}  // namespace cudasim
