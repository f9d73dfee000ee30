// Depthwise convolution with the usual narrow windows, a line at a time. A tile is a run of
// neighbouring targets, so a source is loaded once for all the cells that meet it, and memory is
// read in order.

// With a row of five cells and a source, this many fit the registers of AVX2. Longer tiles gain
// little, and leave more targets over.
constexpr Index sliding_targets = 7;

// A target line with the source lines that it sees.
struct SlidingLine {
    const std::vector<Tap>& rows;
    const Real* source;
    Real* target;
    Index channels;
    Axis axis;
    const Real *next_source = nullptr, *next_target = nullptr;  // null if they need no fetching
};

// Targets `first` to `first + count` of a line.
template <Index size, Index stride, Index count>
class SlidingTile {
public:
    SlidingTile(const SlidingLine& line, Index first)
        : line(line),
          first(first),
          channels(line.channels),
          target(line.target + first * channels) {}

    // Within a row of the window, the weights of neighbouring cells are `cell_step` apart.
    OUT_OF_LINE void convolve(const Real* weights, Index cell_step, const Finish& finish) const {
        // Members of a copy of the tile can stay in registers.
        for_each_part(channels, [&, *this](Index channel, auto part) INLINED {
            fetch_ahead(channel);
            Vector sums[count] = {}, factors[size];
            for (Tap row : line.rows) {
                const Real* cells = weights + row.cell * channels + channel;
                for (Index k = 0; k < size; ++k) factors[k] = part.read(cells + k * cell_step);
                slide(row, channel, part,
                      [&](Index i, Index k, Vector x) INLINED { sums[i] += factors[k] * x; });
            }
            Real* place = target + channel;
            if (finish.has_epilogue) {
                VectorEpilogue<decltype(part)> epilogue(finish, channel, part);
#pragma GCC unroll 8
                for (Index i = 0; i < count; ++i) sums[i] = epilogue(sums[i], place + i * channels);
            }
#pragma GCC unroll 8
            for (Index i = 0; i < count; ++i) part.write(place + i * channels, sums[i]);
        });
    }

    // The targets hold dy.
    OUT_OF_LINE void add_gradient(Real* totals) const {
        for_each_part(channels, [&, *this](Index channel, auto part) INLINED {
            fetch_ahead(channel);
            Vector dy[count], sums[size];
#pragma GCC unroll 8
            for (Index i = 0; i < count; ++i) dy[i] = part.read(target + i * channels + channel);
            for (Tap row : line.rows) {
                Real* cells = totals + row.cell * channels + channel;
                for (Index k = 0; k < size; ++k) sums[k] = Vector{};
                slide(row, channel, part,
                      [&](Index i, Index k, Vector x) INLINED { sums[k] += dy[i] * x; });
#pragma GCC unroll 8
                for (Index k = 0; k < size; ++k, cells += channels) {
                    part.write(cells, part.read(cells) + sums[k]);
                }
            }
        });
    }

private:
    // Calls body(target, cell, source) wherever a cell of this row falls within the line.
    template <class Lanes, class Body>
    ALWAYS_INLINE void slide(Tap row, Index channel, Lanes part, Body body) const {
        constexpr Index span = (count - 1) * stride + size;
        Index column = first * stride - line.axis.before;
        Index at = (row.offset + column) * channels + channel;
#pragma GCC unroll 32
        for (Index j = 0; j < span; ++j, at += channels) {
            // The padding is narrower than the window.
            if (j < size - 1 && column + j < 0) continue;
            if (j > span - size && column + j >= line.axis.input) continue;
            Vector source = part.read(line.source + at);
#pragma GCC unroll 8
            for (Index cell = 0; cell < size; ++cell) {
                Index start = j - cell;
                if (start >= 0 && start % stride == 0 && start / stride < count) {
                    body(start / stride, cell, source);
                }
            }
        }
    }

    // The same share of what the next line adds. A Lookahead's bookkeeping would cost a tenth here.
    ALWAYS_INLINE void fetch_ahead(Index channel) const {
        if (!line.next_source) return;
        Index done = first * channels + channel * count;
        for (Index i = 0; i < count * lanes * stride * stride; i += line_elements) {
            __builtin_prefetch(line.next_source + done * stride * stride + i);
        }
        for (Index i = 0; i < count * lanes; i += line_elements) {
            __builtin_prefetch(line.next_target + done + i);
        }
    }

    const SlidingLine line;
    const Index first, channels;
    Real* const target;
};

// Calls body(tile) for tiles that cover the line.
template <Index size, Index stride, class Body>
void for_each_sliding_tile(const SlidingLine& line, Body body) {
    Index first = 0;
    for (; first + sliding_targets <= line.axis.output; first += sliding_targets) {
        body(SlidingTile<size, stride, sliding_targets>(line, first));
    }
    for (; first < line.axis.output; ++first) body(SlidingTile<size, stride, 1>(line, first));
}

// Whether `slide_over` has tiles for the sweep. Each shape lengthens the build, so there are few.
bool slides(const Sweep& sweep, const Filter& filter) {
    if (sweep.direction == Direction::backward && sweep.last_axis.stride != 1) return false;
    Axis a = oriented(sweep.last_axis, sweep.direction);
    bool is_usual = (a.size == 3 && a.stride <= 2) || (a.size == 5 && a.stride == 1);
    bool sees_sources = a.before < a.size && (a.output - 1) * a.stride - a.before < a.input;
    return sizeof(Real) == 4 && filter.sources == 1 && sweep.last_axis.dilation == 1 && is_usual &&
           sees_sources && a.output >= sliding_targets;
}

// Calls body(tile) for tiles that cover lines `begin` to `end`.
template <class Body>
void slide_over(const Sweep& sweep, Index begin, Index end, Batch source, Batch target, Body body) {
    Axis axis = oriented(sweep.last_axis, sweep.direction);
    Index channels = source.channels;
    bool fetches = outgrows_caches((source.pixels + target.pixels) * channels);
    std::vector<Tap> rows;
    for (Index at = begin; at < end; ++at) {
        Pixel start = sweep.list_rows(at, rows);
        SlidingLine line{rows, source.data + start.source * channels,
                         target.data + start.target * channels, channels, axis};
        if (fetches && !rows.empty()) {
            Index last_row = std::max(rows.front().offset, rows.back().offset);
            line.next_source = line.source + (last_row + axis.input) * channels;
            line.next_target = line.target + axis.output * channels;
        }
        if constexpr (sizeof(Real) == 4) {
            if (axis.size == 5) {
                for_each_sliding_tile<5, 1>(line, body);
            } else if (axis.stride == 1) {
                for_each_sliding_tile<3, 1>(line, body);
            } else {
                for_each_sliding_tile<3, 2>(line, body);
            }
        }
    }
}
