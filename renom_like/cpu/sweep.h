// Which pixels a sliding window connects, for convolution and pooling in both directions.
//
// Each target pixel is computed from a few source pixels, one for each cell of the window that
// does not fall on padding (or, going backward, between strides). A sweep hands out the targets in
// pieces that use the same cells. So the kernels have no bounds checks, copy no padding and
// multiply no zeros, and one kernel serves both directions at any rank, stride and dilation.
#pragma once

#include <functional>
#include <vector>

#include "interface.h"

namespace renom {

// Forward, targets are outputs and sources are inputs. Backward, it is the other way round.
enum class Direction { forward, backward };

// The axis with the sources as its input and the targets as its output. Going backward, with no
// stride or dilation, is going forward with the window turned round.
inline Axis oriented(Axis axis, Direction direction) {
    if (direction == Direction::forward) return axis;
    return {axis.output, axis.input, axis.size, 1, axis.size - 1 - axis.before, 1};
}

// Positions count pixels from the start of the batch.
struct Pixel {
    Index target;
    Index source;  // of the first tap
};

struct Tap {
    Index cell;    // the row-major index within the window
    Index offset;  // from Pixel::source
};

struct Piece {
    const std::vector<Tap>& taps;  // in the order of their cells; there may be none
    const Pixel* pixels;
    Index count;
};

class Sweep {
public:
    // Enough to spread the cost of a piece, and few enough that a panel of them (see tile.h)
    // stays in the first-level cache. It is a whole number of tiles.
    static constexpr Index piece_pixels = 192;

    const Direction direction;
    const Axis last_axis;

    Sweep(const Geometry& geometry, Direction direction);

    // A line is a run of targets along the last axis. Threads share out ranges of lines.
    Index line_pixels() const { return axes[2].length(); }
    Index image_lines() const { return axes[0].length() * axes[1].length(); }
    Index lines() const { return images * image_lines(); }
    Index pixels() const { return lines() * line_pixels(); }

    // How many lines hold about this many targets; at least one.
    Index lines_for(Index pixels) const;

    // Visits each target of lines `begin` to `end` once.
    void visit(Index begin, Index end, const std::function<void(const Piece&)>& visitor) const;

    // For kernels that slide along the last axis by themselves. Returns where a line and its first
    // source line start, and lists the first cell of each row of the window that meets a source.
    Pixel list_rows(Index line, std::vector<Tap>& rows) const;

private:
    // Along one axis, the targets that use `cells` evenly spaced cells from `first_cell` on.
    struct Span {
        Index first_cell, cells;
        std::vector<Pixel> pixels;
    };

    struct AxisPlan {
        AxisPlan(const Axis& axis, Direction direction);
        Index length() const { return span_of.size(); }

        Index window, sources, cell_step, source_step;
        std::vector<Span> spans;
        std::vector<Index> span_of, source_of;  // for each target
    };

    // The spans of the first two axes, and where the line starts.
    struct Line {
        std::pair<Index, Index> spans;
        Pixel start;
    };

    Line line_at(Index line) const;
    std::vector<Line> sorted_lines(Index begin, Index end) const;
    void list_taps(const Line& line, const Span& last, std::vector<Tap>& taps) const;

    Index images;
    AxisPlan axes[3];
};

}  // namespace renom
