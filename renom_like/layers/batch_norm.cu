// Batch normalisation of the columns of a (rows, columns) matrix, with an add and a ReLU after it.
// Each direction is three launches: sums over parts of the rows, their totals, and the result.
//
// `statistics` has three rows: the mean, 1 / deviation, and the gain w / deviation.
#include "statistics.cuh"

// A thread keeps to one pack of columns, so it holds their factors in registers and never divides.
// A block is `lanes` packs wide and `depth` rows deep. It goes down the rows in turns with the
// other blocks of its blockIdx.x.
struct Place {
    int32 lane, level, lanes, depth;
    int64 column, columns, first, step, rows;
    bool is_inside;

    __device__ Place(int64 rows, int64 columns, int32 lanes)
        : lane(threadIdx.x % lanes), level(threadIdx.x / lanes), lanes(lanes),
          depth(BLOCK / lanes), column((int64(blockIdx.x) * lanes + lane) * WIDTH),
          columns(columns), first(int64(blockIdx.y) * depth + level),
          step(int64(gridDim.y) * depth), rows(rows), is_inside(level < depth && column < columns) {}

    // The column that is this thread's when each of the block's columns takes one, or else -1.
    __device__ int64 single() const {
        const int64 own = int64(blockIdx.x) * lanes * WIDTH + threadIdx.x;
        return threadIdx.x < lanes * WIDTH && own < columns ? own : -1;
    }

    // This thread's pack of one value for each column, or zeros. The block reads each value once.
    template <class Stored>
    __device__ Pack<Real, WIDTH> factors(const Stored* values) const {
        __shared__ Real staged[BLOCK];
        const int64 own = single();
        __syncthreads();
        staged[threadIdx.x] = values && own >= 0 ? Real(values[own]) : Real(0);
        __syncthreads();
        Pack<Real, WIDTH> result;
        FOR_PACK(k, WIDTH) result[k] = staged[lane * WIDTH + k];
        return result;
    }

    // The block's total for the `single` column, from every thread's totals for its pack.
    template <class Total>
    __device__ Total total(const Pack<Total, WIDTH>& own) const {
        __shared__ Total totals[BLOCK * WIDTH];
        FOR_PACK(k, WIDTH) totals[threadIdx.x * WIDTH + k] = own[k];
        __syncthreads();
        Total sum{};
        if (single() >= 0) {
            for (int at = 0; at < depth; ++at) sum = sum + totals[at * lanes * WIDTH + threadIdx.x];
        }
        return sum;
    }
};

// `i` is where the thread's pack starts in each of its rows.
#define FOR_ROWS(i, place)                                                        \
    for (int64 i = place.first * place.columns + place.column,                    \
               end_ = place.is_inside ? place.rows * place.columns : 0; i < end_; \
         i += place.step * place.columns)

// The total over all parts for the `single` column. WIDTH is 1 in the kernels that call it.
template <class Total>
__device__ Total total_of_parts(const Place& place, const Real* parts) {
    Pack<Total, WIDTH> own{};
#pragma unroll 4
    FOR_ROWS(i, place) own[0] = own[0] + ((const Total*)parts)[i];
    return place.total(own);
}

struct Factors {
    Pack<Real, WIDTH> mean, gain, bias;

    __device__ Factors(const Place& place, const Real* statistics, const Weight* b)
        : mean(place.factors(statistics)), gain(place.factors(statistics + 2 * place.columns)),
          bias(place.factors(b)) {}

    // One rounding, so that the backward pass finds the same signs as the forward pass.
    __device__ Real normalized(Real x, int k) const { return fma(x - mean[k], gain[k], bias[k]); }

    // The gradient from before the ReLU, for the pack `x` that starts at `i`.
    __device__ Pack<Real, WIDTH> passed(const Pack<Real, WIDTH>& x, const T* dy, bool relu,
                                        const uint8* mask, int64 i) const {
        auto gradient = load_pack<Real, WIDTH>(dy + i);
        const uint32 bits = mask ? mask[uint64(i) / WIDTH] : 0;
        FOR_PACK(k, WIDTH) {
            const bool is_on = mask ? bits >> k & 1 : normalized(x[k], k) > 0;
            if (relu && !is_on) gradient[k] = 0;
        }
        return gradient;
    }
};

// A thread sums its values less the first of them, which takes no division for each value.
extern "C" __global__ void batch_norm_moments(const T* __restrict__ x, Real* parts, int64 rows,
                                              int64 columns, int32 lanes) {
    const Place place(rows, columns, lanes);
    Pack<Real, WIDTH> pivot{}, sum{}, squares{};
    Real count = 0;
#pragma unroll 4
    FOR_ROWS(i, place) {
        const auto value = load_pack<Real, WIDTH>(x + i);
        if (count == 0) pivot = value;
        count += 1;
        FOR_PACK(k, WIDTH) {
            const Real gap = value[k] - pivot[k];
            sum[k] += gap;
            squares[k] += gap * gap;
        }
    }
    const Real share = count > 0 ? 1 / count : 0;
    Pack<Moments<Real>, WIDTH> own;
    FOR_PACK(k, WIDTH) {
        own[k] = {count, pivot[k] + sum[k] * share, squares[k] - sum[k] * share * sum[k]};
    }
    const auto total = place.total(own);
    if (place.single() >= 0) ((Moments<Real>*)parts)[blockIdx.y * columns + place.single()] = total;
}

// The running statistics are null if they are to stay.
extern "C" __global__ void batch_norm_statistics(const Real* parts, const T* x, int64 x_rows,
                                                 Real least_variance, const Weight* w,
                                                 Real* statistics, Real epsilon, Real* running_mean,
                                                 Real* running_variance, Real keep, Real take,
                                                 Real take_unbiased, int64 rows, int64 columns,
                                                 int32 lanes) {
    const Place place(rows, columns, lanes);
    const auto total = total_of_parts<Moments<Real>>(place, parts);
    const int64 column = place.single();
    if (column < 0) return;
    Real variance = total.squares < 0 ? 0 : total.squares / total.count;
    Real inverse = 1 / sqrt(variance + epsilon);
    if (total.is_lost(least_variance)) {
        const auto value = [&](int64 row) { return x[row * columns + column]; };
        const float64 wide = wide_variance(x_rows, total.mean, value);
        variance = Real(wide), inverse = Real(1 / sqrt(wide + epsilon));
    }
    statistics[column] = total.mean;
    statistics[columns + column] = inverse;
    statistics[2 * columns + column] = Real(w[column]) * inverse;
    if (running_mean) {
        running_mean[column] = keep * running_mean[column] + take * total.mean;
        const Real moved = keep * running_variance[column] + take_unbiased * variance;
        running_variance[column] = moved + (moved - moved);  // an overflow gives NaN, which shows
    }
}

// b, `addend` and `mask` may be null. `mask` gets a byte for each pack, with a bit for each
// element that is above 0: after an add, x alone no longer tells. If SECOND, the addend is
// normalised too.
extern "C" __global__ void batch_norm_apply(const T* __restrict__ x, const Real* statistics,
                                            const Weight* b, const T* __restrict__ addend,
                                            const Real* addend_statistics, const Weight* addend_b,
                                            bool relu, T* __restrict__ y, uint8* __restrict__ mask,
                                            int64 rows, int64 columns, int32 lanes) {
    const Place place(rows, columns, lanes);
    const Factors own(place, statistics, b);
    const Factors other = SECOND ? Factors(place, addend_statistics, addend_b) : own;
#pragma unroll 2
    FOR_ROWS(i, place) {
        auto value = load_pack<Real, WIDTH>(x + i);
        const auto more = addend ? load_pack<Real, WIDTH>(addend + i) : Pack<Real, WIDTH>{};
        uint32 bits = 0;
        FOR_PACK(k, WIDTH) {
            const Real term = SECOND ? other.normalized(more[k], k) : more[k];
            value[k] = own.normalized(value[k], k) + term;
            bits |= uint32(value[k] > 0) << k;
            if (relu && value[k] <= 0) value[k] = 0;
        }
        store_pack(y + i, value);
        if (mask) mask[uint64(i) / WIDTH] = bits;
    }
}

// The sums of the gradient, and of the gradient times x - mean.
extern "C" __global__ void batch_norm_gradient_sums(const T* __restrict__ x,
                                                    const T* __restrict__ dy,
                                                    const Real* statistics, const Weight* b,
                                                    bool relu, const uint8* __restrict__ mask,
                                                    Real* parts, int64 rows, int64 columns,
                                                    int32 lanes) {
    const Place place(rows, columns, lanes);
    const Factors factors(place, statistics, b);
    Pack<Pair, WIDTH> own{};
#pragma unroll 2
    FOR_ROWS(i, place) {
        const auto value = load_pack<Real, WIDTH>(x + i);
        const auto gradient = factors.passed(value, dy, relu, mask, i);
        FOR_PACK(k, WIDTH) {
            own[k] = own[k] + Pair{gradient[k], gradient[k] * (value[k] - factors.mean[k])};
        }
    }
    const Pair total = place.total(own);
    if (place.single() >= 0) ((Pair*)parts)[blockIdx.y * columns + place.single()] = total;
}

// `slopes` has two rows: what the mean takes out of the gradient, and the variance out of x - mean.
extern "C" __global__ void batch_norm_gradient_totals(const Real* parts, const Real* statistics,
                                                      Real share, Weight* dw, Weight* db,
                                                      Real* slopes, int64 rows, int64 columns,
                                                      int32 lanes) {
    const Place place(rows, columns, lanes);
    const Pair total = total_of_parts<Pair>(place, parts);
    const int64 column = place.single();
    if (column < 0) return;
    const Real inverse = statistics[columns + column];
    dw[column] = Weight(total.second * inverse);
    db[column] = Weight(total.first);
    slopes[column] = share * total.first;
    slopes[columns + column] = share * total.second * inverse * inverse;
}

// dx and `daddend` may be null.
extern "C" __global__ void batch_norm_gradient(const T* __restrict__ x, const T* __restrict__ dy,
                                               const Real* statistics, const Weight* b, bool relu,
                                               const uint8* __restrict__ mask, const Real* slopes,
                                               T* __restrict__ dx, T* __restrict__ daddend,
                                               int64 rows, int64 columns, int32 lanes) {
    const Place place(rows, columns, lanes);
    const Factors factors(place, statistics, b);
    const auto level = place.factors(slopes), slope = place.factors(slopes + columns);
#pragma unroll 2
    FOR_ROWS(i, place) {
        const auto value = load_pack<Real, WIDTH>(x + i);
        auto gradient = factors.passed(value, dy, relu, mask, i);
        if (daddend) store_pack(daddend + i, gradient);
        FOR_PACK(k, WIDTH) {
            const Real gap = value[k] - factors.mean[k];
            gradient[k] = factors.gain[k] * (gradient[k] - level[k] - gap * slope[k]);
        }
        if (dx) store_pack(dx + i, gradient);
    }
}
