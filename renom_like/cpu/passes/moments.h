// The statistics of each column of each matrix in a stack. A lone column is a contiguous line,
// as a sample is for layer norm. Each result is two arrays, one after the other.

// Chan's rule: the mean and the sum of squared deviations of two groups, from those of each.
// `fraction` is the new group's share of all the values, and `count` the size of the old group.
ALWAYS_INLINE void merge_moments(double& mean, double& squares, double count, double fraction,
                                 double new_mean, double new_squares) {
    double step = new_mean - mean;
    mean += step * fraction;
    squares += new_squares + step * (step * (count * fraction));
}

// One pass. A short run is summed about its own first row, so no large numbers cancel.
void column_moments(Index rows, Index columns, const Real* x, Real* means, Real* variances) {
    ColumnShares<2> moments(rows, columns);
    const Shares<double>& shares = moments.shares;
    Index width = moments.width;
    auto offsets = [=](Index at, Index column, auto part, Index first_row) {
        Vector offset = streamed(part, x + at) - part.read(x + first_row + column);
        return std::array{offset, offset * offset};
    };
    auto join = [=](Index done, Index first, Index last, const Real* sums, double* totals) {
        double *__restrict centres = totals, *__restrict squares = totals + width;
        double each = 1.0 / (last - first), fraction = double(last - first) / (done + last - first);
        for (Index i = 0; i < columns; ++i) {
            double shift = sums[i] * each;
            merge_moments(centres[i], squares[i], done, fraction, x[first * columns + i] + shift,
                          sums[width + i] - sums[i] * shift);
        }
    };
    moments.add_runs(offsets, join);

    double* totals = shares[0];
    for (Index share = 1; share < shares.count; ++share) {
        double done = shares.first_term(share), fraction = 1 - done / shares.first_term(share + 1);
        for (Index i = 0; i < columns; ++i) {
            merge_moments(totals[i], totals[width + i], done, fraction, shares[share][i],
                          shares[share][width + i]);
        }
    }
    for (Index i = 0; i < columns; ++i) {
        means[i] = totals[i];
        variances[i] = std::max(totals[width + i], 0.0) / std::max<Index>(rows, 1);
    }
}

// Two passes, of which the second finds the line in the cache.
void line_moments(Index count, const Real* x, Real* mean, Real* variance) {
    Real share = Real(1) / count, origin = x[0];
    auto offset = [&](Index i, auto part) { return part.read(x + i) - origin; };
    Real shift = row_sum(count, offset) * share;
    *mean = origin + shift;  // which rounds, so the squares are not taken about it
    auto gap = [&](Index i, auto part) { return offset(i, part) - shift; };
    auto square = [&](Index i, auto part) { return gap(i, part) * gap(i, part); };
    *variance = row_sum(count, square) * share;
}

// The means and the biased variances.
void moments(Stack stack, Data x_data, Data statistics_data) {
    const Real* x = x_data;
    Index rows = stack.rows, columns = stack.columns;
    Real *means = statistics_data, *variances = means + stack.matrices * columns;
    parallel_rows(stack.matrices, rows * columns, 1, [=](Index i) {
        Index at = i * columns;
        if (columns == 1 && rows > 0) {
            line_moments(rows, x + at * rows, means + at, variances + at);
        } else {
            column_moments(rows, columns, x + at * rows, means + at, variances + at);
        }
    });
}

// The sums of dy and of dy * (x - mean).
void gradient_sums(Stack stack, Data dy_data, Data x_data, Data means_data, Data sums_data) {
    Index rows = stack.rows, columns = stack.columns;
    parallel_rows(stack.matrices, rows * columns, 1, [=](Index i) {
        const Real* dy = static_cast<const Real*>(dy_data) + i * rows * columns;
        const Real* x = static_cast<const Real*>(x_data) + i * rows * columns;
        const Real* mean = static_cast<const Real*>(means_data) + i * columns;
        Real* sums = static_cast<Real*>(sums_data) + i * columns;
        Real* products = sums + stack.matrices * columns;
        if (columns == 1) {
            *sums = add_line(dy, rows);
            *products = row_sum(rows, [=](Index at, auto part) {
                return part.read(dy + at) * (part.read(x + at) - *mean);
            });
            return;
        }
        ColumnShares<2> shares(rows, columns);
        const double* totals = shares.sum([=](Index at, Index column, auto part) {
            Vector gradient = part.read(dy + at);
            return std::array{gradient, gradient * (part.read(x + at) - part.read(mean + column))};
        });
        std::copy_n(totals, columns, sums);
        std::copy_n(totals + shares.width, columns, products);
    });
}
