// Notes, for the host to raise, a value that is outside [low, high] and is not `but`.
// `weights` is null, or has one for every `each` values. A value whose weight is 0 may be anything.
extern "C" __global__ void check_range(const T* values, const Weight* weights, int64 count,
                                       int64 each, float64 low, float64 high, float64 but,
                                       int64 code, LabelFault* fault) {
    FOR_EACH(int64, i, count) {
        const float64 value = float64(values[i]);
        if ((value < low || value > high) && value != but) {
            if (!weights || float64(weights[i / each]) != 0) fault->note(value, code);
        }
    }
}
