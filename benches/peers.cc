// The C and C++ contenders. Each function does its operation `count` times.
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <onestream.h>

#include <cstdlib>

template <class Operation>
static void repeat(size_t count, Operation operation) {
  while (count--) {
    auto result = operation();
    asm volatile("" : : "g"(&result) : "memory");
  }
}

static const onestream_backend *open_cuda() {
  const onestream_backend *backend;
  return onestream_backend_open("cuda", &backend) ? (abort(), nullptr) : backend;
}

extern "C" void c10_named(size_t count) { repeat(count, [] { return c10::cuda::getCurrentCUDAStream(0); }); }

extern "C" void c10_current(size_t count) { repeat(count, [] { return c10::cuda::getCurrentCUDAStream(); }); }

extern "C" void c10_guard(size_t count) {
  auto stream = c10::cuda::getStreamFromPool();
  repeat(count, [&] { return c10::cuda::CUDAStreamGuard(stream), 0; });
}

extern "C" void c_named(size_t count) {
  void *raw;
  repeat(count, [&, cuda = open_cuda()] { return onestream_get_current_raw(cuda, 0, &raw) ? (abort(), raw) : raw; });
}

extern "C" void c_named_counted(size_t count) {
  onestream_stream *stream;
  repeat(count, [&, cuda = open_cuda()] { return onestream_get_current_stream(cuda, 0, &stream) || onestream_stream_release(stream); });
}
