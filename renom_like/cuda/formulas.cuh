// NumPy's functions that CUDA lacks or defines otherwise, for formulas that compute in Real.

template <class T>
constexpr bool is_integer_ = T(0.5) != 0.5;

// The remainder has the divisor's sign. fmod is exact, unlike a - floor(a / b) * b.
template <class T>
__device__ T remainder_(T a, T b) {
    T rest;
    if constexpr (is_integer_<T>) {
        // The least integer over -1 overflows.
        rest = b == 0 || (b < T(0) && b == T(-1)) ? T(0) : T(a % b);
    } else {
        rest = fmod(a, b);
        if (rest == 0) return copysign(T(0), b);
    }
    return rest != 0 && (rest < T(0)) != (b < T(0)) ? T(rest + b) : rest;
}

template <class T>
__device__ T floor_divide_(T a, T b) {
    if constexpr (is_integer_<T>) {
        if (b == 0) return 0;
        if (b < T(0) && b == T(-1)) return T(0 - uint64(a));
        return a / b - (a % b != 0 && (a < T(0)) != (b < T(0)));
    } else {
        if (b == 0) return a / b;
        const T rest = fmod(a, b);
        const T quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
        if (quotient == 0) return copysign(T(0), a / b);
        return floor(quotient) + (quotient - floor(quotient) > T(0.5));
    }
}

// By squaring. It wraps around, as products of integers do.
template <class T>
__device__ T integer_power_(T base, T exponent) {
    uint64 result = 1, factor = base;
    for (uint64 bits = exponent; bits; bits >>= 1, factor *= factor) {
        if (bits & 1) result *= factor;
    }
    return T(result);
}
