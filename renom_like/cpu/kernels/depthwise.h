// Convolution with one channel in each group, or with so few that several groups fit a vector.
// The vectors run along the channels, each lane with weights of its own.

bool is_depthwise(const Filter& filter) {
    return filter.groups > 1 && filter.sources == filter.targets && filter.sources > 0 &&
           lanes / 2 % filter.sources == 0;
}

// A group of n channels takes n turns. In turn t, lane i reads the source's lane i ^ t.
struct MixedLanes {
    Index turns;

    ALWAYS_INLINE auto in_turn(Index turn) const {
        LaneNumbers picks;
        for (Index i = 0; i < lanes; ++i) picks[i] = i;
        picks ^= LaneNumber(turn);
        return [picks](Vector values) INLINED {
#ifdef __clang__
            Vector picked;
            for (Index i = 0; i < lanes; ++i) picked[i] = values[picks[i]];
            return picked;
#else
            return __builtin_shuffle(values, picks);
#endif
        };
    }
};

struct OwnLanes {
    static constexpr Index turns = 1;

    ALWAYS_INLINE auto in_turn(Index) const {
        return [](Vector values) INLINED { return values; };
    }
};

// The kernels keep weights as one row of channels for each cell and turn. This calls
// body(weight, place) with each weight of the filter and its index in those rows.
template <class Body>
void for_each_weight(const Filter& filter, Body body) {
    Index size = filter.sources, channels = filter.source_channels();
    for (Index row = 0; row < filter.cells * size; ++row) {
        for (Index target = 0; target < size; ++target) {
            Real* weight =
                filter.at(0, row / size, target) + (target ^ row % size) * filter.source_stride;
            for (Index place = row * channels + target; place < (row + 1) * channels;
                 place += size) {
                body(*weight, place);
                weight += filter.group_stride;
            }
        }
    }
}

// Large enough that the pieces along its edges fill their tiles, and small enough that it and the
// next stay in the second-level cache.
Index depthwise_block_lines(const Sweep& sweep, const Batch& a, const Batch& b) {
    return std::max<Index>(lines_within(256 << 10, sweep, a, b), 7);
}

// Visits lines `begin` to `end` a block at a time. A step of the lookahead is one vector of one
// target.
template <class Visitor>
void visit_depthwise(const Sweep& sweep, Index begin, Index end, const Batch& source,
                     const Batch& target, Visitor visitor) {
    bool fetches = outgrows_caches((source.pixels + target.pixels) * target.channels);
    Index lines = depthwise_block_lines(sweep, source, target);
    for (Index line = begin; line < end; line += lines) {
        Index next = std::min(line + lines, end), count = next - line;
        Index steps = count * sweep.line_pixels() * divide_up(target.channels, lanes);
        Lookahead ahead;
        if (fetches) {
            ahead = {source.stream(sweep, next + 1, next + 1 + count, steps),
                     target.stream(sweep, next, next + count, steps)};
        }
        auto visit_piece = [&](const Piece& piece) { visitor(piece, ahead); };
        sweep.visit(line, next, std::cref(visit_piece));
    }
}

// Channels `begin` to `end`, which are taken `vectors` vectors at a time.
template <Index count, class Lanes, class Mix>
struct ChannelRun {
    static constexpr Index vectors = count, width = count * lanes;
    Index begin, end;
    Mix mix;

    ALWAYS_INLINE Lanes part_at(Index channel) const {
        if constexpr (std::is_same_v<Lanes, Whole>) {
            return {};
        } else {
            return {std::min(lanes, end - channel)};
        }
    }
};

// Calls body(run) for runs that cover `channels`. A wide tile reads several neighbouring cache
// lines of each pixel, and so uses more of the cache's sets.
template <class Body>
void for_each_channel_run(Index channels, Index group_size, Body body) {
    if (group_size > 1) return body(ChannelRun<1, Part, MixedLanes>{0, channels, {group_size}});
    Index fours = 0, twos = channels / (2 * lanes) * 2 * lanes;
    if constexpr (sizeof(Real) == 4 && vector_bytes > 16) {  // each shape lengthens the build
        fours = channels / (4 * lanes) * 4 * lanes;
        if (fours > 0) body(ChannelRun<4, Whole, OwnLanes>{0, fours, {}});
    }
    if (twos > fours) body(ChannelRun<2, Whole, OwnLanes>{fours, twos, {}});
    if (channels > twos) body(ChannelRun<1, Part, OwnLanes>{twos, channels, {}});
}

// A tile's rows are pixels.
template <class Run>
OUT_OF_LINE void depthwise_run(const Piece& piece, Batch source, const Real* weights, Batch target,
                               Run run, const Finish& finish, Lookahead& ahead) {
    // At least 8 sums keep two FMA units busy, and AVX2 has registers for 12.
    constexpr Index rows = Run::vectors == 1 ? 8 : Run::vectors == 4 && vector_bytes < 64 ? 3 : 4;
    Index channels = source.channels, turns = run.mix.turns;
    for (Index first = 0; first < piece.count; first += rows) {
        const Pixel* pixels = piece.pixels + first;
        Index count = std::min(rows, piece.count - first);
        Rows<const Real, rows> seen(
            count, [=](Index i) { return source.data + pixels[i].source * channels; });
        for (Index channel = run.begin; channel < run.end; channel += Run::width) {
            ahead.advance(count * Run::vectors);
            Tile<rows, Run::vectors> tile;
            for (Index turn = 0; turn < turns; ++turn) {
                auto arrange = run.mix.in_turn(turn);
                for (Tap tap : piece.taps) {
                    tile.add_lanewise(seen, tap.offset * channels + channel,
                                      weights + (tap.cell * turns + turn) * channels + channel,
                                      run.part_at(channel), arrange);
                }
            }
            auto place = [=](Index i) {
                return target.data + pixels[i].target * channels + channel;
            };
            tile.write({count, place}, run.end - channel, finish, channel);
        }
    }
}

void depthwise_piece(const Piece& piece, Index group_size, Batch source, const Real* weights,
                     Batch target, const Finish& finish, Lookahead& ahead) {
    // The weights of this many channels, and the pixels that neighbouring tiles share, stay in the
    // first-level cache.
    constexpr Index most = 128;
    for_each_channel_run(source.channels, group_size, [&](auto whole) {
        for (auto run = whole; run.begin < whole.end; run.begin += most) {
            run.end = std::min(whole.end, run.begin + most);
            depthwise_run(piece, source, weights, target, run, finish, ahead);
        }
    });
}

void depthwise_convolution(const Sweep& sweep, const Filter& filter, Batch source, Batch target,
                           const Finish& finish) {
    Index channels = source.channels;
    Scratch<Real> weights(filter.size());
    for_each_weight(filter, [&](Real weight, Index place) { weights[place] = weight; });
    auto compute_piece = [&](const Piece& piece, Lookahead& ahead) {
        depthwise_piece(piece, filter.sources, source, weights, target, finish, ahead);
    };
    double work = double(sweep.pixels()) * (2 * filter.size() + element_work * channels);
    Index lines = depthwise_block_lines(sweep, source, target);
    parallel_ranges(sweep.lines(), lines, work, [&](Index begin, Index end) {
        if (!slides(sweep, filter)) {
            return visit_depthwise(sweep, begin, end, source, target, compute_piece);
        }
        bool is_turned = sweep.direction == Direction::backward;
        const Real* first = weights + is_turned * (sweep.last_axis.size - 1) * channels;
        slide_over(sweep, begin, end, source, target, [&](auto tile) {
            tile.convolve(first, is_turned ? -channels : channels, finish);
        });
    });
}

// A tile's rows are taps, and its steps are pixels.
template <class Run>
OUT_OF_LINE void add_depthwise_gradient(const Piece& piece, Batch x, Batch dy, Real* sums, Run run,
                                        Index channel, Lookahead& ahead) {
    constexpr Index vectors = Run::vectors;
    // One row of a 3x3 window, or all of it where that takes few enough registers.
    constexpr Index rows = vectors == 1 || (vectors == 2 && vector_bytes == 64) ? 9 : 3;
    Index channels = x.channels, tap_count = piece.taps.size();
    Finish adding;
    adding.accumulates = true;
    for (Index first = 0; first < tap_count; first += rows) {
        const Tap* taps = &piece.taps[first];
        Index count = std::min(rows, tap_count - first);
        ahead.advance(divide_up(piece.count * vectors * count, tap_count));
        Rows<const Real, rows> seen(
            count, [=](Index i) { return x.data + taps[i].offset * channels + channel; });
        for (Index turn = 0; turn < run.mix.turns; ++turn) {
            auto arrange = run.mix.in_turn(turn);
            Tile<rows, vectors> tile;
            for (const Pixel* pixel = piece.pixels; pixel < piece.pixels + piece.count; ++pixel) {
                tile.add_lanewise(seen, pixel->source * channels,
                                  dy.data + pixel->target * channels + channel,
                                  run.part_at(channel), arrange);
            }
            auto place = [=](Index i) {
                return sums + (taps[i].cell * run.mix.turns + turn) * channels + channel;
            };
            tile.write({count, place}, channels - channel, adding, 0);
        }
    }
}

void add_depthwise_piece(const Piece& piece, Index group_size, Batch x, Batch dy, Real* sums,
                         Lookahead& ahead) {
    // The sums are read and written once for this many pixels, which the first-level cache holds.
    constexpr Index most = 16;
    for (Index first = 0; first < piece.count; first += most) {
        Piece some{piece.taps, piece.pixels + first, std::min(most, piece.count - first)};
        for_each_channel_run(x.channels, group_size, [&](auto run) {
            for (Index channel = run.begin; channel < run.end; channel += run.width) {
                add_depthwise_gradient(some, x, dy, sums, run, channel, ahead);
            }
        });
    }
}

void depthwise_filter_gradient(const Sweep& sweep, const Filter& dw, Batch x, Batch dy) {
    // Clearing and adding a share's sums costs as much as a pixel for each cell does.
    Index least_lines = std::min(sweep.lines_for(32 * dw.cells), sweep.lines() / 4);
    least_lines = std::max(least_lines, depthwise_block_lines(sweep, x, dy));
    Shares<Real> shares(sweep.lines(), least_lines, dw.size());
    parallel_for(shares.count, 4.0 * sweep.pixels() * dw.size(), [&](Index share) {
        Real* sums = shares[share];
        Index begin = shares.first_term(share), end = shares.first_term(share + 1);
        std::fill_n(sums, dw.size(), Real(0));
        if (slides(sweep, dw)) {
            slide_over(sweep, begin, end, x, dy, [=](auto tile) { tile.add_gradient(sums); });
        } else {
            visit_depthwise(sweep, begin, end, x, dy, [&](const Piece& piece, Lookahead& ahead) {
                add_depthwise_piece(piece, dw.sources, x, dy, sums, ahead);
            });
        }
    });
    const Real* sums = shares.total(0, dw.size());
    for_each_weight(dw, [=](Real& weight, Index place) { weight = sums[place]; });
}
