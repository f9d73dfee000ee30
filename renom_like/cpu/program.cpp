#include "program.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>

namespace renom {
namespace {

Index size_of(const Index* shape, Index rank) {
    return std::accumulate(shape, shape + rank, Index(1), std::multiplies<Index>());
}

// The addresses of a view's first byte, and of the one after its last. It must not be empty.
std::pair<Index, Index> extent(const View& view, Index element_bytes) {
    Index bytes = view.holds_bools ? 1 : element_bytes;
    Index low = reinterpret_cast<Index>(view.data.address), high = low + bytes;
    for (Index axis = 0; axis < view.rank; ++axis) {
        Index reach = (view.shape[axis] - 1) * view.strides[axis] * bytes;
        (reach < 0 ? low : high) += reach;
    }
    return {low, high};
}

}  // namespace

Index Walk::size() const { return size_of(shape, rank); }

bool Walk::broadcast(Index inputs) {
    rank = 0;
    for (const View& view : views) rank = std::max(rank, view.rank);
    std::fill_n(shape, rank, 1);
    std::iota(order, order + rank, 0);
    for (View& view : views) {
        for (Index axis = rank - 1, own = view.rank - 1; axis >= 0; --axis, --own) {
            Index length = own < 0 ? 1 : view.shape[own];
            view.strides[axis] = length == 1 ? 0 : view.strides[own];
            view.shape[axis] = length;
            if (shape[axis] == 1) shape[axis] = length;
            if (length != 1 && length != shape[axis]) return false;
        }
        view.rank = rank;
    }
    return std::all_of(views.begin() + inputs, views.end(), [&](const View& view) {
        return std::equal(shape, shape + rank, view.shape);
    });
}

void Walk::follow_memory() {
    // Positive if axis a is the slower of the two, and zero if no view has both.
    auto compare = [&](Index a, Index b) {
        Index verdict = 0, largest = 0;
        for (const View& view : views) {
            if (!view.strides[a] || !view.strides[b]) continue;
            Index size = 1;
            for (Index axis = 0; axis < rank; ++axis) size *= view.strides[axis] ? shape[axis] : 1;
            if (size <= largest) continue;
            largest = size;
            verdict = std::abs(view.strides[a]) - std::abs(view.strides[b]);
        }
        return verdict;
    };
    for (Index next = 1; next < rank; ++next) {
        Index place = next;
        for (Index other = next - 1; other >= 0; --other) {
            Index verdict = compare(order[next], order[other]);
            if (verdict < 0) break;
            if (verdict > 0) place = other;
        }
        std::rotate(order + place, order + next, order + next + 1);
    }
}

bool Walk::overlaps(Index inputs, Index element_bytes) const {
    if (size() == 0) return false;
    for (auto output = views.begin() + inputs; output != views.end(); ++output) {
        auto [low, high] = extent(*output, element_bytes);
        for (auto other = views.begin(); other != output; ++other) {
            auto [other_low, other_high] = extent(*other, element_bytes);
            if (!other->data.address || other_high <= low || high <= other_low) continue;
            bool alike = other->data.address == output->data.address && !other->holds_bools &&
                         std::equal(other->strides, other->strides + rank, output->strides);
            if (!alike || other >= views.begin() + inputs) return true;
        }
    }
    return false;
}

View Walk::dense_view() const {
    View view{};
    view.rank = rank;
    std::copy_n(shape, rank, view.shape);
    for (Index i = rank - 1, stride = 1; i >= 0; stride *= shape[order[i--]]) {
        view.strides[order[i]] = stride;
    }
    return view;
}

void Walk::simplify() {
    // For each merged axis, its length and the axis that it takes its strides from.
    Index count = 0, lengths[most_axes], fastest[most_axes];
    for (Index i = 0; i < rank; ++i) {
        Index axis = order[i];
        if (shape[axis] == 1) continue;
        bool merges = count && std::all_of(views.begin(), views.end(), [&](const View& view) {
            return view.strides[fastest[count - 1]] == view.strides[axis] * shape[axis];
        });
        if (!merges) lengths[count++] = 1;
        lengths[count - 1] *= shape[axis];
        fastest[count - 1] = axis;
    }
    for (View& view : views) {
        Index strides[most_axes] = {};
        for (Index i = 0; i < count; ++i) strides[i] = view.strides[fastest[i]];
        std::copy_n(strides, most_axes, view.strides);
    }
    if (count == 0) lengths[count++] = 1;
    rank = count;
    std::copy_n(lengths, rank, shape);
}

}  // namespace renom
