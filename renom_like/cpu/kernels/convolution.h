// Convolution's three directions, and the choice of a method for each.

Batch inputs_of(const Convolution& shape, Real* x) {
    const auto& [depth, height, width] = shape.geometry.axes;
    return {x, shape.geometry.images * depth.input * height.input * width.input, shape.channels};
}

// The inputs as the sources of a sweep, which may read only some of them.
Batch sources_of(const Convolution& shape, Real* x) {
    const auto& [depth, height, width] = shape.geometry.axes;
    bool is_unpadded = (height.output - 1) * height.stride < height.input;
    Batch batch = inputs_of(shape, x);
    if (shape.geometry.cells() == 1 && depth.input == 1 && depth.output == 1 && is_unpadded) {
        batch.skipping = shape.geometry.axes;
    }
    return batch;
}

Batch outputs_of(const Convolution& shape, Real* y) {
    const auto& [depth, height, width] = shape.geometry.axes;
    return {y, shape.geometry.images * depth.output * height.output * width.output, shape.filters};
}

void convolve(const Convolution& shape, Direction direction, Batch source, Real* w, Batch target,
              const Finish& finish) {
    Filter filter(shape, w, direction);
    if (is_pointwise(shape)) return pointwise_convolution(filter, source, target, finish);
    if (winograd_suits(shape.geometry, filter, direction)) {
        PatchGeometry patches(shape.geometry, direction, source, target);
        return WinogradConvolution(patches, filter, direction, finish).run();
    }
    Sweep sweep(shape.geometry, direction);
    if (is_depthwise(filter)) return depthwise_convolution(sweep, filter, source, target, finish);
    DirectConvolution(sweep, filter, source, target, finish).run();
}

void convolution(const Convolution& shape, Data x, Data w, const Epilogue& epilogue, Data y) {
    convolve(shape, Direction::forward, sources_of(shape, x), w, outputs_of(shape, y),
             {epilogue, y});
}

void convolution_backward_data(const Convolution& shape, Data dy, Data w, Data dx) {
    convolve(shape, Direction::backward, outputs_of(shape, dy), w, inputs_of(shape, dx), {});
}

void convolution_backward_filter(const Convolution& shape, Data x_data, Data dy_data, Data dw) {
    Filter filter(shape, dw, Direction::forward);
    Batch x = sources_of(shape, x_data), dy = outputs_of(shape, dy_data);
    if (is_pointwise(shape)) return pointwise_filter_gradient(filter, x, dy);
    if (winograd_suits(shape.geometry, filter, Direction::forward)) {
        return winograd_filter_gradient({shape.geometry, Direction::forward, x, dy}, filter);
    }
    Sweep sweep(shape.geometry, Direction::forward);
    if (is_depthwise(filter)) return depthwise_filter_gradient(sweep, filter, x, dy);
    if (!turning_pays(filter, x, dy)) return DirectFilterGradient(sweep, filter, x, dy).run();
    Sweep backward(shape.geometry, Direction::backward);
    Filter turned(shape, dw, Direction::backward);
    DirectFilterGradient(backward, turned, dy, inputs_of(shape, x_data)).run();
}
