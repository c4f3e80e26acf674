// The streams and devices of ATen's header of this name, without its library handles. See c10/cuda/CUDAStream.h.
#pragma once

#include <c10/cuda/CUDAStream.h>

#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#endif

namespace at {
namespace cuda {
inline namespace onestream_v2 {

inline bool is_available() { return c10::cuda::device_count() > 0; }
inline int64_t getNumGPUs() { return c10::cuda::device_count(); }

// These need the CUDA runtime's header, and code that calls them links that runtime.
#ifdef CUDART_VERSION
inline cudaDeviceProp *getDeviceProperties(DeviceIndex device) {
  static std::mutex mutex;
  static auto &known = *new std::map<DeviceIndex, cudaDeviceProp>;
  if (device == -1) device = c10::cuda::current_device();
  std::lock_guard<std::mutex> lock(mutex);
  if (!known.count(device)) {
    cudaDeviceProp properties;
    if (cudaError_t status = cudaGetDeviceProperties(&properties, device)) throw Error(cudaGetErrorString(status));
    known[device] = properties;
  }
  return &known[device];
}

inline cudaDeviceProp *getCurrentDeviceProperties() { return getDeviceProperties(-1); }
inline int warp_size() { return getCurrentDeviceProperties()->warpSize; }
#endif

}  // namespace onestream_v2
}  // namespace cuda
}  // namespace at
