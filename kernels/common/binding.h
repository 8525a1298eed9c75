// Turns PyTorch tensors into checked views, and makes the tensors that a call returns.
#pragma once

#include <c10/util/Exception.h>  // the stable ABI cannot raise IndexError or OutOfMemoryError
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "views.h"

// Weak, so that a library also loads into a PyTorch without CUDA, where it can still refuse
// arguments and be traced.
extern "C" __attribute__((weak, visibility("default"))) AOTITorchError
aoti_torch_get_current_cuda_stream(int32_t device_index, void** stream);

namespace kg {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

// A size that `Call` accepts whatever it is.
constexpr int64_t kAnySize = -1;

__attribute__((used)) inline void fail(const char* cause) { throw std::runtime_error(cause); }

inline bool is_floating(ScalarType type) {
  return type == ScalarType::Float || type == ScalarType::Half || type == ScalarType::BFloat16;
}

// One call of an operator: its name for messages, and the tensor that decides its device.
class Call : public Scratch {
 public:
  using Shape = torch::headeronly::IntHeaderOnlyArrayRef;

  Call(const char* op, const Tensor& first) : op_(op), first_(first) {}

  // Reaches Python as RuntimeError in every PyTorch, which other C++ exceptions do not.
  [[noreturn]] void refuse(const std::string& cause) const {
    throw std::runtime_error(std::string(op_) + ": " + cause);
  }

  // The axis of the first tensor that `dim` names. As in PyTorch, a scalar answers to 0 and -1.
  int64_t axis(int64_t dim) const {
    const int64_t rank = std::max<int64_t>(first_.dim(), 1);
    TORCH_CHECK_INDEX(-rank <= dim && dim < rank, op_, ": dim ", dim, " is out of range for ",
                      first_.dim(), " dimensions");
    return dim < 0 ? dim + rank : dim;
  }

  void expect(const char* name, const Tensor& t, Shape shape,
              ScalarType dtype = ScalarType::Float) const {
    if (t.scalar_type() != dtype) {
      refuse(std::string(name) + " must have dtype " + toString(dtype) + ", not " +
             toString(t.scalar_type()));
    }
    bool fits = t.dim() == static_cast<int64_t>(shape.size());
    for (size_t i = 0; fits && i < shape.size(); ++i) {
      fits = shape[i] == kAnySize || shape[i] == t.size(i);
    }
    if (!fits) {
      refuse(std::string(name) + " must have shape " + spell(shape) + ", not " + spell(t.sizes()));
    }
    if (t.is_cuda() != first_.is_cuda() || t.get_device_index() != first_.get_device_index()) {
      refuse(std::string(name) + " must be on the same device as the first argument");
    }
  }

  Dtype floating(const char* name, const Tensor& t) const {
    return floating(name, t.scalar_type());
  }

  Dtype floating(const char* name, ScalarType type) const {
    if (type == ScalarType::Float) return Dtype::kFloat32;
    if (type == ScalarType::Half) return Dtype::kFloat16;
    if (type == ScalarType::BFloat16) return Dtype::kBfloat16;
    refuse(std::string(name) + " must have dtype float32, bfloat16 or float16, not " +
           toString(type));
  }

  Vector vector(const char* name, const Tensor& t, int64_t size) const {
    expect(name, t, {size});
    return {data(t), t.size(0), t.stride(0)};
  }

  Matrix matrix(const char* name, const Tensor& t, int64_t rows, int64_t cols) const {
    expect(name, t, {rows, cols});
    return {data(t), t.size(0), t.size(1), t.stride(0), t.stride(1)};
  }

  Cube cube(const char* name, const Tensor& t, int64_t rows, int64_t layers, int64_t cols) const {
    expect(name, t, {rows, layers, cols});
    return {data(t), t.size(0), t.size(1), t.size(2), t.stride(0), t.stride(1), t.stride(2)};
  }

  // For tensors that the forward pass wrote and the backward pass reads without strides.
  template <typename T>
  const T* saved(const char* name, const Tensor& t, Shape shape, ScalarType dtype) const {
    expect(name, t, shape, dtype);
    if (!t.is_contiguous()) refuse(std::string(name) + " must be contiguous");
    return static_cast<const T*>(t.const_data_ptr());
  }

  // Makes the arguments' GPU current until the call ends, and returns its current stream.
  Stream enter_gpu() {
    if (!first_.is_cuda()) refuse("the tensors must be on a CUDA device");
    guard_.emplace(first_.get_device_index());
    Stream stream = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(first_.get_device_index(), &stream));
    return stream;
  }

  // Not `new_empty`, which looks its operator up by name at each call.
  Tensor empty(Shape shape, ScalarType dtype = ScalarType::Float) const {
    int64_t few[8];  // which spare the usual call an allocation
    std::vector<int64_t> many(shape.size() > std::size(few) ? shape.size() : 0);
    int64_t* strides = many.empty() ? few : many.data();
    for (int64_t i = std::ssize(shape) - 1, stride = 1; i >= 0; --i) {
      strides[i] = stride;
      stride *= std::max<int64_t>(shape[i], 1);
    }
    int32_t device_type;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(first_.get(), &device_type));
    const auto type = torch::stable::detail::to<int32_t>(torch::stable::detail::from(dtype));
    AtenTensorHandle made;
    const AOTITorchError status = aoti_torch_empty_strided(
        shape.size(), shape.data(), strides, type, device_type, first_.get_device_index(), &made);
    // The stable ABI does not return the cause. Callers that retry look for this type and these
    // words.
    TORCH_CHECK_WITH(OutOfMemoryError, status == AOTI_TORCH_SUCCESS, "CUDA out of memory. ", op_,
                     " could not allocate a ", toString(dtype), " tensor of shape ", spell(shape));
    return Tensor(made);
  }

  // A contiguous copy in `dtype`.
  Tensor copy(const Tensor& t, ScalarType dtype) const {
    const Tensor made = empty(t.sizes(), dtype);
    TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(made.get(), t.get(), /*non_blocking=*/false));
    return made;
  }

  void* take(int64_t bytes) override {
    return scratch_.emplace_back(empty({bytes}, ScalarType::Byte)).mutable_data_ptr();
  }

  static std::string spell(Shape sizes) {
    std::string text;
    for (int64_t size : sizes) {
      text += (text.empty() ? "" : ", ") + (size == kAnySize ? "any" : std::to_string(size));
    }
    return "(" + text + ")";
  }

 private:
  static const float* data(const Tensor& t) {
    return static_cast<const float*>(t.const_data_ptr());
  }

  const char* op_;
  const Tensor& first_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  std::vector<Tensor> scratch_;
};

// Where a kernel writes `t`: null when it is empty, which is how an unwanted output is passed.
template <typename T = float>
T* target(const Tensor& t) {
  return t.numel() ? static_cast<T*>(t.mutable_data_ptr()) : nullptr;
}

}  // namespace kg
