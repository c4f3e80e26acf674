// c10's stream of any device: a device and an id, with no reference. See c10/cuda/CUDAStream.h.
#pragma once

#include <c10/cuda/CUDAFunctions.h>

#include <functional>
#include <memory>

namespace c10 {
inline namespace onestream_v2 {

// The driver's handle, as it is in c10 for an external stream. So the default stream's is 0.
using StreamId = int64_t;

struct StreamData3 {
  StreamId stream_id;
  DeviceIndex device_index;
  DeviceType device_type;
};

namespace onestream_detail {
inline onestream_stream *adopt(StreamId id, DeviceIndex device) {
  return get<onestream_stream *>(onestream_stream_adopt, backend(), device, reinterpret_cast<void *>(id), nullptr, nullptr);
}
}  // namespace onestream_detail

class Stream {
 public:
  enum Unsafe { UNSAFE };
  enum Default { DEFAULT };

  explicit Stream(Unsafe, Device device, StreamId id) : device_(device), id_(id) {}
  explicit Stream(Default, Device device) : Stream(UNSAFE, device, 0) {}

  Device device() const { return device_; }
  DeviceType device_type() const { return device_.type(); }
  DeviceIndex device_index() const { return device_.index(); }
  StreamId id() const { return id_; }
  bool query() const { return !device_.is_cuda() || onestream_detail::get<bool>(onestream_stream_query, adopted().get()); }
  void synchronize() const {
    if (device_.is_cuda()) onestream_detail::check(onestream_stream_synchronize(adopted().get()));
  }
  uint64_t hash() const { return static_cast<uint64_t>(device_type()) << 56 | static_cast<uint64_t>(device_index() & 0xFF) << 48 | static_cast<uint64_t>(id_); }
  StreamData3 pack3() const { return {id_, device_index(), device_type()}; }
  static Stream unpack3(StreamId id, DeviceIndex index, DeviceType type) { return Stream(UNSAFE, Device(type, index), id); }
  bool operator==(const Stream &other) const { return device_ == other.device_ && id_ == other.id_; }
  bool operator!=(const Stream &other) const { return !(*this == other); }

 private:
  std::shared_ptr<onestream_stream> adopted() const { return {onestream_detail::adopt(id_, device_index()), onestream_stream_release}; }

  Device device_;
  StreamId id_;
};

inline std::ostream &operator<<(std::ostream &out, const Stream &stream) { return out << "stream " << stream.id() << " on device " << stream.device(); }

}  // namespace onestream_v2
}  // namespace c10

template <>
struct std::hash<c10::Stream> {
  size_t operator()(const c10::Stream &stream) const { return std::hash<uint64_t>{}(stream.hash()); }
};
