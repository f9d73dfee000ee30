// Adds to `hits` the rows of `scores` (rows, classes) whose first maximum is at their label, and to
// `count` those that have a label. Sums of whole numbers are exact, in whatever order.
// A bad label is noted for the host to raise.

// The first maximum of a row, found by one warp. Every lane gets it.
template <class Value>
__device__ int64 best_of(const Value* row, int64 classes, int lane) {
    int64 place = lane < classes ? lane : 0;
    Real best = row[place];
    for (int64 at = lane + 32; at < classes; at += 32) {
        Real value = row[at];
        if (beats(value, best)) best = value, place = at;
    }
    for (int distance = 16; distance > 0; distance /= 2) {
        Real value = __shfl_xor_sync(0xFFFFFFFF, best, distance);
        int64 at = __shfl_xor_sync(0xFFFFFFFF, place, distance);
        if (beats(value, best) || (!beats(best, value) && at < place)) best = value, place = at;
    }
    return place;
}

extern "C" __global__ void count_hits(const Score* scores, const Target* targets, float64* hits,
                                      float64* count, int64 rows, int64 classes, LabelFault* fault) {
    int lane = threadIdx.x % 32;
    int own_hits = 0, own_count = 0;
    int64 warps = int64(gridDim.x) * blockDim.x / 32;
    for (int64 row = (int64(blockIdx.x) * blockDim.x + threadIdx.x) / 32; row < rows; row += warps) {
        float64 label = IS_ONE_HOT ? float64(best_of(targets + row * classes, classes, lane))
                                   : float64(targets[row]);
        own_hits += best_of(scores + row * classes, classes, lane) == label;
        own_count += label != -1;
        const bool is_good = label >= -1 && label < classes && label == floor(label);
        if (lane == 0 && !is_good) fault->note(label, classes);
    }
    if (lane == 0 && own_count) {
        atomicAdd(hits, float64(own_hits));
        atomicAdd(count, float64(own_count));
    }
}
