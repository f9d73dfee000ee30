#include "sweep.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace renom {

Sweep::AxisPlan::AxisPlan(const Axis& axis, Direction direction) : window(axis.size) {
    bool forward = direction == Direction::forward;
    Index targets = forward ? axis.output : axis.input;
    Index common = std::gcd(axis.stride, axis.dilation);
    sources = forward ? axis.input : axis.output;
    cell_step = forward ? 1 : axis.stride / common;
    source_step = forward ? axis.dilation : -axis.dilation / common;

    source_of.resize(targets);
    std::vector<Index> first_cell(targets), cells(targets);
    for (Index cell = 0; cell < axis.size; ++cell) {
        for (Index output = 0; output < axis.output; ++output) {
            Index input = output * axis.stride + cell * axis.dilation - axis.before;
            if (input < 0 || input >= axis.input) continue;
            Index target = forward ? output : input;
            if (cells[target]++ > 0) continue;
            first_cell[target] = cell;
            source_of[target] = forward ? input : output;
        }
    }

    std::map<std::pair<Index, Index>, Index> known;
    for (Index target = 0; target < targets; ++target) {
        auto [entry, fresh] = known.try_emplace({first_cell[target], cells[target]}, spans.size());
        if (fresh) spans.push_back({first_cell[target], cells[target], {}});
        spans[entry->second].pixels.push_back({target, source_of[target]});
        span_of.push_back(entry->second);
    }
}

Sweep::Sweep(const Geometry& geometry, Direction direction)
    : direction(direction),
      last_axis(geometry.axes[2]),
      images(geometry.images),
      axes{{geometry.axes[0], direction},
           {geometry.axes[1], direction},
           {geometry.axes[2], direction}} {}

Index Sweep::lines_for(Index pixels) const {
    return std::max<Index>(1, pixels / std::max<Index>(1, line_pixels()));
}

Sweep::Line Sweep::line_at(Index line) const {
    const auto& [depth, height, width] = axes;
    Index plane = line / height.length(), row = line % height.length();
    Index image = plane / depth.length(), layer = plane % depth.length();
    Index source_plane = image * depth.sources + depth.source_of[layer];
    Index source_line = source_plane * height.sources + height.source_of[row];
    return {{depth.span_of[layer], height.span_of[row]},
            {line * width.length(), source_line * width.sources}};
}

std::vector<Sweep::Line> Sweep::sorted_lines(Index begin, Index end) const {
    std::vector<Line> lines;
    lines.reserve(end - begin);
    for (Index line = begin; line < end; ++line) lines.push_back(line_at(line));
    auto by_spans = [](const Line& a, const Line& b) { return a.spans < b.spans; };
    if (!std::is_sorted(lines.begin(), lines.end(), by_spans)) {
        std::stable_sort(lines.begin(), lines.end(), by_spans);
    }
    return lines;
}

void Sweep::list_taps(const Line& line, const Span& last, std::vector<Tap>& taps) const {
    auto extend = [](Tap tap, const AxisPlan& axis, const Span& span, Index step) {
        return Tap{tap.cell * axis.window + span.first_cell + step * axis.cell_step,
                   tap.offset * axis.sources + step * axis.source_step};
    };
    const Span& first = axes[0].spans[line.spans.first];
    const Span& second = axes[1].spans[line.spans.second];
    taps.clear();
    for (Index i = 0; i < first.cells; ++i) {
        for (Index j = 0; j < second.cells; ++j) {
            Tap row = extend(extend({0, 0}, axes[0], first, i), axes[1], second, j);
            for (Index k = 0; k < last.cells; ++k) taps.push_back(extend(row, axes[2], last, k));
        }
    }
}

Pixel Sweep::list_rows(Index line, std::vector<Tap>& rows) const {
    Line found = line_at(line);
    list_taps(found, {0, 1, {}}, rows);
    return found.start;
}

void Sweep::visit(Index begin, Index end, const std::function<void(const Piece&)>& visitor) const {
    std::vector<Line> lines = sorted_lines(begin, end);
    std::vector<Tap> taps;
    Pixel pixels[piece_pixels];
    for (auto first = lines.begin(), last = first; first != lines.end(); first = last) {
        while (last != lines.end() && last->spans == first->spans) ++last;
        for (const Span& span : axes[2].spans) {
            list_taps(*first, span, taps);
            Index count = 0;
            for (auto line = first; line != last; ++line) {
                Pixel start = line->start;
                for (Pixel pixel : span.pixels) {
                    pixels[count++] = {start.target + pixel.target, start.source + pixel.source};
                    if (count < piece_pixels) continue;
                    visitor({taps, pixels, count});
                    count = 0;
                }
            }
            if (count > 0) visitor({taps, pixels, count});
        }
    }
}

}  // namespace renom
