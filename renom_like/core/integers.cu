// y (batch, rows, columns) = a (batch, rows, inner) times b (batch, inner, columns). cuBLAS has no
// product of such integers. Unsigned sums wrap around as NumPy's do.
extern "C" __global__ void integer_product(const T* a, const T* b, T* y, int64 count, int64 rows,
                                           int64 inner, int64 columns) {
    FOR_EACH(int64, i, count) {
        const T* row = a + i / columns * inner;
        const T* column = b + i / columns / rows * inner * columns + i % columns;
        uint64 total = 0;
        for (int64 k = 0; k < inner; ++k) total += uint64(row[k]) * uint64(column[k * columns]);
        y[i] = T(total);
    }
}

extern "C" __global__ void check_exponents(const T* exponents, int64 count, int64 code,
                                           LabelFault* fault) {
    FOR_EACH(int64, i, count) {
        if (exponents[i] < 0) fault->note(float64(exponents[i]), code);
    }
}
