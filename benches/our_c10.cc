// Our c10 headers, which cannot share a source file with PyTorch's in peers.cc.
#include <c10/cuda/CUDAStream.h>

extern "C" void our_c10_named(size_t count) {
  while (count--) {
    auto stream = c10::cuda::getCurrentCUDAStream(0);
    asm volatile("" : : "g"(&stream) : "memory");
  }
}
