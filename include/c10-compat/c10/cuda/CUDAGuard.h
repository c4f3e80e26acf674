// c10's CUDA guards, over onestream's scopes. See CUDAStream.h.
#pragma once

#include <c10/cuda/CUDAStream.h>

#include <optional>
#include <vector>

namespace c10 {
inline namespace onestream_v2 {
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

  static onestream_scope of(DeviceIndex device) { return get<onestream_scope>(onestream_enter_device, backend(), device); }
  static onestream_scope of(const cuda::CUDAStream &stream) { return get<onestream_scope>(onestream_enter, stream.onestream()); }

 private:
  onestream_scope scope_;
};

}  // namespace onestream_detail
}  // namespace onestream_v2

namespace cuda {
inline namespace onestream_v2 {

class CUDAGuard {
 public:
  explicit CUDAGuard(DeviceIndex device) : original_(current_device()), scope_(onestream_detail::Scope::of(device)) {}
  explicit CUDAGuard(Device device) : CUDAGuard(onestream_detail::cuda_index(device)) {}

  void set_index(DeviceIndex device) { scope_.replace(onestream_detail::Scope::of(device)); }
  void set_device(Device device) { set_index(onestream_detail::cuda_index(device)); }
  void reset_device(Device device) { set_device(device); }
  Device original_device() const { return original_; }
  Device current_device() const { return Device(kCUDA, cuda::current_device()); }

 private:
  Device original_;
  onestream_detail::Scope scope_;
};

class OptionalCUDAGuard {
 public:
  OptionalCUDAGuard() = default;
  explicit OptionalCUDAGuard(std::optional<Device> device) {
    if (device) set_device(*device);
  }
  explicit OptionalCUDAGuard(std::optional<DeviceIndex> device) {
    if (device) set_index(*device);
  }

  void set_index(DeviceIndex device) { guard_ ? guard_->set_index(device) : void(guard_.emplace(device)); }
  void set_device(Device device) { set_index(onestream_detail::cuda_index(device)); }
  void reset_device(Device device) { set_device(device); }
  void reset() { guard_.reset(); }
  std::optional<Device> original_device() const { return guard_ ? std::optional(guard_->original_device()) : std::nullopt; }
  std::optional<Device> current_device() const { return guard_ ? std::optional(guard_->current_device()) : std::nullopt; }

 private:
  std::optional<CUDAGuard> guard_;
};

class CUDAStreamGuard {
 public:
  explicit CUDAStreamGuard(const CUDAStream &stream) : original_(getCurrentCUDAStream()), current_(stream), scope_(onestream_detail::Scope::of(stream)) {}
  explicit CUDAStreamGuard(Stream stream) : CUDAStreamGuard(CUDAStream(stream)) {}

  void reset_stream(const CUDAStream &stream) {
    scope_.replace(onestream_detail::Scope::of(stream));
    current_ = stream;
  }
  void reset_stream(Stream stream) { reset_stream(CUDAStream(stream)); }
  CUDAStream original_stream() const { return original_; }
  CUDAStream current_stream() const { return current_; }
  Device original_device() const { return original_.device(); }
  Device current_device() const { return current_.device(); }

 private:
  CUDAStream original_, current_;
  onestream_detail::Scope scope_;
};

class OptionalCUDAStreamGuard {
 public:
  OptionalCUDAStreamGuard() = default;
  explicit OptionalCUDAStreamGuard(const CUDAStream &stream) { reset_stream(stream); }
  explicit OptionalCUDAStreamGuard(Stream stream) { reset_stream(stream); }
  explicit OptionalCUDAStreamGuard(std::optional<Stream> stream) {
    if (stream) reset_stream(*stream);
  }

  void reset_stream(const CUDAStream &stream) { guard_ ? guard_->reset_stream(stream) : void(guard_.emplace(stream)); }
  void reset_stream(Stream stream) { reset_stream(CUDAStream(stream)); }
  void reset() { guard_.reset(); }
  std::optional<CUDAStream> original_stream() const { return guard_ ? std::optional(guard_->original_stream()) : std::nullopt; }
  std::optional<CUDAStream> current_stream() const { return guard_ ? std::optional(guard_->current_stream()) : std::nullopt; }

 private:
  std::optional<CUDAStreamGuard> guard_;
};

// Makes each stream current on its own device. As in c10, the current device stays as it is.
class CUDAMultiStreamGuard {
 public:
  explicit CUDAMultiStreamGuard(const std::vector<CUDAStream> &streams) {
    const DeviceIndex device = current_device();
    for (const CUDAStream &stream : streams) scopes_.emplace_back(onestream_detail::Scope::of(stream));
    scopes_.emplace_back(onestream_detail::Scope::of(device));
  }

 private:
  // They may end in any order.
  std::deque<onestream_detail::Scope> scopes_;
};

}  // namespace onestream_v2
}  // namespace cuda
}  // namespace c10
