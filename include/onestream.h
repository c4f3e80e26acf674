/* onestream: one current stream for every library in the process.
 *
 * Every function that returns a status returns ONESTREAM_OK or changes nothing, and then
 * onestream_last_error() says why. A null argument is an error unless its comment allows it. */
#ifndef ONESTREAM_H
#define ONESTREAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add statuses. */
typedef int32_t onestream_status;
enum {
  ONESTREAM_OK = 0,
  ONESTREAM_INVALID_ARGUMENT = 1,
  ONESTREAM_UNAVAILABLE = 2,
  ONESTREAM_UNSUPPORTED = 3,
  ONESTREAM_DRIVER = 4,
  ONESTREAM_PLUGIN = 5,
  ONESTREAM_OUT_OF_MEMORY = 6,
  ONESTREAM_WORK_FAILED = 7,
  ONESTREAM_CAPTURING = 8,
  ONESTREAM_DEADLOCK = 9,
  ONESTREAM_INVALID_STATE = 10,
  ONESTREAM_FORKED = 11,
  ONESTREAM_LIMIT_EXCEEDED = 12,
  ONESTREAM_FRAMEWORK = 13,
  ONESTREAM_INTERNAL = 14
};

/* As a device index: the one that the driver has current on this thread. */
enum { ONESTREAM_CURRENT_DEVICE = -1 };
enum { ONESTREAM_STREAM_BLOCKING = 1 };
/* In a capture, a record of an external event and a wait for one become nodes of the graph. */
enum { ONESTREAM_EVENT_TIMING = 1, ONESTREAM_EVENT_BLOCKING = 2, ONESTREAM_EVENT_INTERPROCESS = 4, ONESTREAM_EVENT_EXTERNAL = 8 };
enum { ONESTREAM_IPC_HANDLE_SIZE = 64 };

/* Lives as long as the process. */
typedef struct onestream_backend onestream_backend;
/* A reference to a stream or an event. Release each one that a function gives you. */
typedef struct onestream_stream onestream_stream;
typedef struct onestream_event onestream_event;
/* A fixed number of streams that a server's requests share, and one use of one of them. */
typedef struct onestream_pool onestream_pool;
typedef struct onestream_lease onestream_lease;
/* A share of a device's multiprocessors. */
typedef struct onestream_partition onestream_partition;
typedef struct { uint64_t token; } onestream_scope;

/* This thread's last failure, valid until its next. Never null. */
const char *onestream_last_error(void);

/* Devices. `name` is "cpu", "cuda", "hip", "xpu", or a plugin's device type. */
onestream_status onestream_backend_open(const char *name, const onestream_backend **backend);
onestream_status onestream_load_plugin(const char *path, const onestream_backend **backend);
onestream_status onestream_device_count(const onestream_backend *backend, int32_t *count);
onestream_status onestream_get_device(const onestream_backend *backend, int32_t *device);
onestream_status onestream_set_device(const onestream_backend *backend, int32_t device);
onestream_status onestream_device_synchronize(const onestream_backend *backend, int32_t device);
onestream_status onestream_memory_info(const onestream_backend *backend, int32_t device, size_t *free_bytes, size_t *total_bytes);
/* A lower number runs first, so *greatest <= *least. */
onestream_status onestream_priority_range(const onestream_backend *backend, int32_t device, int32_t *least, int32_t *greatest);

/* Streams. */
onestream_status onestream_stream_create(const onestream_backend *backend, int32_t device, int32_t priority, uint32_t flags, onestream_stream **stream);
/* The same with a name, which shows in the race checker's reports and in Nsight. It is UTF-8, of 1 to 256 bytes. */
onestream_status onestream_stream_create_named(const onestream_backend *backend, int32_t device, int32_t priority, uint32_t flags, const char *name, onestream_stream **stream);
/* Copies the name, or an empty string if there is none. `size` must have room for it: 257 always has. */
onestream_status onestream_stream_name(const onestream_stream *stream, char *name, size_t size);
/* `raw` may be null, which is the default stream. `release` may be null; otherwise it is called with `owner`,
 * on any thread, once nothing uses the stream, and not at all if this fails. */
onestream_status onestream_stream_adopt(const onestream_backend *backend, int32_t device, void *raw, void *owner, void (*release)(void *owner), onestream_stream **stream);
onestream_status onestream_stream_clone(const onestream_stream *stream, onestream_stream **clone);
onestream_status onestream_stream_release(onestream_stream *stream);
/* Keeps the raw handle valid for good. Once released, the queue may be reused for a new stream. */
onestream_status onestream_stream_keep(const onestream_stream *stream);
onestream_status onestream_stream_raw(const onestream_stream *stream, void **raw);
onestream_status onestream_stream_id(const onestream_stream *stream, uint64_t *id);
onestream_status onestream_stream_device(const onestream_stream *stream, const onestream_backend **backend, int32_t *device);
onestream_status onestream_stream_priority(const onestream_stream *stream, int32_t *priority);
onestream_status onestream_stream_query(const onestream_stream *stream, bool *done);
onestream_status onestream_stream_is_capturing(const onestream_stream *stream, bool *capturing);
onestream_status onestream_stream_synchronize(const onestream_stream *stream);
onestream_status onestream_stream_wait_stream(const onestream_stream *stream, const onestream_stream *other);
onestream_status onestream_stream_wait_event(const onestream_stream *stream, const onestream_event *event);
/* `work` must not throw, nor call the stream's driver. `data` may be null. */
onestream_status onestream_stream_enqueue(const onestream_stream *stream, void (*work)(void *data), void *data);

/* Pools. `size` is from 1 to 1024. A pool may be released before its leases. */
onestream_status onestream_pool_create(const onestream_backend *backend, int32_t device, size_t size, int32_t priority, onestream_pool **pool);
onestream_status onestream_pool_release(onestream_pool *pool);
/* Gives the stream with the fewest leases, and of those the first. It never waits. `*stream` belongs to the
 * lease: release only that. */
onestream_status onestream_pool_lease(const onestream_pool *pool, onestream_lease **lease, const onestream_stream **stream);
onestream_status onestream_lease_release(onestream_lease *lease);

/* Partitions, on cuda and hip. A partition has at most `sms` multiprocessors, and may be released before its streams. */
onestream_status onestream_partition_create(const onestream_backend *backend, int32_t device, size_t sms, onestream_partition **partition);
onestream_status onestream_partition_release(onestream_partition *partition);
/* How many it has: the device hands them out in groups. */
onestream_status onestream_partition_sms(const onestream_partition *partition, size_t *sms);
/* Makes a stream whose kernels run on those alone. */
onestream_status onestream_partition_stream(const onestream_partition *partition, int32_t priority, onestream_stream **stream);

/* Events. One takes its device from the first stream that it is recorded on. */
onestream_status onestream_event_create(uint32_t flags, onestream_event **event);
onestream_status onestream_event_release(onestream_event *event);
onestream_status onestream_event_record(const onestream_event *event, const onestream_stream *stream);
onestream_status onestream_event_query(const onestream_event *event, bool *done);
onestream_status onestream_event_synchronize(const onestream_event *event);
onestream_status onestream_event_elapsed_ms(const onestream_event *start, const onestream_event *end, double *ms);
/* The driver's handle, which is null until the first record. */
onestream_status onestream_event_raw(const onestream_event *event, void **raw);
/* Writes ONESTREAM_IPC_HANDLE_SIZE bytes, by which another process can open this interprocess event. */
onestream_status onestream_event_ipc_handle(const onestream_event *event, void *handle);
/* Opens the event that another process exported, through onestream, PyTorch or the driver. */
onestream_status onestream_event_open(const onestream_backend *backend, int32_t device, const void *handle, onestream_event **event);

/* The current stream. The raw form takes no reference: its handle is valid while that stream is current. */
onestream_status onestream_get_current_raw(const onestream_backend *backend, int32_t device, void **raw);
onestream_status onestream_get_current_id(const onestream_backend *backend, int32_t device, uint64_t *id);
onestream_status onestream_get_current_stream(const onestream_backend *backend, int32_t device, onestream_stream **stream);
onestream_status onestream_default_stream(const onestream_backend *backend, int32_t device, onestream_stream **stream);
onestream_status onestream_set_current_stream(const onestream_stream *stream);
onestream_status onestream_clear_current_stream(const onestream_backend *backend, int32_t device);
onestream_status onestream_set_process_stream(const onestream_stream *stream);

/* The device's context: its stream is the current one, and setting that is process-wide. */
onestream_status onestream_context_stream(const onestream_backend *backend, int32_t device, onestream_stream **stream);
onestream_status onestream_context_set_stream(const onestream_backend *backend, int32_t device, const onestream_stream *stream);

/* Scopes. Leave each once, on the thread that entered it, in any order. */
onestream_status onestream_enter(const onestream_stream *stream, onestream_scope *scope);
onestream_status onestream_enter_device(const onestream_backend *backend, int32_t device, onestream_scope *scope);
onestream_status onestream_leave(onestream_scope scope);

/* Frameworks. A getter and a setter return 0 for success, and must not call onestream. `data` may be null. */
onestream_status onestream_attach_pytorch(void);
onestream_status onestream_register_framework(const char *name, const char *backend, int32_t (*get)(void *data, int32_t device, void **raw), int32_t (*set)(void *data, int32_t device, void *raw), void *data);
onestream_status onestream_detach(const char *name);

/* The table through which other copies of onestream share this one's state; null on failure. */
const void *onestream_table(void);

#ifdef __cplusplus
}
#endif
#endif
