// A C++ library for Python to load, written against c10.
#include <c10/cuda/CUDAStream.h>

extern "C" void *current() { return c10::cuda::getCurrentCUDAStream().stream(); }

extern "C" void *set_new_stream() {
  c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool());
  return current();
}
