// The one thread pool. Tasks write to separate memory, so no result depends on who ran which.
#pragma once

#include <algorithm>
#include <functional>

#include "interface.h"

namespace renom {

// The CPUs that the process may use, or OMP_NUM_THREADS if that is less. The caller is one of
// them. This is read at first use, and again in a forked child.
Index thread_count();

// A number of tasks that gives every thread `each`. A lone thread needs only one.
inline Index tasks_for_threads(Index each) {
    return thread_count() > 1 ? each * thread_count() : 1;
}

// Runs tasks 0 to count - 1 on the pool, or on the calling thread if the pool is busy.
void run_tasks(Index count, const std::function<void(Index)>& task);

// Work is estimated in multiply-adds. Less than this takes about 10 microseconds, which is no
// more than waking a thread does.
constexpr double least_shared_work = 3e5;

// What one element of a pass over memory costs, in multiply-adds.
constexpr double element_work = 8;

template <class Task>
void parallel_for(Index count, double work, const Task& task) {
    if (count > 1 && work >= least_shared_work) {
        run_tasks(count, std::cref(task));
        return;
    }
    for (Index i = 0; i < count; ++i) task(i);
}

// Calls task(begin, end) for each run of `step` items out of `count`.
template <class Task>
void parallel_ranges(Index count, Index step, double work, const Task& task) {
    parallel_for(divide_up(count, step), work,
                 [&](Index i) { task(i * step, std::min(count, (i + 1) * step)); });
}

}  // namespace renom
