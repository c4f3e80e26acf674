// Paddle's own FakeCPU plugin, which its wheel has as a header without an entry point.
#include <cstdlib>
#include <string>
#include <vector>

#include <paddle/phi/backends/custom/fake_cpu_device.h>

void InitPlugin(CustomRuntimeParams *params) { InitFakeCPUDevice(params); }
