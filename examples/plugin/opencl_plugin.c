/* A device plugin over OpenCL 2.0: a stream is an in-order queue, an event is a marker, and memory is fine-grained
 * shared virtual memory. It uses the first platform's devices, and runs on PoCL without a GPU:
 *
 *   cc -O2 -shared -fPIC -pthread -Isrc/sys examples/plugin/opencl_plugin.c -lOpenCL -o libopencl_plugin.so
 */
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "plugin.h"

enum { MOST_DEVICES = 16 };

static cl_context context;
static cl_device_id devices[MOST_DEVICES];
static cl_uint device_count;
static _Thread_local int current_device;

/* OpenCL's events cannot be recorded again, so ours holds the latest marker. One lock guards them all. */
struct C_Event_st {
  cl_event latest;
};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static C_Status checked(cl_int status) { return status == CL_SUCCESS ? C_SUCCESS : C_INTERNAL_ERROR; }

/* A command need not start until its queue is flushed. */
static C_Status flushed(C_Stream stream, cl_int status) { return checked(status ? status : clFlush((cl_command_queue)stream)); }

static C_Status initialize(void) {
  cl_platform_id platform;
  cl_int status = clGetPlatformIDs(1, &platform, NULL);
  if (!status) status = clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST_DEVICES, devices, &device_count);
  if (device_count > MOST_DEVICES) device_count = MOST_DEVICES;
  if (!status) context = clCreateContext(NULL, device_count, devices, NULL, NULL, &status);
  return checked(status);
}

static C_Status set_device(C_Device device) { return current_device = device->id, C_SUCCESS; }
static C_Status get_device(C_Device device) { return device->id = current_device, C_SUCCESS; }
static C_Status get_device_count(size_t *count) { return *count = device_count, C_SUCCESS; }

static C_Status get_device_list(size_t *ids) {
  for (size_t id = 0; id < device_count; id++) ids[id] = id;
  return C_SUCCESS;
}

static C_Status create_stream(C_Device device, C_Stream *stream) {
  cl_int status;
  *stream = (C_Stream)clCreateCommandQueueWithProperties(context, devices[device->id], NULL, &status);
  return checked(status);
}

static C_Status destroy_stream(C_Device device, C_Stream stream) { return checked(clReleaseCommandQueue((cl_command_queue)stream)); }

static C_Status create_event(C_Device device, C_Event *event) { return (*event = calloc(1, sizeof **event)) ? C_SUCCESS : C_FAILED; }

static C_Status destroy_event(C_Device device, C_Event event) {
  if (event->latest) clReleaseEvent(event->latest);
  return free(event), C_SUCCESS;
}

static C_Status record_event(C_Device device, C_Stream stream, C_Event event) {
  cl_event marker;
  if (flushed(stream, clEnqueueMarkerWithWaitList((cl_command_queue)stream, 0, NULL, &marker))) return C_INTERNAL_ERROR;
  pthread_mutex_lock(&lock);
  cl_event earlier = event->latest;
  event->latest = marker;
  pthread_mutex_unlock(&lock);
  return earlier ? checked(clReleaseEvent(earlier)) : C_SUCCESS;
}

/* Runs `use` on the latest marker, which is kept alive meanwhile. An event that was never recorded is complete. */
static C_Status with_marker(C_Event event, C_Stream stream, C_Status (*use)(cl_event, C_Stream)) {
  pthread_mutex_lock(&lock);
  cl_event marker = event->latest;
  if (marker) clRetainEvent(marker);
  pthread_mutex_unlock(&lock);
  if (!marker) return C_SUCCESS;
  C_Status status = use(marker, stream);
  return clReleaseEvent(marker), status;
}

/* C_FAILED is how a query says "not yet". */
static C_Status ask(cl_event marker, C_Stream unused) {
  cl_int state;
  if (clGetEventInfo(marker, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL) || state < 0) return C_INTERNAL_ERROR;
  return state == CL_COMPLETE ? C_SUCCESS : C_FAILED;
}

static C_Status wait_on_host(cl_event marker, C_Stream unused) { return checked(clWaitForEvents(1, &marker)); }

static C_Status wait_in_stream(cl_event marker, C_Stream stream) {
  return flushed(stream, clEnqueueBarrierWithWaitList((cl_command_queue)stream, 1, &marker, NULL));
}

static C_Status query_event(C_Device device, C_Event event) { return with_marker(event, NULL, ask); }
static C_Status synchronize_event(C_Device device, C_Event event) { return with_marker(event, NULL, wait_on_host); }
static C_Status wait_event(C_Device device, C_Stream stream, C_Event event) { return with_marker(event, stream, wait_in_stream); }

typedef struct {
  struct C_Device_st device;
  C_Stream stream;
  C_Callback callback;
  void *data;
} Call;

static void CL_CALLBACK make_call(void *argument) {
  Call *call = argument;
  C_Status status = C_SUCCESS;
  call->callback(&call->device, call->stream, call->data, &status);
}

/* A native kernel is a function of the host's that runs in the queue's order. OpenCL copies its argument. */
static C_Status add_callback(C_Device device, C_Stream stream, C_Callback callback, void *data) {
  Call call = {*device, stream, callback, data};
  return flushed(stream, clEnqueueNativeKernel((cl_command_queue)stream, make_call, &call, sizeof call, 0, NULL, NULL, 0, NULL, NULL));
}

static C_Status allocate(C_Device device, void **address, size_t size) {
  return (*address = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, size, 0)) ? C_SUCCESS : C_FAILED;
}

static C_Status deallocate(C_Device device, void *address, size_t size) { return clSVMFree(context, address), C_SUCCESS; }
static C_Status set_memory(C_Device device, void *to, unsigned char value, size_t size) { return memset(to, value, size), C_SUCCESS; }

static C_Status copy(C_Device device, C_Stream stream, void *to, const void *from, size_t size) {
  return flushed(stream, clEnqueueSVMMemcpy((cl_command_queue)stream, CL_FALSE, to, from, size, 0, NULL, NULL));
}

/* OpenCL does not say how much is free. */
static C_Status memory_stats(C_Device device, size_t *total, size_t *free_bytes) {
  cl_ulong bytes = 0;
  cl_int status = clGetDeviceInfo(devices[device->id], CL_DEVICE_GLOBAL_MEM_SIZE, sizeof bytes, &bytes, NULL);
  return *total = *free_bytes = bytes, checked(status);
}

/* OpenCL has no default queue, so a null stream is not promised, and onestream makes one. */
unsigned OnestreamPromises(void) { return ONESTREAM_PROMISE_CALLBACKS | ONESTREAM_PROMISE_GET_DEVICE; }

/* What is left out here, such as query_stream, onestream does through events. */
void InitPlugin(struct CustomRuntimeParams *params) {
  params->version = (struct CustomRuntimeVersion){0, 1, 1};
  params->device_type = "opencl";
  params->sub_device_type = "first platform";

  struct C_DeviceInterface *table = params->interface;
  table->initialize = initialize;
  table->set_device = set_device;
  table->get_device = get_device;
  table->get_device_count = get_device_count;
  table->get_device_list = get_device_list;
  table->create_stream = create_stream;
  table->destroy_stream = destroy_stream;
  table->stream_add_callback = add_callback;
  table->stream_wait_event = wait_event;
  table->create_event = create_event;
  table->destroy_event = destroy_event;
  table->record_event = record_event;
  table->query_event = query_event;
  table->synchronize_event = synchronize_event;
  table->device_memory_allocate = table->host_memory_allocate = allocate;
  table->device_memory_deallocate = table->host_memory_deallocate = deallocate;
  table->device_memory_set = set_memory;
  table->async_memory_copy_h2d = table->async_memory_copy_d2h = table->async_memory_copy_d2d = copy;
  table->device_memory_stats = memory_stats;
}
