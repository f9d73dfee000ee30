// A window of one cell that visits every pixel once is a plain matrix product.

bool is_pointwise(const Convolution& shape) {
    auto is_plain = [](Axis a) {
        return a.size == 1 && a.stride == 1 && a.before == 0 && a.input == a.output;
    };
    const auto& axes = shape.geometry.axes;
    return shape.groups == 1 && std::all_of(axes, axes + 3, is_plain);
}

Matrix rows_of(const Batch& batch, Index begin, Index end) {
    return matrix_at(batch.data + begin * batch.channels, end - begin, batch.channels,
                     batch.channels, 1);
}

void pointwise_convolution(const Filter& filter, Batch source, Batch target, const Finish& finish) {
    multiply(rows_of(source, 0, source.pixels), filter.matrix(0, 0, 0, filter.targets), target.data,
             finish, outgrows_caches(source.pixels * source.channels + filter.size()));
}

// Whether the rows of a batch can serve as panels where they lie. Longer ones would fall into a
// few of the cache's sets, and those of one vector would have tiles load a number for each product.
bool serves_as_panels(const Batch& batch) {
    return batch.channels % lanes == 0 && batch.channels > lanes && batch.channels <= 256;
}

// Makes `c` the transpose of `a` times `b`. It sums the transpose of that, and so packs nothing.
OUT_OF_LINE void multiply_unpacked(const Matrix& a, const Matrix& b, Real* c, bool fetches) {
    Scratch<Real> sums(b.columns * a.columns);
    Lookahead ahead;
    if (fetches) {
        Index steps = tile_steps(b.columns, b.rows, a.columns);
        ahead = {{block_of(a, block_depth, 0, a.rows, a.columns), steps},
                 {block_of(b, block_depth, 0, b.rows, b.columns), steps}};
    }
    for_each_turn(b.rows, block_depth, {}, [&](Index k, Finish turn) {
        multiply_panels(transposed(block_of(b, k, 0, block_depth, b.columns)),
                        {element(a, k, 0), a.columns, a.row_stride, panel_width}, sums, a.columns,
                        turn, ahead);
    });
    copy_matrix(matrix_at(sums, a.columns, b.columns, 1, a.columns), c, b.columns);
}

// A small gradient is shared out by pixels, and a large one by the product itself.
void pointwise_filter_gradient(const Filter& dw, Batch x, Batch dy) {
    FilterShares shares(dw, x.pixels, block_depth, 8);
    if (dw.target_stride != 1) std::swap(x, dy);
    bool fetches = outgrows_caches(x.pixels * (x.channels + dy.channels));
    parallel_for(shares.count, double(x.pixels) * dw.size(), [&](Index share) {
        Index begin = shares.first_term(share), end = shares.first_term(share + 1);
        Matrix a = rows_of(x, begin, end), b = rows_of(dy, begin, end);
        if (shares.count == 1) {
            multiply(transposed(a), b, dw.data, {}, fetches);
        } else if (serves_as_panels(x)) {
            multiply_unpacked(a, b, shares[share].data, fetches);
        } else {
            pack_and_multiply(transposed(a), b, shares[share].data, b.columns, {}, fetches);
        }
    });
    shares.add_up();
}
