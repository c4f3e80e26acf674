// Passes against both PyTorch's c10 headers and ours. With ours it also checks the device context.
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <atomic>
#include <sstream>
#include <thread>
#include <unordered_set>

#include "check.h"

using namespace c10::cuda;

static void streams_have_identity() {
  CUDAStream normal = getStreamFromPool(), high = getStreamFromPool(true, 0);
  CHECK_THAT(normal != high && normal.id() != high.id() && normal.device_index() == 0 && normal.device().index() == 0);
  CHECK_THAT(normal.priority() == 0 && high.priority() < 0 && getStreamFromPool(-1, 0).priority() == -1);
  CHECK_THAT(getDefaultCUDAStream().stream() == nullptr && getCurrentCUDAStream() == getDefaultCUDAStream(0));
  CHECK_THAT(getStreamFromExternal(normal, 0).stream() == normal.stream());
  CHECK_THAT((std::unordered_set<CUDAStream>{normal, high, normal}.size() == 2));
  normal.synchronize();
  CHECK_THAT(normal.query());
  std::ostringstream text;
  text << normal;
  CHECK_THAT(text.str() == "stream " + std::to_string(normal.id()) + " on device cuda:0");
}

static void guards_restore_even_on_exceptions() {
  CUDAStream a = getStreamFromPool(), b = getStreamFromPool();
  try {
    CUDAGuard device(0);
    at::cuda::CUDAStreamGuard guard(a);
    CHECK_THAT(at::cuda::getCurrentCUDAStream() == a && guard.original_stream() == getDefaultCUDAStream());
    guard.reset_stream(b);
    CHECK_THAT(getCurrentCUDAStream(0) == b && guard.current_stream() == b);
    getStreamFromPool(false, 99);
    CHECK_THAT(false);
  } catch (const c10::Error &) {
  }
  CHECK_THAT(getCurrentCUDAStream() == getDefaultCUDAStream());
}

static void threads_keep_their_own() {
  std::atomic<int> have_set{0};
  auto body = [&] {
    CUDAStream own = getStreamFromPool();
    setCurrentCUDAStream(own);
    for (have_set++; have_set < 2;) std::this_thread::yield();
    CHECK_THAT(getCurrentCUDAStream() == own);
  };
  std::thread first(body), second(body);
  first.join(), second.join();
  CHECK_THAT(getCurrentCUDAStream() == getDefaultCUDAStream());
}

static void the_context_agrees() {
#ifdef ONESTREAM_H
  const onestream_backend *cuda;
  onestream_stream *reported;
  CUDAStream own = getStreamFromPool(), shared = getStreamFromPool();
  setCurrentCUDAStream(own);
  CHECK_THAT(!onestream_backend_open("cuda", &cuda) && !onestream_context_stream(cuda, 0, &reported) && CUDAStream(reported) == own);
  CHECK_THAT(!onestream_context_set_stream(cuda, 0, shared.onestream()));
  std::thread([&] { CHECK_THAT(getCurrentCUDAStream() == shared); }).join();
  CHECK_THAT(getCurrentCUDAStream() == own);
#endif
}

int main() {
  streams_have_identity();
  guards_restore_even_on_exceptions();
  threads_keep_their_own();
  the_context_agrees();
}
