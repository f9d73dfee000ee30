// The filter's gradient, computed directly. A tile's rows are pairs of a cell and an input
// channel, its columns are a band of output channels, and its steps are the pixels of a piece.
class DirectFilterGradient {
public:
    DirectFilterGradient(const Sweep& sweep, const Filter& dw, Batch x, Batch dy)
        : sweep(sweep),
          dw(dw),
          x(x),
          dy(dy),
          band_size(dw.cells * dw.sources * panel_width),
          bands(cut_into_bands(dw, panel_width)),
          block_lines(choose_block_lines()),
          shares(dw, sweep.lines(),
                 std::max(sweep.lines_for(4 * Sweep::piece_pixels),
                          std::min(block_lines, sweep.lines() / 4))) {}

    void run() const {
        // A task's sums stay in the second-level cache.
        constexpr Index most_bytes = 320 << 10;
        Index band_count = bands.size(), size = band_count * band_size;
        Index for_threads = divide_up(tasks_for_threads(4), shares.count);
        Index for_cache = round_up(divide_up(size * sizeof(Real), most_bytes), for_threads);
        Index parts = std::min(band_count, std::max(for_threads, for_cache));
        parallel_for(shares.count * parts, (sweep.pixels() + element_work) * size, [&](Index task) {
            Index part = task % parts;
            sum_share(task / parts, band_count * part / parts, band_count * (part + 1) / parts);
        });
        shares.add_up();
    }

private:
    // Where a row of the gradient reads the input, and where it lies within a band.
    struct Row {
        Index offset, place;
    };

    // A block stays in the second-level cache beside the next one and the sums. But each of its
    // pieces reads and writes all the sums, so they must not be too short. Small images have many
    // short ones along their edges, and do better with the whole cache for one block.
    Index choose_block_lines() const {
        Index lines = lines_within(448 << 10, sweep, x, dy);
        if (lines < sweep.image_lines()) lines = lines_within(192 << 10, sweep, x, dy);
        return std::max(lines, sweep.lines_for(Sweep::piece_pixels));
    }

    OUT_OF_LINE void sum_share(Index share, Index first_band, Index last_band) const {
        Index count = last_band - first_band;
        Scratch<Real> sums(count * band_size);
        std::fill_n(sums + 0, count * band_size, Real(0));
        std::vector<Row> rows;
        Lookahead ahead;
        auto add_piece = [&](const Piece& piece) {
            list_rows(piece, rows);
            for (Index i = 0; i < count; ++i) {
                add_band(piece, rows, bands[first_band + i], sums + i * band_size, ahead);
            }
        };
        Index last_line = shares.first_term(share + 1);
        for (Index line = shares.first_term(share); line < last_line; line += block_lines) {
            Index end = std::min(line + block_lines, last_line);
            Index steps = tile_steps(dw.cells * dw.sources, (end - line) * sweep.line_pixels(),
                                     count * panel_width);
            ahead.first = x.stream(sweep, end, end + block_lines, steps);
            ahead.second = dy.stream(sweep, end, end + block_lines, steps);
            sweep.visit(line, end, std::cref(add_piece));
        }
        for (Index i = 0; i < count; ++i) {
            unpack(sums + i * band_size, bands[first_band + i], shares[share]);
        }
    }

    void list_rows(const Piece& piece, std::vector<Row>& rows) const {
        rows.resize(piece.taps.size() * dw.sources);
        Row* row = rows.data();
        for (Tap tap : piece.taps) {
            for (Index channel = 0; channel < dw.sources; ++channel) {
                *row++ = {tap.offset * x.channels + channel,
                          (tap.cell * dw.sources + channel) * panel_width};
            }
        }
    }

    OUT_OF_LINE void add_band(const Piece& piece, const std::vector<Row>& rows, Band band,
                              Real* sums, Lookahead& ahead) const {
        alignas(64) Real panel[Sweep::piece_pixels * panel_width];
        Index columns[Sweep::piece_pixels];
        Index steps = piece.count;
        for (Index k = 0; k < steps; ++k) {
            Pixel pixel = piece.pixels[k];
            columns[k] = pixel.source * x.channels + band.source_channel;
            pack_row(dy.data + pixel.target * dy.channels + band.target_channel, band.count,
                     panel + k * panel_width);
        }
        Finish adding;
        adding.accumulates = true;
        for (Index first = 0; first < Index(rows.size()); first += tile_rows) {
            Index count = rows.size() - first;
            const Row* row = &rows[first];
            with_tile(count, band.count, [&](auto tile) INLINED {
                typename decltype(tile)::Sources left(
                    count, [&](Index i) { return x.data + row[i].offset; });
                const Real* right = panel;
                for (const Index *column = columns, *last = columns + steps; column < last;) {
                    const Index* end = std::min(last, column + burst_steps);
                    ahead.advance(end - column);
                    for (; column < end; ++column, right += panel_width) {
                        tile.add_step(left, *column, right);
                    }
                }
                tile.write({count, [&](Index i) { return sums + row[i].place; }}, panel_width,
                           adding, 0);
            });
        }
    }

    static void unpack(const Real* sums, const Band& band, const Filter& dw) {
        for (Index cell = 0; cell < dw.cells; ++cell, sums += dw.sources * panel_width) {
            Matrix values = matrix_at(sums, dw.sources, band.count, panel_width, 1);
            Real* place = dw.at(band.group, cell, band.first);
            if (dw.target_stride == 1) {
                copy_matrix(values, place, dw.source_stride);
            } else {
                copy_matrix(transposed(values), place, dw.target_stride);
            }
        }
    }

    const Sweep& sweep;
    const Filter dw;
    const Batch x, dy;
    const Index band_size;
    const std::vector<Band> bands;
    const Index block_lines;
    const FilterShares shares;
};

// A backward sweep gives the same sums with x and dy in each other's places. That pays where the
// filters are too few to fill the lanes, and the channels are not.
bool turning_pays(const Filter& dw, const Batch& x, const Batch& dy) {
    // For each pixel, the lanes are packed, and then multiplied by whole tiles of rows.
    auto cost = [](Index pixels, Index rows, Index columns) {
        return double(pixels) * (round_up(rows, tile_rows) + 4) * round_up(columns, lanes);
    };
    Index cells_met = divide_up(dw.cells * dy.pixels, std::max<Index>(x.pixels, 1));
    return 1.2 * cost(x.pixels, cells_met * dw.targets, dw.sources) <
           cost(dy.pixels, dw.cells * dw.sources, dw.targets);
}
