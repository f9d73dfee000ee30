// The arrays are channels-last. An element's window holds the channels within `reach` of its own.
#define FOR_WINDOW(j, i)                                              \
    for (Index channel_ = i % channels, j = i - min(reach, channel_); \
         j <= i + min(reach, channels - 1 - channel_); ++j)

template <class Float>
__device__ Float root_at(const T* x, Float k, Float a, Index i, Index channels, Index reach) {
    Float total = 0;
    FOR_WINDOW(j, i) total += Float(Real(x[j])) * Float(Real(x[j]));
    return sqrt(k + a * total);
}

// sqrt(k + a * the sum of squares), again in float64 if the squares may have left the range.
extern "C" __global__ void window_roots(const T* x, Real k, Real a, Real* roots, Index count,
                                        Index channels, Index reach) {
    FOR_EACH(Index, i, count) {
        const Real root = root_at<Real>(x, k, a, i, channels, reach);
        const bool is_in_range = root > Real(1e-15) && root < Real(1e19);
        roots[i] = is_in_range ? root : Real(root_at<float64>(x, k, a, i, channels, reach));
    }
}

extern "C" __global__ void window_gradients(const T* x, const Real* sent, const Real* roots,
                                            Real* sums, Index count, Index channels, Index reach) {
    FOR_EACH(Index, i, count) {
        Real total = 0;
        FOR_WINDOW(j, i) total += Real(x[i]) / roots[j] * sent[j];
        sums[i] = total;
    }
}
