// All the kernels. Each file may use those above it.

#include "vectors.h"
#include "parts.h"
#include "matrices.h"
#include "lookahead.h"
#include "epilogue.h"
#include "tile.h"
#include "packing.h"
#include "panels.h"
#include "matmul.h"
#include "shares.h"
#include "filter.h"
#include "direct.h"
#include "direct_filter_gradient.h"
#include "pointwise.h"
#include "depthwise_sliding.h"
#include "depthwise.h"
#include "winograd_transforms.h"
#include "winograd_patches.h"
#include "winograd.h"
#include "winograd_filter_gradient.h"
#include "convolution.h"
#include "elementwise.h"
#include "optimizers.h"

constexpr Kernels table = {
    convolution,
    convolution_backward_data,
    convolution_backward_filter,
    matmul,
    pack_matrix,
    matmul_packed,
    transpose,
    relu,
    relu_backward,
    update,
};
