// cuDNN's batch normalization.
#include "legacy.h"

using namespace cudasim;
using namespace cudasim::cudnn;

namespace {

// The largest batches: cuDNN's own check for inference, and PyTorch's limits for training.
constexpr int most_in_inference = 65535;

int most_in_training(cudnnBatchNormMode_t mode) {
  return mode == CUDNN_BATCHNORM_PER_ACTIVATION ? 131070 : 880801;
}

cudnnTensorStruct derived(const cudnnTensorStruct& x, cudnnBatchNormMode_t mode) {
  CUDNN_REQUIRE(unsigned(mode) <= CUDNN_BATCHNORM_SPATIAL_PERSISTENT,
                "%d is no batch normalization mode", mode);
  Sizes sizes = x.sizes;
  sizes[0] = 1;
  if (mode != CUDNN_BATCHNORM_PER_ACTIVATION) std::fill(sizes.begin() + 2, sizes.end(), 1);
  cudnnTensorStruct tensor;
  set_packed_tensor(&tensor, x.type == CUDNN_DATA_DOUBLE ? x.type : CUDNN_DATA_FLOAT, sizes);
  return tensor;
}

struct Moments {
  Values mean, variance;
};

struct Normalization {
  StridedArray x, layout;  // `layout` is that of every parameter and statistic.
  double epsilon;
  int64_t features, run, samples;  // `run` consecutive elements of x belong to one feature.

  Normalization(cudnnBatchNormMode_t mode, const cudnnTensorStruct* x_tensor, const void* x_data,
                const cudnnTensorStruct* parameters, double epsilon, int most)
      : x(image("x", x_tensor, x_data)),
        layout(operand("the parameters", parameters, nullptr)),
        epsilon(epsilon),
        features(layout.count()),
        run(count_from(x, 1) / features),
        samples(x.count() / features) {
    cudnnTensorStruct expected = derived(*x_tensor, mode);
    CUDNN_REQUIRE(parameters->sizes == expected.sizes && parameters->type == expected.type,
                  "the parameters lack the dimensions or the data type that "
                  "cudnnDeriveBNTensorDescriptor gives");
    for (size_t i = 0; i < expected.sizes.size(); ++i) {
      CUDNN_SUPPORTED(expected.sizes[i] == 1 || parameters->strides[i] == expected.strides[i],
                      "the parameters are not packed");
    }
    CUDNN_REQUIRE(epsilon >= CUDNN_BN_MIN_EPSILON, "epsilon is %g", epsilon);
    CUDNN_SUPPORTED(x_tensor->sizes[0] <= most, "this call takes batches of at most %d", most);
  }

  StridedArray parameter(const char* name, const void* pointer) const {
    return {name, pointer, layout.format, layout.alignment, layout.axes};
  }

  // Two statistics, of which both or neither are given.
  Arrays pair(const char* name, const void* pointer, const char* other_name,
              const void* other) const {
    CUDNN_REQUIRE(!pointer == !other, "only one of %s and %s is null", name, other_name);
    return {or_absent(parameter(name, pointer)), or_absent(parameter(other_name, other))};
  }

  // Calls visit(element, feature) for each element of x.
  template <class Visit>
  void for_each(Visit&& visit) const {
    for (int64_t i = 0; i < samples * features;) {
      for (int64_t feature = 0; feature < features; ++feature) {
        for (int64_t end = i + run; i < end; ++i) visit(i, feature);
      }
    }
  }

  Moments moments(const Values& values) const {
    Values mean(features), variance(features);
    for_each([&](int64_t i, int64_t f) { mean[f] += values[i]; });
    for (double& sum : mean) sum /= samples;
    for_each([&](int64_t i, int64_t f) { variance[f] += std::pow(values[i] - mean[f], 2); });
    for (double& sum : variance) sum /= samples;
    return {mean, variance};
  }

  Values inverse_deviation(Values variance) const {
    for (double& value : variance) value = 1 / std::sqrt(value + epsilon);
    return variance;
  }

  Values standardized(Values values, const Values& mean, const Values& inverse) const {
    for_each([&](int64_t i, int64_t f) { values[i] = (values[i] - mean[f]) * inverse[f]; });
    return values;
  }

  Values forward(const Values& input, const Moments& moments, const StridedArray& scale,
                 const StridedArray& bias) const {
    Values y = standardized(input, moments.mean, inverse_deviation(moments.variance));
    Values factors = values_of(scale), terms = values_of(bias);
    for_each([&](int64_t i, int64_t f) { y[i] = y[i] * factors[f] + terms[f]; });
    return y;
  }
};

// The old value is read even if the factor is 1, as the header's formula has it.
void update(const StridedArray& running, const Values& batch, double correction, double factor) {
  Values values = values_of(running);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = values[i] * (1 - factor) + batch[i] * correction * factor;
  }
  assign(running, values);
}

}  // namespace

cudnnStatus_t cudnnDeriveBNTensorDescriptor(cudnnTensorDescriptor_t result,
                                            cudnnTensorDescriptor_t x, cudnnBatchNormMode_t mode) {
  return set_entry(__func__, result, [&] { *result = derived(usable(x), mode); });
}

cudnnStatus_t cudnnBatchNormalizationForwardInference(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void* alpha, const void* beta,
    cudnnTensorDescriptor_t x_tensor, const void* x_data, cudnnTensorDescriptor_t y_tensor,
    void* y_data, cudnnTensorDescriptor_t parameters, const void* scale_data, const void* bias_data,
    const void* mean_data, const void* variance_data, double epsilon) {
  return compute_entry(__func__, handle, [&] {
    Normalization norm(mode, x_tensor, x_data, parameters, epsilon, most_in_inference);
    StridedArray y = image("y", y_tensor, y_data);
    require_alike(norm.x, y);
    StridedArray scale = norm.parameter("bnScale", scale_data);
    StridedArray bias = norm.parameter("bnBias", bias_data);
    StridedArray mean = norm.parameter("estimatedMean", mean_data);
    StridedArray variance = norm.parameter("estimatedVariance", variance_data);
    Blend blend(alpha, beta, y.format);
    launch(handle, {norm.x, scale, bias, mean, variance}, {y}, [=] {
      Moments moments{values_of(mean), values_of(variance)};
      blend.store(y, norm.forward(values_of(norm.x), moments, scale, bias));
    });
  });
}

cudnnStatus_t cudnnBatchNormalizationForwardTraining(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void* alpha, const void* beta,
    cudnnTensorDescriptor_t x_tensor, const void* x_data, cudnnTensorDescriptor_t y_tensor,
    void* y_data, cudnnTensorDescriptor_t parameters, const void* scale_data, const void* bias_data,
    double factor, void* running_mean, void* running_variance, double epsilon, void* saved_mean,
    void* saved_inverse) {
  return compute_entry(__func__, handle, [&] {
    Normalization norm(mode, x_tensor, x_data, parameters, epsilon, most_in_training(mode));
    StridedArray y = image("y", y_tensor, y_data);
    require_alike(norm.x, y);
    StridedArray scale = norm.parameter("bnScale", scale_data);
    StridedArray bias = norm.parameter("bnBias", bias_data);
    Arrays running =
        norm.pair("resultRunningMean", running_mean, "resultRunningVariance", running_variance);
    Arrays saved = norm.pair("resultSaveMean", saved_mean, "resultSaveInvVariance", saved_inverse);
    Blend blend(alpha, beta, y.format);
    launch(handle, {norm.x, scale, bias}, {y, running[0], running[1], saved[0], saved[1]}, [=] {
      Values x = values_of(norm.x);
      Moments moments = norm.moments(x);
      blend.store(y, norm.forward(x, moments, scale, bias));
      update(running[0], moments.mean, 1, factor);
      update(running[1], moments.variance, norm.samples / (norm.samples - 1.0), factor);
      assign(saved[0], moments.mean);
      assign(saved[1], norm.inverse_deviation(moments.variance));
    });
  });
}

cudnnStatus_t cudnnBatchNormalizationBackward(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void* data_alpha, const void* data_beta,
    const void* parameter_alpha, const void* parameter_beta, cudnnTensorDescriptor_t x_tensor,
    const void* x_data, cudnnTensorDescriptor_t dy_tensor, const void* dy_data,
    cudnnTensorDescriptor_t dx_tensor, void* dx_data, cudnnTensorDescriptor_t parameters,
    const void* scale_data, void* dscale_data, void* dbias_data, double epsilon,
    const void* saved_mean, const void* saved_inverse) {
  return compute_entry(__func__, handle, [&] {
    Normalization norm(mode, x_tensor, x_data, parameters, epsilon, most_in_training(mode));
    StridedArray dy = image("dy", dy_tensor, dy_data), dx = image("dx", dx_tensor, dx_data);
    require_same_strides(norm.x, dy);
    require_same_strides(norm.x, dx);
    StridedArray scale = norm.parameter("bnScale", scale_data);
    StridedArray dscale = norm.parameter("dBnScaleResult", dscale_data);
    StridedArray dbias = norm.parameter("dBnBiasResult", dbias_data);
    Arrays saved = norm.pair("savedMean", saved_mean, "savedInvVariance", saved_inverse);
    Blend data_blend(data_alpha, data_beta, dx.format);
    Blend parameter_blend(parameter_alpha, parameter_beta, dx.format);
    launch(handle, {norm.x, dy, scale, saved[0], saved[1]}, {dx, dscale, dbias}, [=] {
      Values x = values_of(norm.x), mean = values_of(saved[0]), inverse = values_of(saved[1]);
      if (mean.empty()) {
        Moments moments = norm.moments(x);
        mean = moments.mean;
        inverse = norm.inverse_deviation(moments.variance);
      }
      x = norm.standardized(std::move(x), mean, inverse);
      Values gradient = values_of(dy), factors = values_of(scale);
      Values products(norm.features), sums(norm.features);
      norm.for_each([&](int64_t i, int64_t f) {
        products[f] += gradient[i] * x[i];
        sums[f] += gradient[i];
      });
      norm.for_each([&](int64_t i, int64_t f) {
        gradient[i] -= (sums[f] + x[i] * products[f]) / norm.samples;
        gradient[i] *= factors[f] * inverse[f];
      });
      data_blend.store(dx, gradient);
      parameter_blend.store(dscale, products);
      parameter_blend.store(dbias, sums);
    });
  });
}
