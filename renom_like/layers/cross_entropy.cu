// Softmax cross entropy of the rows of (rows, classes) scores, summed. The targets are a row for
// each if ONE_HOT, or else a label: -1 does not count, and a bad one is noted for the host to raise.
//
// `weights` is null, or has one weight for every `rows_per_weight` rows.
#include "softmax.cuh"

// What the forward pass leaves for a row. `mass` is the sum of its targets.
struct Row {
    Normalizer softmax;
    Real mass;
};

// The weighted sum of the terms, and the number of labels that count.
struct Sums {
    Real total, count;
};

// In thread 0, in a fixed order.
__device__ Sums block_sums(Sums own) {
    __shared__ Sums warps[32];
    own = {row_sum(own.total, 32), row_sum(own.count, 32)};
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = own;
    __syncthreads();
    for (int warp = 1; threadIdx.x == 0 && warp < blockDim.x / 32; ++warp) {
        own = {own.total + warps[warp].total, own.count + warps[warp].count};
    }
    return own;
}

// `results` gets the quotient, the total and the count. A divisor below 0 stands for the count.
__device__ void finish(Sums sums, Real divisor, Real* results) {
    if (divisor < 0) divisor = sums.count;
    results[0] = divisor > 0 ? sums.total / divisor : 0;
    results[1] = sums.total;
    results[2] = sums.count;
}

__device__ Real weight_of(const Real* weights, Index row, Index rows_per_weight) {
    return weights ? weights[row / rows_per_weight] : Real(1);
}

// One block finishes the sums. Several leave theirs in `parts`.
extern "C" __global__ void cross_entropy(const T* x, const Target* targets, const Real* weights,
                                         Index rows_per_weight, Real divisor,
                                         Real* kept, Real* results, Real* parts, Index rows,
                                         Index classes, int32 lanes, LabelFault* fault) {
    Sums sums{};
    FOR_EACH_ROW(own, rows, classes, lanes) {
        const Normalizer softmax = normalizer_of(x, own);
        Real term = 0, mass = 0, count = 1;
        if constexpr (ONE_HOT) {
            FOR_SHARE(i, own) {
                const auto score = load_pack<Real, WIDTH>(x + i);
                const auto target = load_pack<Real, WIDTH>(targets + i);
                FOR_PACK(k, WIDTH) {
                    const Real log_p = softmax.log_of(score[k]);
                    if (target[k] != 0) term -= target[k] * log_p;
                    mass += target[k];
                }
            }
            term = row_sum(term, lanes);
            mass = row_sum(mass, lanes);
        }
        if (!own.is_leader) continue;
        if constexpr (!ONE_HOT) {
            const float64 label = float64(targets[own.row]);
            count = label != -1;
            if (label >= 0 && label < classes && label == floor(label)) {
                const Real log_p = softmax.log_of(x[own.first + Index(label)]);
                term = -log_p;
                mass = 1;
            } else if (count) {
                fault->note(label, classes);
            }
        }
        ((Row*)kept)[own.row] = {softmax, mass};
        sums = {sums.total + term * weight_of(weights, own.row, rows_per_weight), sums.count + count};
    }
    sums = block_sums(sums);
    if (threadIdx.x == 0 && gridDim.x == 1) finish(sums, divisor, results);
    if (threadIdx.x == 0 && gridDim.x > 1) ((Sums*)parts)[blockIdx.x] = sums;
}

extern "C" __global__ void cross_entropy_total(const Real* parts, int32 count, Real divisor,
                                               Real* results) {
    Sums sums{};
    FOR_EACH(int32, i, count) {
        const Sums part = ((const Sums*)parts)[i];
        sums = {sums.total + part.total, sums.count + part.count};
    }
    sums = block_sums(sums);
    if (threadIdx.x == 0) finish(sums, divisor, results);
}

extern "C" __global__ void cross_entropy_gradient(const T* x, const Target* targets,
                                                  const Real* weights, Index rows_per_weight,
                                                  Real divisor,
                                                  const Real* kept, const Real* results,
                                                  const Real* dy, T* dx, Index rows, Index classes,
                                                  int32 lanes) {
    // One thread of a warp reads what all need.
    Real scale = 0;
    if (threadIdx.x % 32 == 0) {
        if (divisor < 0) divisor = results[2];
        if (divisor > 0) scale = *dy / divisor;
    }
    scale = __shfl_sync(0xffffffff, scale, 0);
    FOR_EACH_ROW(own, rows, classes, lanes) {
        Row row{};
        Real factor = 0;
        Index hit = -1;
        if (own.is_leader) {
            row = ((const Row*)kept)[own.row];
            factor = scale * weight_of(weights, own.row, rows_per_weight);
            if (!ONE_HOT && row.mass != 0) hit = own.first + Index(float64(targets[own.row]));
        }
        const Normalizer softmax{from_leader(row.softmax.peak, lanes),
                                 from_leader(row.softmax.log_total, lanes)};
        const Real mass = from_leader(row.mass, lanes);
        factor = from_leader(factor, lanes);
        hit = from_leader(hit, lanes);
        FOR_SHARE(i, own) {
            auto value = load_pack<Real, WIDTH>(x + i);
            Pack<Real, WIDTH> target;
            if constexpr (ONE_HOT) target = load_pack<Real, WIDTH>(targets + i);
            FOR_PACK(k, WIDTH) {
                const Real log_p = softmax.log_of(value[k]);
                if (!ONE_HOT) target[k] = i + k == hit;
                value[k] = (exp(log_p) * mass - target[k]) * factor;
            }
            store_pack(dx + i, value);
        }
    }
}
