// Direct convolution, forward and to the input's gradient. A tile's rows are pixels, which are
// read where they lie, and its columns are a band of target channels.

// Channels that lie side by side both in the source and in the packed filter.
struct Segment {
    Index offset, filter_row, length;
};

// Cells are taken in the order of their sources, which going backward is from the last.
Index in_order(Direction direction, Index position, Index count) {
    return direction == Direction::forward ? position : count - 1 - position;
}

// Taps next to each other are joined, which keeps the inner loop long when channels are few.
void list_segments(const Piece& piece, const Filter& filter, Direction direction,
                   std::vector<Segment>& segments) {
    segments.clear();
    for (Index i = 0, count = piece.taps.size(); i < count; ++i) {
        Tap tap = piece.taps[in_order(direction, i, count)];
        Segment next{tap.offset * filter.source_channels(),
                     in_order(direction, tap.cell, filter.cells) * filter.sources, filter.sources};
        Segment* last = segments.empty() ? nullptr : &segments.back();
        bool joins = last && last->offset + last->length == next.offset &&
                     last->filter_row + last->length == next.filter_row;
        if (joins) {
            last->length += next.length;
        } else {
            segments.push_back(next);
        }
    }
}

class DirectConvolution {
public:
    DirectConvolution(const Sweep& sweep, const Filter& filter, Batch source, Batch target,
                      const Finish& finish)
        : sweep(sweep),
          filter(filter),
          source(source),
          target(target),
          finish(finish),
          band_width(dots_pay() ? 1 : panel_width),
          band_size(filter.cells * filter.sources * band_width),
          bands(cut_into_bands(filter, band_width)),
          band_count(bands.size()),
          block_lines(choose_block_lines()) {}

    void run() const {
        if (sweep.pixels() == 0 || band_count == 0) return;
        // Whichever is smaller, the filter or the images, is the one that is read many times.
        if (filter.size() > source.pixels * source.channels && band_count >= thread_count()) {
            run_by_bands();
        } else {
            run_by_blocks();
        }
        if (band_width == 1) finish_rows(finish, target.pixels, target.channels, target.data);
    }

private:
    // With few target channels most of a tile is zeros, but a dot product ends in a sum over its
    // lanes, which costs about as much as eight steps.
    bool dots_pay() const {
        Index cells = filter.cells;
        if (source.pixels < target.pixels) cells = divide_up(cells * source.pixels, target.pixels);
        Index dot_steps = cells * divide_up(filter.sources, lanes) + 8;
        return filter.targets * dot_steps < cells * filter.sources && filter.targets <= lanes / 2;
    }

    // A block stays in the second-level cache while its pieces come back to it, beside the next
    // block and the filter. But the pieces along its edges must not be too short to fill tiles.
    Index choose_block_lines() const {
        constexpr Index block_bytes = 128 << 10, least_pixels = 384;
        Index lines = std::max(lines_within(block_bytes, sweep, source, target),
                               sweep.lines_for(least_pixels));
        // With a tile's worth of whole images, even the corners' pieces fill their tiles.
        Index images = std::max<Index>(1, tile_rows * sweep.image_lines());
        return images <= 2 * lines ? std::max<Index>(1, lines / images) * images : lines;
    }

    double work() const {
        return double(sweep.pixels()) * band_count * (band_size + element_work * band_width);
    }

    // Each band is packed just before its use, and never leaves the cache.
    void run_by_bands() const {
        parallel_for(band_count, work(), [&](Index band) {
            Scratch<Real> packed(band_size);
            pack(bands[band], packed);
            Lookahead ahead{band + 1 < band_count ? stream_of(bands[band + 1]) : Stream()};
            compute(0, sweep.lines(), band, band + 1, packed, ahead);
        });
    }

    // The weights of a band, over the time that one band takes.
    Stream stream_of(const Band& band) const {
        const Real* first = filter.at(band.group, 0, band.first) - (filter.first - filter.data);
        Index length = filter.cells * filter.sources;
        if (filter.target_stride == length) {
            return {matrix_at(first, 1, band.count * length, 0, 1), sweep.pixels()};
        }
        if (filter.target_stride != 1) return {};
        Index stride = std::min(std::abs(filter.cell_stride), filter.source_stride);
        return {matrix_at(first, length, band.count, stride, 1), sweep.pixels()};
    }

    void run_by_blocks() const {
        Scratch<Real> packed(band_count * band_size);
        parallel_for(band_count, element_work * band_count * band_size,
                     [&](Index band) { pack(bands[band], packed + band * band_size); });
        // Where there are too few blocks to go round, the bands are shared out too. If those are
        // few as well, each thread gets as many blocks. The cut changes the order of no sum.
        Index lines = block_lines, blocks = divide_up(sweep.lines(), lines);
        if (blocks * band_count < 4 * thread_count()) {
            lines = divide_up(sweep.lines(), round_up(blocks, thread_count()));
            blocks = divide_up(sweep.lines(), lines);
        }
        Index parts = std::min(band_count, divide_up(tasks_for_threads(8), blocks));
        parallel_for(blocks * parts, work(), [&](Index task) {
            Index begin = task / parts * lines, part = task % parts;
            Index end = std::min(begin + lines, sweep.lines());
            Index first = band_count * part / parts, last = band_count * (part + 1) / parts;
            Index steps = (end - begin) * sweep.line_pixels() * (last - first);
            Lookahead ahead;
            if (part == parts - 1) {
                ahead.second = target.stream(sweep, end, end + lines, steps);
                ahead.first = source.stream(sweep, end, end + lines, steps);
            }
            compute(begin, end, first, last, packed + first * band_size, ahead);
        });
    }

    OUT_OF_LINE void pack(const Band& band, Real* place) const {
        for (Index i = 0; i < filter.cells; ++i, place += filter.sources * band_width) {
            Index cell = in_order(sweep.direction, i, filter.cells);
            Matrix weights = filter.matrix(band.group, cell, band.first, band.count);
            if (band_width == 1) {
                copy_elements(weights, place, 1);
            } else {
                pack_panel(weights, place);
            }
        }
    }

    // A step of `ahead` is one pixel of one band.
    OUT_OF_LINE void compute(Index begin, Index end, Index first_band, Index last_band,
                             const Real* packed, Lookahead& ahead) const {
        std::vector<Segment> segments;
        auto compute_piece = [&](const Piece& piece) {
            list_segments(piece, filter, sweep.direction, segments);
            for (Index i = first_band; i < last_band; ++i) {
                const Real* weights = packed + (i - first_band) * band_size;
                if (band_width == 1) {
                    compute_channel(piece, segments, bands[i], weights, ahead);
                } else {
                    compute_band(piece, segments, bands[i], weights, ahead);
                }
            }
        };
        sweep.visit(begin, end, std::cref(compute_piece));
    }

    ALWAYS_INLINE auto sources_of(const Pixel* pixels, const Band& band) const {
        const Real* first = source.data + band.source_channel;
        return [=, step = source.channels](Index i) { return first + pixels[i].source * step; };
    }

    ALWAYS_INLINE auto targets_of(const Pixel* pixels, const Band& band) const {
        Real* first = target.data + band.target_channel;
        return [=, step = target.channels](Index i) { return first + pixels[i].target * step; };
    }

    OUT_OF_LINE void compute_band(const Piece& piece, const std::vector<Segment>& segments,
                                  Band band, const Real* panel, Lookahead& ahead) const {
        for (Index first = 0; first < piece.count; first += tile_rows) {
            const Pixel* pixels = piece.pixels + first;
            Index count = std::min(tile_rows, piece.count - first);
            ahead.advance(count);
            with_tile(count, band.count, [&](auto tile) INLINED {
                typename decltype(tile)::Sources left(count, sources_of(pixels, band));
                for (const Segment& segment : segments) {
                    const Real* row = panel + segment.filter_row * panel_width;
                    Index end = segment.offset + segment.length;
                    for (Index k = segment.offset; k < end; ++k, row += panel_width) {
                        tile.add_step(left, k, row);
                    }
                }
                tile.write({count, targets_of(pixels, band)}, band.count, finish,
                           band.target_channel);
            });
        }
    }

    // One target channel, as dot products whose vectors run along the source's channels.
    OUT_OF_LINE void compute_channel(const Piece& piece, const std::vector<Segment>& segments,
                                     Band band, const Real* weights, Lookahead& ahead) const {
        for (Index first = 0; first < piece.count; first += tile_rows) {
            const Pixel* pixels = piece.pixels + first;
            Index count = std::min(tile_rows, piece.count - first);
            ahead.advance(count);
            DotProducts::Sources left(count, sources_of(pixels, band));
            DotProducts products;
            for (const Segment& segment : segments) {
                products.add(left, segment.offset, weights + segment.filter_row, segment.length);
            }
            products.write({count, targets_of(pixels, band)});
        }
    }

    const Sweep& sweep;
    const Filter filter;
    const Batch source, target;
    const Finish finish;
    const Index band_width, band_size;
    const std::vector<Band> bands;
    const Index band_count, block_lines;
};
