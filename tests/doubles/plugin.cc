// A double of a device plugin. A copy of it named <type>.so has that device type, and some types have faults:
// see InitPlugin. The type "vendor" has the habits of vendors' plugins, and promises nothing.
// With DOUBLE_LOG set it prints its life cycle.
#include <dlfcn.h>

#include <cstdio>
#include <stdexcept>

#include "engine.h"
#include "plugin.h"

namespace {
std::string &type = *new std::string([] {
  Dl_info self;
  dladdr((void *)error_name, &self);
  std::string name = strrchr(self.dli_fname, '/') + 1;
  return name.substr(0, name.find('.'));
}());

// Paddle's own custom_cpu has one current device for all threads.
int &current_device() {
  static int of_process;
  static thread_local int of_thread;
  return type == "chatty" ? of_process : of_thread;
}
#define current current_device()
thread_local bool has_set_device;

C_Status plugin_status(int status) { return status == OK ? C_SUCCESS : status == NOT_READY || status == NO_MEMORY ? C_FAILED : C_INTERNAL_ERROR; }
C_Status note(const char *step) { return getenv("DOUBLE_LOG") && puts(step), C_SUCCESS; }
}  // namespace

#define ENTRY(...) { return plugin_status([&]() -> int { CALL; __VA_ARGS__; }()); }
// The device of each call must have been selected and initialized.
#define ON(...) ENTRY(if (device->id != current || !engine.counts["started " + std::to_string(current)]) return misuse(INVALID); __VA_ARGS__)
#define STREAM Stream stream; if (!handle && type == "vendor") abort(); TRY(find_stream(handle, device->id, stream))
#define EVENT Event *event; TRY(find_event(marker, event))

static void set_required(C_DeviceInterface &table) {
  table.initialize = [] { return type == "failing" ? C_INTERNAL_ERROR : note("initialize"); };
  table.finalize = [] { return note("finalize"); };
  table.init_device = [](C_Device device) ENTRY(return note("init_device"), start_device(device->id), OK);
  table.deinit_device = [](C_Device) { return note("deinit_device"); };
  table.set_device = [](C_Device device) ENTRY(return has_set_device = true, current = device->id, OK);
  table.get_device = [](C_Device device) ENTRY(return device->id = current, OK);
  table.get_device_count = [](size_t *count) ENTRY(return *count = type == "legion" ? 1 << 20 : DEVICES, OK);
  table.get_device_list = [](size_t *ids) ENTRY(return ids[0] = 0, ids[1] = 1, OK);
  table.create_stream = [](C_Device device, C_Stream *handle) ON(return create_stream((void **)handle, device->id, nullptr, false, 0));
  table.destroy_stream = [](C_Device device, C_Stream handle) ON(return destroy_stream(handle));
  table.create_event = [](C_Device device, C_Event *marker) ON(return create_event((void **)marker, nullptr));
  table.destroy_event = [](C_Device device, C_Event marker) ON(return destroy_event(marker));
  table.record_event = [](C_Device device, C_Stream handle, C_Event marker) ON(STREAM; EVENT; return record_event(event, stream));
  table.synchronize_event = [](C_Device device, C_Event marker) ON(EVENT; return synchronize_event(lock, event));
  table.device_memory_allocate = [](C_Device device, void **address, size_t size) ON(return allocate(address, size));
  table.device_memory_deallocate = [](C_Device device, void *address, size_t) ON(return deallocate(address));
  table.device_memory_stats = [](C_Device device, size_t *total, size_t *free_bytes) ON(return memory_info(free_bytes, total));
  table.memory_copy_h2d = table.memory_copy_d2h = table.memory_copy_d2d =
      [](C_Device device, void *to, const void *from, size_t size) ON(return memcpy(to, from, size), OK);
}

static void set_optional(C_DeviceInterface &table) {
  table.query_stream = [](C_Device device, C_Stream handle) ON(STREAM; return query_stream(stream));
  table.query_event = [](C_Device device, C_Event marker) ON(EVENT; return query_event(event));
  table.synchronize_stream = [](C_Device device, C_Stream handle) ON(STREAM; return synchronize_stream(lock, stream));
  table.synchronize_device = [](C_Device device) ON(return synchronize_device(lock, device->id));
  table.stream_wait_event = [](C_Device device, C_Stream handle, C_Event marker) ON(STREAM; EVENT; return wait_event(stream, event));
  table.stream_add_callback = [](C_Device device, C_Stream handle, C_Callback work, void *data)
      ON(STREAM; return submit_host(stream, [=] { C_Status status; work(device, handle, data, &status); }));
  table.host_memory_allocate = table.device_memory_allocate;
  table.host_memory_deallocate = table.device_memory_deallocate;
  table.device_memory_set = [](C_Device device, void *to, unsigned char value, size_t size) ON(return memset(to, value, size), OK);
  table.async_memory_copy_h2d = table.async_memory_copy_d2h = table.async_memory_copy_d2d =
      [](C_Device device, C_Stream handle, void *to, const void *from, size_t size) ON(STREAM; return copy(stream, to, from, size));
}

EXPORT C_Status double_initialize() { return engine.counts["initialized"]++ ? exit(1), C_FAILED : C_SUCCESS; }

// Each of these is what one vendor's plugin does, or ends the process where that one would crash.
static void set_habits(C_DeviceInterface &table) {
  table.initialize = double_initialize;
  table.get_device = [](C_Device device) ENTRY(if (!has_set_device) _Exit(1); return device->id = current, OK);
  table.stream_add_callback = [](C_Device, C_Stream, C_Callback, void *data) { return (*static_cast<std::function<void()> *>(data))(), C_SUCCESS; };
  table.device_memory_allocate = [](C_Device device, void **address, size_t size)
      ON(if (size > MEMORY) throw std::runtime_error("no memory is left"); return allocate(address, size));
}

EXPORT unsigned OnestreamPromises() {
  return type == "vendor" ? 0 : ONESTREAM_PROMISE_CALLBACKS | ONESTREAM_PROMISE_NULL_STREAM | ONESTREAM_PROMISE_GET_DEVICE;
}

EXPORT void InitPlugin(CustomRuntimeParams *params) {
  if (type == "refusing") return;
  if (type == "throwing") throw std::runtime_error("no licence");
  if (type == "chatty") puts("chatty plugin compiled with gcc");
  // Paddle 3.3's table is larger than the one that it was told of, and plugins clear all of it.
  auto &table = *static_cast<C_DeviceInterface *>(memset(params->interface, 0, 1128));
  params->version = type == "vendor" ? CustomRuntimeVersion{1, 16, 0} : CustomRuntimeVersion{0, type == "ancient" ? 0u : 1u, 1};
  params->device_type = type.data();
  set_required(table);
  if (type != "minimal") set_optional(table);
  if (type == "typical") table.query_stream = nullptr;
  if (type == "incomplete") table.record_event = nullptr;
  if (type == "vendor") set_habits(table);
  if (type != "sparse") return;
  table.device_memory_stats = nullptr;
  table.device_memory_allocate = [](C_Device, void **, size_t) { return C_ERROR; };
}
