// Idioms of PyTorch's extensions. It prints the same with our headers as with libtorch, but for the lines that
// start with "differs", which docs/c.md lists.
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>

#include <iostream>
#include <set>
#include <thread>
#include <unordered_set>
#include <vector>

using namespace c10::cuda;

#define SHOW(...) std::cout << #__VA_ARGS__ << " = " << (__VA_ARGS__) << "\n"

template <class Body>
static bool throws(Body body) {
  try {
    return body(), false;
  } catch (const c10::Error &) {
    return true;
  }
}

static void devices() {
  set_device(0), device_synchronize();
  SHOW(at::cuda::is_available() && at::cuda::getNumGPUs() == device_count() && current_device() == 0);
  SHOW(c10::Device("cuda:0")), SHOW(c10::Device(at::kCUDA).has_index()), SHOW(throws([] { c10::Device("cuda:x"); }));
#ifdef CUDART_VERSION
  std::cout << "SMs: " << at::cuda::getCurrentDeviceProperties()->multiProcessorCount << " of " << at::cuda::warp_size() << "\n";
#endif
}

static void streams() {
  SHOW(getDefaultCUDAStream()), SHOW(at::cuda::getCurrentCUDAStream().id());
  std::set<cudaStream_t> handles;
  for (int count = 1; count <= 100; count++) {
    handles.insert(getStreamFromPool().stream());
    if (count == 4 || count == 100) SHOW(handles.size());
  }
  CUDAStream pooled = getStreamFromPool();
  c10::Stream plain = pooled;
  c10::StreamData3 packed = pooled.pack3();
  SHOW(plain == pooled.unwrap() && CUDAStream(plain) == pooled && plain.device_type() == at::kCUDA && plain.query());
  SHOW(CUDAStream::unpack3(packed.stream_id, packed.device_index, packed.device_type).stream() == pooled.stream());
  SHOW(std::unordered_set<c10::Stream>{plain, pooled.unwrap(), c10::Stream(c10::Stream::DEFAULT, plain.device())}.size());
  SHOW(throws([] { CUDAStream(c10::Stream(c10::Stream::DEFAULT, c10::Device(at::kCPU))); }));
  std::vector<CUDAStream> live;
  while (live.size() < 40) live.push_back(getStreamFromPool());
  std::cout << "differs: queues among 40 live streams " << std::unordered_set<CUDAStream>(live.begin(), live.end()).size() << "\n";
  std::cout << "differs: a handle comes back equal " << (getStreamFromExternal(pooled, 0) == pooled) << "\n";
  std::cout << "differs: the greatest priority " << std::get<1>(CUDAStream::priority_range()) << "\n";
}

static void guards() {
  CUDAStream a = getStreamFromPool(), b = getStreamFromPool(), original = getCurrentCUDAStream();
  {
    at::cuda::OptionalCUDAGuard none, some(std::optional<c10::Device>(c10::Device(at::kCUDA, 0)));
    SHOW(none.current_device().has_value()), SHOW(*some.original_device()), SHOW(throws([] { CUDAGuard guard{c10::Device(at::kCPU)}; }));
    OptionalCUDAStreamGuard guard(std::optional<c10::Stream>{});
    SHOW(getCurrentCUDAStream() == original && !guard.current_stream());
    guard.reset_stream(a), guard.reset_stream(b.unwrap());
    SHOW(getCurrentCUDAStream() == b && *guard.original_stream() == original && *guard.current_stream() == b);
    guard.reset();
    SHOW(getCurrentCUDAStream() == original);
    CUDAMultiStreamGuard all(std::vector<CUDAStream>{a});
    CUDAStream read_here = getCurrentCUDAStream();
    std::thread([moved = read_here, &a] { SHOW(moved == a && getCurrentCUDAStream() != a); }).join();
  }
  SHOW(getCurrentCUDAStream() == original);
}

static void events() {
  CUDAStream a = getStreamFromPool(), b = getStreamFromPool();
  at::cuda::CUDAEvent plain, start(0u), end(0u);
  SHOW(plain.isCreated()), SHOW(plain.query()), SHOW(plain.device().has_value());
  start.record(a), plain.recordOnce(a), plain.block(b), end.record(b), end.synchronize();
  at::cuda::CUDAEvent moved = std::move(plain);
  SHOW(*moved.device()), SHOW(moved.query() && moved.event() != nullptr), SHOW(start.elapsed_time(end) >= 0);
  SHOW(throws([&] { moved.elapsed_time(end); }));
#ifdef ONESTREAM_H
  if (a.is_capturing() || a.raw_stream() != a.stream()) std::cout << "is_capturing or raw_stream is wrong\n";
#endif
}

int main() { devices(), streams(), guards(), events(); }
