// c10's CUDA streams, over onestream. Code written for PyTorch's header of this name compiles unchanged.
//
// Everything is in inline namespaces of our own, so no symbol clashes with a real libtorch in the process.
// One source file uses either these headers or PyTorch's.
#pragma once

#include <onestream.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <ostream>
#include <stdexcept>
#include <tuple>

typedef struct CUstream_st *cudaStream_t;

namespace c10 {
inline namespace onestream_v1 {

using DeviceIndex = int8_t;
using StreamId = int64_t;

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class DeviceType : int8_t { CUDA = 1 };
constexpr DeviceType kCUDA = DeviceType::CUDA;

class Device {
 public:
  Device(DeviceType, DeviceIndex index = -1) : index_(index) {}
  DeviceType type() const { return kCUDA; }
  DeviceIndex index() const { return index_; }
  bool is_cuda() const { return true; }
  bool operator==(const Device &other) const { return index_ == other.index_; }
  bool operator!=(const Device &other) const { return index_ != other.index_; }

 private:
  DeviceIndex index_;
};

}  // namespace onestream_v1

namespace cuda {
inline namespace onestream_v1 {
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

}  // namespace onestream_detail

// Unlike PyTorch's, it keeps its stream alive, and two from the pool are never the same queue.
class CUDAStream {
 public:
  // Takes over the reference.
  explicit CUDAStream(onestream_stream *reference) : reference_(reference, onestream_stream_release) {}
  const onestream_stream *onestream() const { return reference_.get(); }

  StreamId id() const { return static_cast<StreamId>(ask<uint64_t>(onestream_stream_id)); }
  cudaStream_t stream() const { return static_cast<cudaStream_t>(ask<void *>(onestream_stream_raw)); }
  operator cudaStream_t() const { return stream(); }
  DeviceType device_type() const { return kCUDA; }
  Device device() const { return Device(kCUDA, device_index()); }
  int priority() const { return ask<int32_t>(onestream_stream_priority); }
  bool query() const { return ask<bool>(onestream_stream_query); }
  void synchronize() const { onestream_detail::check(onestream_stream_synchronize(onestream())); }
  bool operator==(const CUDAStream &other) const { return id() == other.id(); }
  bool operator!=(const CUDAStream &other) const { return id() != other.id(); }

  DeviceIndex device_index() const {
    const onestream_backend *backend = nullptr;
    return static_cast<DeviceIndex>(onestream_detail::get<int32_t>(onestream_stream_device, onestream(), &backend));
  }

  // The least and the greatest.
  static std::tuple<int, int> priority_range(DeviceIndex device = -1) {
    int32_t least = 0, greatest = 0;
    onestream_detail::check(onestream_priority_range(onestream_detail::backend(), device, &least, &greatest));
    return {least, greatest};
  }

 private:
  template <class Result, class Function>
  Result ask(Function function) const {
    return onestream_detail::get<Result>(function, onestream());
  }

  std::shared_ptr<onestream_stream> reference_;
};

namespace onestream_detail {
template <class Function, class... Arguments>
CUDAStream stream(Function function, Arguments... arguments) {
  return CUDAStream(get<onestream_stream *>(function, backend(), arguments...));
}
}  // namespace onestream_detail

inline CUDAStream getCurrentCUDAStream(DeviceIndex device = -1) { return onestream_detail::stream(onestream_get_current_stream, device); }

inline CUDAStream getDefaultCUDAStream(DeviceIndex device = -1) { return onestream_detail::stream(onestream_default_stream, device); }

inline void setCurrentCUDAStream(const CUDAStream &stream) { onestream_detail::check(onestream_set_current_stream(stream.onestream())); }

// As in PyTorch, the priority is clamped to the device's range, and the raw handle stays valid for good.
inline CUDAStream getStreamFromPool(const int priority, DeviceIndex device = -1) {
  const auto range = CUDAStream::priority_range(device);
  const int clamped = std::max(std::get<1>(range), std::min(priority, std::get<0>(range)));
  CUDAStream stream = onestream_detail::stream(onestream_stream_create, device, clamped, 0u);
  onestream_detail::check(onestream_stream_keep(stream.onestream()));
  return stream;
}

inline CUDAStream getStreamFromPool(const bool isHighPriority = false, DeviceIndex device = -1) {
  return getStreamFromPool(isHighPriority ? INT32_MIN : 0, device);
}

inline CUDAStream getStreamFromExternal(cudaStream_t stream, DeviceIndex device) {
  return onestream_detail::stream(onestream_stream_adopt, device, stream, nullptr, nullptr);
}

inline std::ostream &operator<<(std::ostream &out, const CUDAStream &stream) {
  return out << "stream " << stream.id() << " on device cuda:" << static_cast<int>(stream.device_index());
}

}  // namespace onestream_v1
}  // namespace cuda
}  // namespace c10

namespace at {
using namespace c10;
namespace cuda {
using namespace c10::cuda;
}
}  // namespace at

template <>
struct std::hash<c10::cuda::CUDAStream> {
  size_t operator()(const c10::cuda::CUDAStream &stream) const { return std::hash<c10::StreamId>{}(stream.id()); }
};
