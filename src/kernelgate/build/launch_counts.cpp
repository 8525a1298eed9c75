// Counts the launches of each kernel of one library, while a checked call runs.
//
// The linker's --wrap sends the library's own calls of the CUDA runtime here. So no profiler is
// needed. At any other time a launch only tests one flag. No CUDA header is included, which keeps
// this file quick to compile and the same for every toolkit.
#include <stdint.h>
#include <stdlib.h>

struct Kernel {  // launch_counts.py reads these fields
  Kernel* next;
  const char* name;
  uint64_t launches;
};

namespace {

struct Dim3 {
  unsigned x, y, z;
};

// A kernel is known by the address of its host function, and from CUDA 13 on also by a handle.
struct Alias {
  Alias* next;
  const void* address;
  Kernel* kernel;
};

constexpr uintptr_t kBuckets = 1021;
Alias* aliases[kBuckets];
Kernel* kernels;
bool counting;

Alias** bucket(const void* address) {
  return &aliases[reinterpret_cast<uintptr_t>(address) % kBuckets];
}

Kernel* find(const void* address) {
  Alias* alias = __atomic_load_n(bucket(address), __ATOMIC_ACQUIRE);
  while (alias && alias->address != address) alias = alias->next;
  return alias ? alias->kernel : nullptr;
}

template <typename Node>
Node* push(Node** list, Node value) {
  Node* node = static_cast<Node*>(malloc(sizeof(Node)));
  if (!node) return nullptr;
  *node = value;
  while (!__atomic_compare_exchange_n(list, &node->next, node, true, __ATOMIC_RELEASE,
                                      __ATOMIC_RELAXED)) {
  }
  return node;
}

void add_alias(const void* address, Kernel* kernel) {
  if (kernel && find(address) != kernel) push(bucket(address), Alias{nullptr, address, kernel});
}

template <typename Launch>
int counted(const void* address, Launch launch) {
  if (!__atomic_load_n(&counting, __ATOMIC_RELAXED)) return launch();
  const int status = launch();
  Kernel* kernel = status == 0 ? find(address) : nullptr;
  if (kernel) __atomic_fetch_add(&kernel->launches, 1, __ATOMIC_RELAXED);
  return status;
}

}  // namespace

// The real functions are weak, since each toolkit lacks some. A library calls only those it has.
// The wrappers are weak, so that a library may have its own.
#define WRAP(name, parameters)                        \
  int __real_##name parameters __attribute__((weak)); \
  __attribute__((weak)) int __wrap_##name parameters

#define WRAP_LAUNCH(name)                                                                        \
  WRAP(name, (const void* kernel, Dim3 grid, Dim3 block, void** args, size_t shared, void* s)) { \
    return counted(kernel, [&] { return __real_##name(kernel, grid, block, args, shared, s); }); \
  }

#define WRAP_LAUNCH_EX(name)                                                     \
  WRAP(name, (const void* config, const void* kernel, void** args)) {            \
    return counted(kernel, [&] { return __real_##name(config, kernel, args); }); \
  }

#define WRAP_GET_KERNEL(name)                               \
  WRAP(name, (const void** handle, const void* function)) { \
    const int status = __real_##name(handle, function);     \
    if (status == 0) add_alias(*handle, find(function));    \
    return status;                                          \
  }

extern "C" {

__attribute__((visibility("default"))) Kernel* kernelgate_kernels() { return kernels; }

__attribute__((visibility("default"))) void kernelgate_count(bool on) {
  __atomic_store_n(&counting, on, __ATOMIC_RELAXED);
}

void __real___cudaRegisterFunction(void**, const char*, char*, const char*, int, void*, void*,
                                   void*, void*, int*);

__attribute__((weak)) void __wrap___cudaRegisterFunction(void** binary, const char* function,
                                                         char* device_function, const char* name,
                                                         int limit, void* thread, void* block,
                                                         void* block_size, void* grid_size,
                                                         int* warp_size) {
  // An instantiation that several files share is registered by each of them.
  if (!find(function)) add_alias(function, push(&kernels, Kernel{nullptr, name, 0}));
  __real___cudaRegisterFunction(binary, function, device_function, name, limit, thread, block,
                                block_size, grid_size, warp_size);
}

WRAP_GET_KERNEL(__cudaGetKernel)
WRAP_GET_KERNEL(cudaGetKernel)
WRAP_LAUNCH(__cudaLaunchKernel)
WRAP_LAUNCH(__cudaLaunchKernel_ptsz)
WRAP_LAUNCH(cudaLaunchKernel)
WRAP_LAUNCH(cudaLaunchKernel_ptsz)
WRAP_LAUNCH(cudaLaunchCooperativeKernel)
WRAP_LAUNCH(cudaLaunchCooperativeKernel_ptsz)
WRAP_LAUNCH_EX(cudaLaunchKernelExC)
WRAP_LAUNCH_EX(cudaLaunchKernelExC_ptsz)

}  // extern "C"
