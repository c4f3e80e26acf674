// c10's functions on CUDA devices, over onestream. See CUDAStream.h.
#pragma once

#include <c10/core/Device.h>
#include <onestream.h>

namespace c10 {
inline namespace onestream_v2 {
namespace onestream_detail {

inline void check(onestream_status status) {
  if (status != ONESTREAM_OK) throw Error(onestream_last_error());
}

// Calls a function whose last argument is its result.
template <class Result, class Function, class... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

inline const onestream_backend *backend() {
  static const auto *const cuda = get<const onestream_backend *>(onestream_backend_open, "cuda");
  return cuda;
}

inline DeviceIndex cuda_index(Device device) {
  if (!device.is_cuda()) throw Error(device.str() + " is no CUDA device");
  return device.index();
}

}  // namespace onestream_detail
}  // namespace onestream_v2

namespace cuda {
inline namespace onestream_v2 {

// As in c10, it is 0 without a driver.
inline DeviceIndex device_count() noexcept {
  const onestream_backend *cuda = nullptr;
  int32_t count = 0;
  return onestream_backend_open("cuda", &cuda) || onestream_device_count(cuda, &count) ? 0 : static_cast<DeviceIndex>(count);
}

inline DeviceIndex current_device() {
  return static_cast<DeviceIndex>(onestream_detail::get<int32_t>(onestream_get_device, onestream_detail::backend()));
}

inline void set_device(DeviceIndex device) { onestream_detail::check(onestream_set_device(onestream_detail::backend(), device)); }

inline void device_synchronize() { onestream_detail::check(onestream_device_synchronize(onestream_detail::backend(), ONESTREAM_CURRENT_DEVICE)); }

}  // namespace onestream_v2
}  // namespace cuda
}  // namespace c10
