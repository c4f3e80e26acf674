// A double of the stream symbols in libtorch_cuda.so. Like PyTorch, it restores a stream's identity only
// through a guard or c10's own setter, and refuses handle 1.
#include <cstdint>
#include <memory>
#include <vector>

namespace {
struct Held { void *raw; long identity; };
struct Guard { int device; Held before; };
thread_local Held current[8];
thread_local bool refusing;

int set(void *raw, int32_t device, long identity) { return raw == (void *)1 || refusing ? 1 : (current[device] = {raw, identity}, 0); }
}  // namespace

namespace c10::cuda {
struct CUDAStream { int8_t type, index; int64_t id; };
static void *pool[64];

CUDAStream getCurrentCUDAStream(signed char device) {
  Held held = current[device];
  if (held.identity) pool[held.identity] = held.raw;
  return {1, device, held.identity ? held.identity : (int64_t)held.raw};
}

void setCurrentCUDAStream(CUDAStream stream) {
  bool is_external = stream.id >= 64;
  current[stream.index] = is_external ? Held{(void *)stream.id, 0} : Held{pool[stream.id], stream.id};
}
}  // namespace c10::cuda

// The layout of PyTorch's observer, and a result that is returned as its std::unique_ptr is.
namespace at {
struct RecordFunctionCallback {
  std::unique_ptr<int> (*start)(const int &);
  void *end;
  double sampling_probability;
  bool scopes[10], needs[3];
};
static std::vector<RecordFunctionCallback> observers;

uint64_t addGlobalCallback(RecordFunctionCallback observer) { return observers.push_back(observer), observers.size(); }
}  // namespace at

namespace torch::autograd {
static thread_local int pass = -1;
int get_current_graph_task_id() { return pass; }
}  // namespace torch::autograd

extern "C" {
// What autograd does before a node of a backward pass. It returns how many observers of backward nodes alone it called.
int double_start_node(int pass, void *raw) {
  torch::autograd::pass = pass, set(raw, 0, 0);
  int called = 0;
  for (auto &observer : at::observers) called += observer.scopes[1] && !observer.scopes[0] && !observer.start(pass);
  return called;
}

int aoti_torch_get_current_cuda_stream(int32_t device, void **raw) { return *raw = current[device].raw, 0; }
int torch_set_current_cuda_stream(void *raw, int32_t device) { return set(raw, device, 0); }

int aoti_torch_create_cuda_stream_guard(void *raw, int32_t device, Guard **guard) {
  Held before = current[device];
  return set(raw, device, 0) ? 1 : (*guard = new Guard{device, before}, 0);
}

int aoti_torch_delete_cuda_stream_guard(Guard *guard) { return current[guard->device] = guard->before, delete guard, 0; }

// What torch.cuda.set_stream does with one of PyTorch's own streams.
void double_use(void *raw, int32_t device, long identity) { set(raw, device, identity); }
long double_identity(int32_t device) { return current[device].identity; }
void double_refuse(bool refuse) { refusing = refuse; }
}
