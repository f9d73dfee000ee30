// The product of a block of a matrix and a row of panels, all of them in the caches.

struct Panels {
    const Real* first;
    Index columns;
    Index row_stride, panel_stride;

    // As pack_panels leaves a matrix of `rows`.
    static Panels packed(const Real* first, Index rows, Index columns) {
        return {first, columns, panel_width, rows * panel_width};
    }
};

// The work of a product, as multiply_panels reports it to a Lookahead.
Index tile_steps(Index rows, Index depth, Index columns) {
    return divide_up(rows, tile_rows) * depth * divide_up(columns, panel_width);
}

// Fetches come in bursts this many steps apart, few enough at once that none has to wait.
constexpr Index burst_steps = 64;
// A panel is fetched this far ahead: eight steps outlast the second-level cache's latency.
constexpr Index panel_lead = 8 * panel_width;

template <class Shape>
ALWAYS_INLINE void multiply_tile(Shape& tile, const Matrix& left, Index row, Index rows,
                                 const Real* panel, Index panel_step, Lookahead& ahead) {
    typename Shape::Sources sources(rows, element(left, row, 0), left.row_stride);
    for (Index done = 0, k = 0; done < left.columns; done += burst_steps) {
        Index steps = std::min(burst_steps, left.columns - done);
        ahead.advance(steps);
        // A core that issues four instructions a cycle has few to spare beside the arithmetic. So
        // the loop is unrolled, and k is hidden from GCC, which would advance every row's pointer.
#pragma GCC unroll 4
        for (; steps > 0; --steps, k += left.column_stride, panel += panel_step) {
            asm("" : "+r"(k));
            for (Index j = 0; j < panel_width; j += line_elements) {
                __builtin_prefetch(panel + panel_lead + j);
            }
            tile.add_step(sources, k, panel);
        }
    }
}

// One tile's rows of `left` stay in the first-level cache while the panels stream past them.
OUT_OF_LINE void multiply_panels(const Matrix& left, const Panels& right, Real* target,
                                 Index target_stride, const Finish& finish, Lookahead& ahead) {
    for (Index row = 0; row < left.rows; row += tile_rows) {
        const Real* panel = right.first;
        for (Index column = 0; column < right.columns; column += panel_width) {
            Index rows = left.rows - row, columns = right.columns - column;
            Real* corner = target + row * target_stride + column;
            with_tile(rows, columns, [&](auto tile) INLINED {
                tile.prefetch({rows, corner, target_stride});
                multiply_tile(tile, left, row, rows, panel, right.row_stride, ahead);
                tile.write({rows, corner, target_stride}, columns, finish, column);
            });
            panel += right.panel_stride;
        }
    }
}
