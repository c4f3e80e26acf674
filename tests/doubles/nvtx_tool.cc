// A tool that prints each stream's name. Like a profiler, it fills every slot of every module that NVTX has.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

static void print_name(void *stream, const char *name) { printf("%p %s\n", stream, name), fflush(stdout); }

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t table) {
  const unsigned sizes[] = {0, NVTX_CBID_CORE_SIZE, NVTX_CBID_CUDA_SIZE, NVTX_CBID_OPENCL_SIZE,
                            NVTX_CBID_CUDART_SIZE, NVTX_CBID_CORE2_SIZE, NVTX_CBID_SYNC_SIZE};
  static_cast<const NvtxExportTableVersionInfo *>(table(NVTX_ETID_VERSIONINFO))->SetInjectionNvtxVersion(NVTX_VERSION);
  for (int module = NVTX_CB_MODULE_CORE; module < NVTX_CB_MODULE_SIZE; module++) {
    NvtxFunctionTable slots;
    unsigned size;
    auto *callbacks = static_cast<const NvtxExportTableCallbacks *>(table(NVTX_ETID_CALLBACKS));
    if (!callbacks->GetModuleFunctionTable(NvtxCallbackModule(module), &slots, &size) || size != sizes[module]) return 0;
    for (unsigned slot = 1; slot < size; slot++) *slots[slot] = nullptr;
    if (module == NVTX_CB_MODULE_CUDA) *slots[NVTX_CBID_CUDA_NameCuStreamA] = NvtxFunctionPointer(print_name);
  }
  return 1;
}
