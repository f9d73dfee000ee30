// The totals of the reductions in operation/_statistics.py. Each ends as two numbers.

struct Pair {
    Real first, second;

    __device__ Pair operator+(Pair other) const {
        return {first + other.first, second + other.second};
    }

    // Into a column of an array with two rows of `columns`.
    __device__ Real store(Real* column, int64 columns) const {
        column[0] = first;
        return column[columns] = second;
    }
};

// The mean and the variance in one pass. The values come less the first of them, the pivot, so a
// large mean costs no digits. Chan's rule for merging copes with a pivot that is an outlier.
template <class Float>
struct Moments {
    Float count, mean, squares;

    // `trace` keeps the squares above 0 unless all values are equal, even if theirs underflow.
    __device__ static Moments of(Float value, Float trace) {
        return {1, value, value == 0 ? 0 : trace};
    }

    __device__ Moments operator+(Moments other) const {
        const Float both = count + other.count, gap = other.mean - mean;
        const Float move = both > 0 ? gap * (other.count / both) : 0;
        return {both, mean + move, squares + other.squares + gap * count * move};
    }

    // Whether finite values gave squares that overflowed, or that are too small to trust.
    __device__ bool is_lost(Float least_variance) const {
        const bool has_digits = least_variance == 0 || squares >= least_variance * count;
        return mean - mean == 0 && !(squares - squares == 0 && has_digits);
    }
};

// What stands in for such squares: one thread goes through `value(0)` and so on, in float64.
template <class Values>
__device__ float64 wide_variance(int64 count, float64 mean, Values value) {
    float64 sum = 0, squares = 0;
#pragma unroll 1
    for (int64 i = 0; i < count; ++i) {
        const float64 gap = float64(Real(value(i))) - mean;
        sum += gap;
        squares += gap * gap;
    }
    const float64 variance = (squares - sum * (sum / count)) / count;
    return variance < 0 ? 0 : variance;
}
