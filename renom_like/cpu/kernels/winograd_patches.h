// The patches that cover a batch of images, and their way into the 36 planes and back.

// A batch of images, and how far before a patch's corner its part of them starts.
struct PatchImages {
    Real* data;
    Index height, width, channels, top, left;
};

// The patches that cover the targets of a 3x3 convolution.
struct PatchGeometry {
    Index images, down, across, count;
    PatchImages sources, targets;

    PatchGeometry(const Geometry& geometry, Direction direction, Batch source, Batch target) {
        Axis y = oriented(geometry.axes[1], direction), x = oriented(geometry.axes[2], direction);
        sources = {source.data, y.input, x.input, source.channels, y.before, x.before};
        targets = {target.data, y.output, x.output, target.channels, 0, 0};
        images = geometry.images;
        down = divide_up(y.output, patch_size);
        across = divide_up(x.output, patch_size);
        count = images * down * across;
    }

    // The addresses of a patch's pixels. Those beyond the image are set to `outside`.
    template <int size>
    OUT_OF_LINE void locate(Index patch, const PatchImages& batch, Real* outside,
                            Real** __restrict pixels) const {
        Index band = patch / across, image = band / down;
        Index top = band % down * patch_size - batch.top;
        Index left = patch % across * patch_size - batch.left;
        Real* data = batch.data;
        Index channels = batch.channels, line = batch.width * channels;
        Index corner = (image * batch.height + top) * line + left * channels;
        for (Index i = 0; i < size; ++i) {
            // A negative number is a very large one without its sign.
            size_t width = size_t(top + i) < size_t(batch.height) ? batch.width : 0;
            for (Index j = 0; j < size; ++j) {
                bool inside = size_t(left + j) < width;
                pixels[i * size + j] = inside ? data + corner + i * line + j * channels : outside;
            }
        }
    }

    // About what patches `begin` to `end` touch. A row of patches needs all of its lines from the
    // start, so this runs one row ahead.
    Stream stream(const PatchImages& batch, Index begin, Index end, Index steps) const {
        Index size = images * batch.height * batch.width * batch.channels;
        return Stream::share_of(batch.data, size, begin + across, end + across, count, steps);
    }
};

// One matrix for each plane. The columns are cut into strips, and all the planes of one strip lie
// together, so that a product over them reads straight through memory.
class Planes {
public:
    const Index strip, plane_stride;

    // The 36 planes are written side by side. An odd number of cache lines between them spreads
    // them over the cache's sets, where a power of two would put them all into one.
    Planes(Index rows, Index columns, Index strip)
        : strip(strip),
          plane_stride((divide_up(rows * strip, line_elements) | 1) * line_elements),
          data(divide_up(columns, strip) * strip_size()) {}

    Index strip_size() const { return planes * plane_stride; }

    Real* at(Index plane, Index row, Index column) const {
        return data + column / strip * strip_size() + plane * plane_stride + row * strip +
               column % strip;
    }

private:
    Scratch<Real> data;
};

// Transforms patches `begin` to `end` into the rows of `result` from `first_row` on.
template <class Rule>
OUT_OF_LINE void spread_patches(const PatchGeometry& patches, Index begin, Index end,
                                const PatchImages& images, const Planes& result, Index first_row) {
    std::vector<Real> zeros(images.channels);
    Real* pixels[Rule::inputs * Rule::inputs];
    Index stride = result.plane_stride;
    for (Index patch = begin; patch < end; ++patch) {
        patches.locate<Rule::inputs>(patch, images, zeros.data(), pixels);
        for_each_part(images.channels, [&](Index channel, auto part) INLINED {
            Real* place = result.at(0, first_row + patch - begin, channel);
            transform_square<Rule>([&](int i) INLINED { return part.read(pixels[i] + channel); },
                                   [&](int, Vector value)
                                       INLINED { store(place, value), place += stride; });
        });
    }
}

// Transforms one panel of `products` back into a band of channels of patches `begin` to `end`.
OUT_OF_LINE void collect_patches(const PatchGeometry& patches, Index begin, Index end,
                                 const Planes& products, Index first_channel, Index channels,
                                 const Finish& finish) {
    Real* pixels[patch_size * patch_size];
    const Real* row = products.at(0, 0, 0);
    Index stride = products.plane_stride;
    for (Index patch = begin; patch < end; ++patch, row += panel_width) {
        patches.locate<patch_size>(patch, patches.targets, nullptr, pixels);
        for_each_part(channels, [&](Index column, auto part) INLINED {
            Index channel = first_channel + column;
            VectorEpilogue<decltype(part)> epilogue(finish, channel, part);
            transform_square<Collect<patch_size>>(
                [&](int plane) INLINED { return load(row + plane * stride + column); },
                [&](int i, Vector value) INLINED {
                    if (!pixels[i]) return;
                    part.write(pixels[i] + channel, epilogue(value, pixels[i] + channel));
                });
        });
    }
}
