/* A whole device plugin to start from. Its two "devices" are the host, and each stream is a thread with a
 * FIFO queue. onestream and PaddlePaddle both load the result:
 *
 *   cc -O2 -shared -fPIC -pthread -Isrc/sys examples/plugin/example_plugin.c -o libexample_plugin.so
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "plugin.h"

enum { DEVICES = 2 };
static const size_t MEMORY_BYTES = (size_t)4 << 30;

/* One record of an event. A wait holds on to it, so that a later record does not move the wait. */
typedef struct {
  int references;
  bool reached;
} Mark;

typedef struct Job {
  enum { COPY, CALL, REACH, AWAIT } kind;
  void *to;
  const void *from;
  size_t size;
  C_Callback callback;
  Mark *mark;
  struct Job *next;
} Job;

struct C_Stream_st {
  struct C_Device_st device;
  Job *first, *last;
  uint64_t submitted, completed;
  bool has_thread, destroyed;
  int waiters;
  struct C_Stream_st *next;
};

struct C_Event_st {
  Mark *latest;
};

/* One lock guards everything below. It is never held while a job runs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static struct C_Stream_st default_streams[DEVICES] = {{.device = {0}}, {.device = {1}}};
static C_Stream created_streams;
static size_t allocated[DEVICES];
static _Thread_local int current_device;

static C_Status unlock(C_Status status) {
  pthread_mutex_unlock(&lock);
  return status;
}

/* The null stream is the device's default one. */
static C_Stream or_default(C_Device device, C_Stream stream) { return stream ? stream : &default_streams[device->id]; }

static Mark *hold(Mark *mark) {
  mark->references++;
  return mark;
}

static void release(Mark *mark) {
  if (mark && --mark->references == 0) free(mark);
}

static void await_mark(Mark *mark) {
  while (!mark->reached) pthread_cond_wait(&progress, &lock);
}

static void free_if_finished(C_Stream stream) {
  if (!stream->destroyed || stream->has_thread || stream->waiters) return;
  C_Stream *link = &created_streams;
  while (*link != stream) link = &(*link)->next;
  *link = stream->next;
  free(stream);
}

static void *serve(void *argument) {
  C_Stream stream = argument;
  current_device = stream->device.id;
  pthread_mutex_lock(&lock);
  for (Job *job; (job = stream->first);) {
    stream->first = job->next;
    if (job->kind == AWAIT) await_mark(job->mark);
    pthread_mutex_unlock(&lock);
    C_Status status = C_SUCCESS;
    if (job->kind == COPY) memcpy(job->to, job->from, job->size);
    if (job->kind == CALL) job->callback(&stream->device, stream, job->to, &status);
    pthread_mutex_lock(&lock);
    if (job->kind == REACH) job->mark->reached = true;
    release(job->mark);
    free(job);
    stream->completed++;
    pthread_cond_broadcast(&progress);
  }
  stream->has_thread = false;
  free_if_finished(stream);
  pthread_mutex_unlock(&lock);
  return NULL;
}

/* The caller holds the lock. */
static C_Status submit(C_Stream stream, Job description) {
  Job *job = malloc(sizeof *job);
  pthread_t thread;
  if (!job || (!stream->has_thread && (pthread_create(&thread, NULL, serve, stream) || pthread_detach(thread)))) {
    free(job);
    return C_FAILED;
  }
  stream->has_thread = true;
  *job = description;
  if (job->mark) hold(job->mark);
  *(stream->first ? &stream->last->next : &stream->first) = job;
  stream->last = job;
  stream->submitted++;
  return C_SUCCESS;
}

static void drain(C_Stream stream) {
  stream->waiters++;
  for (uint64_t target = stream->submitted; stream->completed < target;) pthread_cond_wait(&progress, &lock);
  stream->waiters--;
}

static C_Status set_device(C_Device device) {
  if (device->id < 0 || device->id >= DEVICES) return C_ERROR;
  current_device = device->id;
  return C_SUCCESS;
}

static C_Status get_device(C_Device device) {
  device->id = current_device;
  return C_SUCCESS;
}

static C_Status get_device_count(size_t *count) {
  *count = DEVICES;
  return C_SUCCESS;
}

static C_Status get_device_list(size_t *ids) {
  for (size_t id = 0; id < DEVICES; id++) ids[id] = id;
  return C_SUCCESS;
}

static C_Status create_stream(C_Device device, C_Stream *stream) {
  if (!(*stream = calloc(1, sizeof **stream))) return C_FAILED;
  (*stream)->device = *device;
  pthread_mutex_lock(&lock);
  (*stream)->next = created_streams;
  created_streams = *stream;
  return unlock(C_SUCCESS);
}

static C_Status destroy_stream(C_Device device, C_Stream stream) {
  if (!stream) return C_ERROR;
  pthread_mutex_lock(&lock);
  stream->destroyed = true;
  free_if_finished(stream);
  return unlock(C_SUCCESS);
}

/* C_FAILED is how a query says "not yet". */
static C_Status query_stream(C_Device device, C_Stream stream) {
  stream = or_default(device, stream);
  pthread_mutex_lock(&lock);
  return unlock(stream->completed == stream->submitted ? C_SUCCESS : C_FAILED);
}

static C_Status synchronize_stream(C_Device device, C_Stream stream) {
  pthread_mutex_lock(&lock);
  drain(or_default(device, stream));
  return unlock(C_SUCCESS);
}

static C_Status synchronize_device(C_Device device) {
  pthread_mutex_lock(&lock);
  drain(&default_streams[device->id]);
  for (C_Stream stream = created_streams, next; stream; stream = next) {
    if (stream->device.id == device->id) drain(stream);
    next = stream->next;
    free_if_finished(stream);
  }
  return unlock(C_SUCCESS);
}

static C_Status add_callback(C_Device device, C_Stream stream, C_Callback callback, void *data) {
  pthread_mutex_lock(&lock);
  return unlock(submit(or_default(device, stream), (Job){.kind = CALL, .callback = callback, .to = data}));
}

static C_Status create_event(C_Device device, C_Event *event) {
  return (*event = calloc(1, sizeof **event)) ? C_SUCCESS : C_FAILED;
}

static C_Status destroy_event(C_Device device, C_Event event) {
  pthread_mutex_lock(&lock);
  release(event->latest);
  free(event);
  return unlock(C_SUCCESS);
}

static C_Status record_event(C_Device device, C_Stream stream, C_Event event) {
  Mark *mark = calloc(1, sizeof *mark);
  if (!mark) return C_FAILED;
  stream = or_default(device, stream);
  pthread_mutex_lock(&lock);
  mark->reached = stream->completed == stream->submitted;
  if (!mark->reached && submit(stream, (Job){.kind = REACH, .mark = mark}) != C_SUCCESS) {
    free(mark);
    return unlock(C_FAILED);
  }
  release(event->latest);
  event->latest = hold(mark);
  return unlock(C_SUCCESS);
}

static C_Status query_event(C_Device device, C_Event event) {
  pthread_mutex_lock(&lock);
  return unlock(!event->latest || event->latest->reached ? C_SUCCESS : C_FAILED);
}

static C_Status synchronize_event(C_Device device, C_Event event) {
  pthread_mutex_lock(&lock);
  Mark *mark = event->latest;
  if (mark) await_mark(hold(mark));
  release(mark);
  return unlock(C_SUCCESS);
}

static C_Status wait_event(C_Device device, C_Stream stream, C_Event event) {
  pthread_mutex_lock(&lock);
  if (!event->latest || event->latest->reached) return unlock(C_SUCCESS);
  return unlock(submit(or_default(device, stream), (Job){.kind = AWAIT, .mark = event->latest}));
}

static C_Status allocate(C_Device device, void **address, size_t size) {
  pthread_mutex_lock(&lock);
  if (size > MEMORY_BYTES - allocated[device->id] || !(*address = malloc(size))) return unlock(C_FAILED);
  allocated[device->id] += size;
  return unlock(C_SUCCESS);
}

static C_Status deallocate(C_Device device, void *address, size_t size) {
  free(address);
  pthread_mutex_lock(&lock);
  allocated[device->id] -= size;
  return unlock(C_SUCCESS);
}

static C_Status set_memory(C_Device device, void *to, unsigned char value, size_t size) {
  memset(to, value, size);
  return C_SUCCESS;
}

static C_Status copy_now(C_Device device, void *to, const void *from, size_t size) {
  memcpy(to, from, size);
  return C_SUCCESS;
}

static C_Status copy_later(C_Device device, C_Stream stream, void *to, const void *from, size_t size) {
  pthread_mutex_lock(&lock);
  return unlock(submit(or_default(device, stream), (Job){.kind = COPY, .to = to, .from = from, .size = size}));
}

static C_Status memory_stats(C_Device device, size_t *total, size_t *free_bytes) {
  pthread_mutex_lock(&lock);
  *total = MEMORY_BYTES;
  *free_bytes = MEMORY_BYTES - allocated[device->id];
  return unlock(C_SUCCESS);
}

static C_Status min_chunk_size(C_Device device, size_t *size) {
  *size = 512;
  return C_SUCCESS;
}

/* Promise only what is true: see plugin.h. */
unsigned OnestreamPromises(void) { return ONESTREAM_PROMISE_CALLBACKS | ONESTREAM_PROMISE_NULL_STREAM | ONESTREAM_PROMISE_GET_DEVICE; }

void InitPlugin(struct CustomRuntimeParams *params) {
  params->version = (struct CustomRuntimeVersion){0, 1, 1};
  params->device_type = "example";
  params->sub_device_type = "host threads";

  struct C_DeviceInterface *table = params->interface;
  table->set_device = set_device;
  table->get_device = get_device;
  table->get_device_count = get_device_count;
  table->get_device_list = get_device_list;
  table->synchronize_device = synchronize_device;
  table->create_stream = create_stream;
  table->destroy_stream = destroy_stream;
  table->query_stream = query_stream;
  table->synchronize_stream = synchronize_stream;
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
  table->memory_copy_h2d = table->memory_copy_d2h = table->memory_copy_d2d = copy_now;
  table->async_memory_copy_h2d = table->async_memory_copy_d2h = table->async_memory_copy_d2d = copy_later;
  table->device_memory_stats = memory_stats;
  table->device_min_chunk_size = min_chunk_size;
}
