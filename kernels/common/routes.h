// Lets a binding replace PyTorch's CUDA kernels of some ATen operators, for batch-invariant mode.
// A routed call then never enters Python.
#pragma once

#include "binding.h"

namespace kg {

struct Route {
  const char* name;       // in ATen
  const char* signature;  // with the types of ATen's schema
  void (*run)(StableIValue* stack, uint64_t arguments, uint64_t results);
};

// Refuses a dtype that the mode has no kernel for.
inline void require_kernel(const char* what, ScalarType type) {
  if (is_floating(type)) return;
  throw std::runtime_error(std::string("batch-invariant mode has no ") + what + " for " +
                           (type == ScalarType::Double ? "float64" : toString(type)) +
                           ", only for float32, bfloat16 and float16. Put this call inside "
                           "`with set_batch_invariant_mode(False):`");
}

// Runs the kernel that PyTorch had before the mode replaced it, which ops/_originals.py keeps. An
// error there loses its type and its message, so check the arguments first.
template <typename... Results, typename... Arguments>
std::tuple<Results...> call_original(const std::string& name, const char* overload,
                                     const Arguments&... arguments) {
  StableIValue stack[]{torch::stable::detail::from(arguments)...};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher(("kernelgate_original::" + name).c_str(), overload,
                                               stack, TORCH_ABI_VERSION));
  return torch::stable::detail::unbox_to_tuple<Results...>(stack);
}

// The caller holds the mode's lock.
template <const auto& kRoutes>
void set_routes(bool on) {
  using torch::stable::detail::StableLibrary;
  static std::optional<StableLibrary> replaced;
  replaced.reset();  // which restores the kernels that were there before
  if (!on) return;
  replaced.emplace(StableLibrary::Kind::IMPL, "aten", "CUDA", "kernelgate/routes.h", __LINE__);
  for (const Route& route : kRoutes) replaced->impl(route.name, route.run);
}

// Adds the operator `set_routes` to `library`, and each route under its ATen name.
template <const auto& kRoutes>
void define_routes(torch::stable::detail::StableLibrary& library) {
  library.def("set_routes(bool on) -> ()").impl("set_routes", TORCH_BOX(&set_routes<kRoutes>));
  for (const Route& route : kRoutes) {
    library.def((std::string(route.name) + route.signature).c_str()).impl(route.name, route.run);
  }
}

}  // namespace kg
