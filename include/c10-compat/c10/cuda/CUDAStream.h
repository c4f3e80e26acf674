// c10's CUDA streams, over onestream, for code that has no libtorch. Code that includes PyTorch's tensors does not
// need these headers: onestream sets PyTorch's own current stream.
//
// Everything is in inline namespaces of our own, so no symbol clashes with a real libtorch in the process.
// One source file uses either these headers or PyTorch's.
#pragma once

#include <c10/cuda/onestream_reference.h>

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <tuple>

typedef struct CUstream_st *cudaStream_t;

namespace c10 {
namespace cuda {
inline namespace onestream_v2 {

// Unlike PyTorch's, it keeps its stream alive, and two from the pool are never the same queue.
class CUDAStream {
 public:
  enum Unchecked { UNCHECKED };

  // Takes over the reference.
  explicit CUDAStream(onestream_stream *reference) : reference_(reference) {}
  explicit CUDAStream(Stream stream) : CUDAStream(onestream_detail::adopt(stream.id(), onestream_detail::cuda_index(stream.device()))) {}
  explicit CUDAStream(Unchecked, Stream stream) : CUDAStream(stream) {}
  const onestream_stream *onestream() const { return reference_->stream; }

  StreamId id() const { return reinterpret_cast<StreamId>(reference_->raw); }
  cudaStream_t stream() const { return static_cast<cudaStream_t>(reference_->raw); }
  // Paddle's name for the same.
  cudaStream_t raw_stream() const { return stream(); }
  operator cudaStream_t() const { return stream(); }
  DeviceType device_type() const { return kCUDA; }
  DeviceIndex device_index() const { return reference_->device; }
  Device device() const { return Device(kCUDA, device_index()); }
  int priority() const { return onestream_detail::get<int32_t>(onestream_stream_priority, onestream()); }
  bool query() const { return onestream_detail::get<bool>(onestream_stream_query, onestream()); }
  bool is_capturing() const { return onestream_detail::get<bool>(onestream_stream_is_capturing, onestream()); }
  void synchronize() const { onestream_detail::check(onestream_stream_synchronize(onestream())); }
  bool operator==(const CUDAStream &other) const { return id() == other.id() && device_index() == other.device_index(); }
  bool operator!=(const CUDAStream &other) const { return !(*this == other); }

  // The result holds no reference, so the stream's handle is kept valid forever.
  Stream unwrap() const {
    onestream_detail::check(onestream_stream_keep(onestream()));
    return Stream(Stream::UNSAFE, device(), id());
  }
  operator Stream() const { return unwrap(); }
  StreamData3 pack3() const { return unwrap().pack3(); }
  static CUDAStream unpack3(StreamId id, DeviceIndex index, DeviceType type) { return CUDAStream(Stream::unpack3(id, index, type)); }

  // The least and the greatest.
  static std::tuple<int, int> priority_range(DeviceIndex device = -1) {
    int32_t least = 0, greatest = 0;
    onestream_detail::check(onestream_priority_range(onestream_detail::backend(), device, &least, &greatest));
    return {least, greatest};
  }

 private:
  friend CUDAStream getCurrentCUDAStream(DeviceIndex);
  struct Current {};
  CUDAStream(Current, DeviceIndex device) : reference_(onestream_detail::Reference::current(device)) {}

  onestream_detail::Reference reference_;
};

inline CUDAStream getCurrentCUDAStream(DeviceIndex device = -1) { return CUDAStream(CUDAStream::Current{}, device); }

inline CUDAStream getDefaultCUDAStream(DeviceIndex device = -1) {
  return CUDAStream(onestream_detail::get<onestream_stream *>(onestream_default_stream, onestream_detail::backend(), device));
}

inline void setCurrentCUDAStream(const CUDAStream &stream) { onestream_detail::check(onestream_set_current_stream(stream.onestream())); }

// As in PyTorch, the priority is clamped to the device's range, and the raw handle stays valid forever.
inline CUDAStream getStreamFromPool(const int priority, DeviceIndex device = -1) {
  const auto range = CUDAStream::priority_range(device);
  const int clamped = std::max(std::get<1>(range), std::min(priority, std::get<0>(range)));
  CUDAStream stream(onestream_detail::get<onestream_stream *>(onestream_stream_create, onestream_detail::backend(), device, clamped, uint32_t{ONESTREAM_STREAM_NON_BLOCKING}));
  onestream_detail::check(onestream_stream_keep(stream.onestream()));
  // Callers often keep only the raw handle. PyTorch gives one out again after 32 others, and so does this.
  static std::mutex mutex;
  static auto &latest = *new std::map<std::pair<DeviceIndex, int>, std::deque<CUDAStream>>;
  std::lock_guard<std::mutex> lock(mutex);
  auto &held = latest[{stream.device_index(), clamped}];
  held.push_back(stream);
  if (held.size() == 32) held.pop_front();
  return stream;
}

inline CUDAStream getStreamFromPool(const bool isHighPriority = false, DeviceIndex device = -1) {
  return getStreamFromPool(isHighPriority ? INT32_MIN : 0, device);
}

inline CUDAStream getStreamFromExternal(cudaStream_t stream, DeviceIndex device) {
  return CUDAStream(onestream_detail::adopt(reinterpret_cast<StreamId>(stream), device));
}

inline std::ostream &operator<<(std::ostream &out, const CUDAStream &stream) { return out << Stream(Stream::UNSAFE, stream.device(), stream.id()); }

}  // namespace onestream_v2
}  // namespace cuda
}  // namespace c10

template <>
struct std::hash<c10::cuda::CUDAStream> {
  size_t operator()(const c10::cuda::CUDAStream &stream) const { return std::hash<c10::StreamId>{}(stream.id()); }
};
