// c10's CUDA guards, over onestream's scopes. See CUDAStream.h.
#pragma once

#include <c10/cuda/CUDAStream.h>

namespace c10 {
namespace cuda {
inline namespace onestream_v1 {
namespace onestream_detail {

class Scope {
 public:
  explicit Scope(onestream_scope scope) : scope_(scope) {}
  Scope(const Scope &) = delete;
  Scope &operator=(const Scope &) = delete;
  ~Scope() { onestream_leave(scope_); }

  // The new scope inherits what the old one had to put back.
  void replace(onestream_scope next) {
    std::swap(scope_, next);
    check(onestream_leave(next));
  }

 private:
  onestream_scope scope_;
};

inline Device current_device() { return Device(kCUDA, static_cast<DeviceIndex>(get<int32_t>(onestream_get_device, backend()))); }

}  // namespace onestream_detail

class CUDAGuard {
 public:
  explicit CUDAGuard(DeviceIndex device) : original_(onestream_detail::current_device()), scope_(enter(device)) {}
  explicit CUDAGuard(Device device) : CUDAGuard(device.index()) {}

  void set_index(DeviceIndex device) { scope_.replace(enter(device)); }
  void set_device(Device device) { set_index(device.index()); }
  void reset_device(Device device) { set_device(device); }
  Device original_device() const { return original_; }
  Device current_device() const { return onestream_detail::current_device(); }

 private:
  static onestream_scope enter(DeviceIndex device) {
    return onestream_detail::get<onestream_scope>(onestream_enter_device, onestream_detail::backend(), device);
  }

  Device original_;
  onestream_detail::Scope scope_;
};

class CUDAStreamGuard {
 public:
  explicit CUDAStreamGuard(const CUDAStream &stream)
      : original_(getCurrentCUDAStream()), current_(stream), scope_(enter(stream)) {}

  void reset_stream(const CUDAStream &stream) {
    scope_.replace(enter(stream));
    current_ = stream;
  }
  CUDAStream original_stream() const { return original_; }
  CUDAStream current_stream() const { return current_; }
  Device original_device() const { return original_.device(); }
  Device current_device() const { return current_.device(); }

 private:
  static onestream_scope enter(const CUDAStream &stream) {
    return onestream_detail::get<onestream_scope>(onestream_enter, stream.onestream());
  }

  CUDAStream original_, current_;
  onestream_detail::Scope scope_;
};

}  // namespace onestream_v1
}  // namespace cuda
}  // namespace c10
