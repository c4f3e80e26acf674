// ATen's CUDA event, over onestream. See c10/cuda/CUDAStream.h.
#pragma once

#include <c10/cuda/CUDAGuard.h>

typedef struct CUevent_st *cudaEvent_t;

namespace c10 {
namespace cuda {
inline namespace onestream_v2 {

// It is made at its first record, on that stream's device.
class CUDAEvent {
 public:
  // `flags` are the CUDA runtime's, or with 8 PyTorch's for an external event. By default it keeps no time.
  CUDAEvent(unsigned flags = DISABLE_TIMING) noexcept : flags_(flags) {}
  // `handle` points to a cudaIpcEventHandle_t.
  CUDAEvent(DeviceIndex device, const void *handle)
      : device_(device),
        event_(onestream_detail::get<onestream_event *>(onestream_event_open, onestream_detail::backend(), device, handle)) {}

  bool isCreated() const { return event_ != nullptr; }
  DeviceIndex device_index() const { return device_; }
  std::optional<Device> device() const { return isCreated() ? std::optional(Device(kCUDA, device_)) : std::nullopt; }
  cudaEvent_t event() const { return isCreated() ? static_cast<cudaEvent_t>(onestream_detail::get<void *>(onestream_event_raw, event_.get())) : nullptr; }
  operator cudaEvent_t() const { return event(); }

  void record() { record(getCurrentCUDAStream()); }
  void recordOnce(const CUDAStream &stream) {
    if (!was_recorded_) record(stream);
  }
  void record(const CUDAStream &stream) {
    mark(stream);
    was_recorded_ = true;
  }
  // Makes the stream wait.
  void block(const CUDAStream &stream) {
    if (isCreated()) onestream_detail::check(onestream_stream_wait_event(stream.onestream(), event_.get()));
  }
  bool query() const { return !isCreated() || onestream_detail::get<bool>(onestream_event_query, event_.get()); }
  void synchronize() const {
    if (isCreated()) onestream_detail::check(onestream_event_synchronize(event_.get()));
  }
  float elapsed_time(const CUDAEvent &end) const {
    if (!isCreated() || !end.isCreated()) throw Error("an event was never recorded: record both first");
    return static_cast<float>(onestream_detail::get<double>(onestream_event_elapsed_ms, event_.get(), end.event_.get()));
  }
  // `handle` points to a cudaIpcEventHandle_t.
  void ipc_handle(void *handle) {
    // A record on an idle stream is complete at once.
    if (!isCreated()) mark(getStreamFromPool());
    onestream_detail::check(onestream_event_ipc_handle(event_.get(), handle));
  }

 private:
  enum : unsigned { BLOCKING_SYNC = 1, DISABLE_TIMING = 2, INTERPROCESS = 4, EXTERNAL = 8 };
  struct Release {
    void operator()(onestream_event *event) const { onestream_event_release(event); }
  };

  void mark(const CUDAStream &stream) {
    const auto flag = [&](bool is_set, uint32_t ours) { return is_set ? ours : 0; };
    const uint32_t flags = flag(!(flags_ & DISABLE_TIMING), ONESTREAM_EVENT_TIMING) | flag(flags_ & BLOCKING_SYNC, ONESTREAM_EVENT_BLOCKING) |
                           flag(flags_ & INTERPROCESS, ONESTREAM_EVENT_INTERPROCESS) | flag(flags_ & EXTERNAL, ONESTREAM_EVENT_EXTERNAL);
    if (!isCreated()) event_.reset(onestream_detail::get<onestream_event *>(onestream_event_create, flags));
    onestream_detail::check(onestream_event_record(event_.get(), stream.onestream()));
    device_ = stream.device_index();
  }

  unsigned flags_ = DISABLE_TIMING;
  bool was_recorded_ = false;
  DeviceIndex device_ = -1;
  std::unique_ptr<onestream_event, Release> event_;
};

}  // namespace onestream_v2
}  // namespace cuda
}  // namespace c10
