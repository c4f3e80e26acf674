/* onestream: one current stream for every library in the process.
 *
 * Every function that returns a status returns ONESTREAM_OK or changes nothing, and then
 * onestream_last_error() says why. A null argument is an error unless its comment allows it.
 * Any function that reaches a driver can fail with DRIVER or PLUGIN, and in a forked child with FORKED.
 * Any thread may call any function. */
#ifndef ONESTREAM_H
#define ONESTREAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The release of this header, in the form that onestream_version() gives. */
#define ONESTREAM_VERSION 3000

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
enum { ONESTREAM_STREAM_BLOCKING = 1, ONESTREAM_STREAM_NON_BLOCKING = 2 };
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
/* A block whose branches overlap. */
typedef struct onestream_parallel onestream_parallel;
/* An open scope. */
typedef struct { uint64_t token; } onestream_scope;

/* The release of the library that is loaded, as major * 1000000 + minor * 1000 + patch. Compare it with
 * ONESTREAM_VERSION. */
uint32_t onestream_version(void);

/* This thread's last failure, valid until its next. Never null. */
const char *onestream_last_error(void);

/* ---- Devices ---- */

/* Loads a backend's driver, and creates no context. `name` is "cpu", "cuda", "hip", "xpu", or a plugin's device
 * type. UNAVAILABLE if the driver or its devices are missing. */
onestream_status onestream_backend_open(const char *name, const onestream_backend **backend);

/* Loads a PaddlePaddle device plugin. UNAVAILABLE if the file is none, and PLUGIN if it fails to start. */
onestream_status onestream_load_plugin(const char *path, const onestream_backend **backend);

/* How many devices the backend has; at least one. */
onestream_status onestream_device_count(const onestream_backend *backend, int32_t *count);

/* The index of the device that the driver has current on this thread. */
onestream_status onestream_get_device(const onestream_backend *backend, int32_t *device);

/* Makes a device current on this thread. */
onestream_status onestream_set_device(const onestream_backend *backend, int32_t device);

/* Waits for every stream of a device. CAPTURING if that is known to invalidate a graph capture. */
onestream_status onestream_device_synchronize(const onestream_backend *backend, int32_t device);

/* The device's unallocated and total memory, in bytes. */
onestream_status onestream_memory_info(const onestream_backend *backend, int32_t device, size_t *free_bytes, size_t *total_bytes);

/* The priorities that the device's streams can have. A lower number runs first, so *greatest <= *least. */
onestream_status onestream_priority_range(const onestream_backend *backend, int32_t device, int32_t *least, int32_t *greatest);

/* ---- Streams ---- */

/* Makes a stream. Priority 0 is normal, and one out of range is an error. With `flags` 0 or
 * ONESTREAM_STREAM_BLOCKING it keeps the program's order with the default stream, and its scopes do with the streams
 * that they replace. With ONESTREAM_STREAM_NON_BLOCKING it waits only where it is told to. */
onestream_status onestream_stream_create(const onestream_backend *backend, int32_t device, int32_t priority, uint32_t flags, onestream_stream **stream);

/* The same with a name, which shows in the race checker's reports and in Nsight. It is UTF-8, of 1 to 256 bytes. */
onestream_status onestream_stream_create_named(const onestream_backend *backend, int32_t device, int32_t priority, uint32_t flags, const char *name, onestream_stream **stream);

/* Copies the name, or an empty string if there is none. `size` must have room for it: 257 always has. */
onestream_status onestream_stream_name(const onestream_stream *stream, char *name, size_t size);

/* Wraps another library's stream, and never destroys it. `raw` may be null, which is the default stream. `release`
 * may be null, and `raw` must then outlive every use. Otherwise it is called with `owner`, on any thread, once
 * nothing uses the stream, and not at all if this fails. */
onestream_status onestream_stream_adopt(const onestream_backend *backend, int32_t device, void *raw, void *owner, void (*release)(void *owner), onestream_stream **stream);

/* Gives another reference to the same stream. */
onestream_status onestream_stream_clone(const onestream_stream *stream, onestream_stream **clone);

/* Gives up a reference. It never waits, and work that is in the stream still runs. */
onestream_status onestream_stream_release(onestream_stream *stream);

/* Calls `release(owner)` once, on any thread, when the stream's work so far is over. After a failure it never does. */
onestream_status onestream_stream_hold(const onestream_stream *stream, void *owner, void (*release)(void *owner));

/* Keeps the raw handle valid forever. Once released, the queue may be reused for a new stream. */
onestream_status onestream_stream_keep(const onestream_stream *stream);

/* The vendor's handle, such as a cudaStream_t. It is valid while the stream lives. */
onestream_status onestream_stream_raw(const onestream_stream *stream, void **raw);

/* A number that no other stream of this process ever has. */
onestream_status onestream_stream_id(const onestream_stream *stream, uint64_t *id);

/* The backend and the index of the stream's device. */
onestream_status onestream_stream_device(const onestream_stream *stream, const onestream_backend **backend, int32_t *device);

/* The stream's priority. A lower number runs first. */
onestream_status onestream_stream_priority(const onestream_stream *stream, int32_t *priority);

/* Whether all its work is done. CAPTURING while it is captured, and WORK_FAILED, once, if host work has failed. */
onestream_status onestream_stream_query(const onestream_stream *stream, bool *done);

/* Whether its work now goes into a graph instead of running. */
onestream_status onestream_stream_is_capturing(const onestream_stream *stream, bool *capturing);

/* Waits until all its work is done. It fails as a query does, and with DEADLOCK inside the stream's own work. */
onestream_status onestream_stream_synchronize(const onestream_stream *stream);

/* Makes the later work of `stream` wait for the work that `other` has so far. The host does not wait. */
onestream_status onestream_stream_wait_stream(const onestream_stream *stream, const onestream_stream *other);

/* Makes the later work of `stream` wait for the event's latest record. The host does not wait. */
onestream_status onestream_stream_wait_event(const onestream_stream *stream, const onestream_event *event);

/* Runs work(data) on the host, in stream order. `work` must not throw, nor call the stream's driver. `data` may be
 * null. CAPTURING while the stream is captured. */
onestream_status onestream_stream_enqueue(const onestream_stream *stream, void (*work)(void *data), void *data);

/* ---- Pools ---- */

/* Makes `size` streams, from 1 to 1024, for a server's requests to share. */
onestream_status onestream_pool_create(const onestream_backend *backend, int32_t device, size_t size, int32_t priority, onestream_pool **pool);

/* The same, with the `flags` of onestream_stream_create. */
onestream_status onestream_pool_create_with_flags(const onestream_backend *backend, int32_t device, size_t size, int32_t priority, uint32_t flags, onestream_pool **pool);

/* Gives up the pool. Its leases stay valid. */
onestream_status onestream_pool_release(onestream_pool *pool);

/* Gives the stream with the fewest leases, and of those the first. The host never waits. The stream's work comes after
 * that of the leases that this thread has released. `*stream` belongs to the lease: release only that. */
onestream_status onestream_pool_lease(const onestream_pool *pool, onestream_lease **lease, const onestream_stream **stream);

/* Ends one use of a pool's stream. */
onestream_status onestream_lease_release(onestream_lease *lease);

/* ---- Partitions ---- */

/* Takes at most `sms` of a device's multiprocessors. UNSUPPORTED on other backends than cuda and hip. */
onestream_status onestream_partition_create(const onestream_backend *backend, int32_t device, size_t sms, onestream_partition **partition);

/* Gives up the partition. Its streams stay valid. */
onestream_status onestream_partition_release(onestream_partition *partition);

/* How many multiprocessors it has: the device hands them out in groups. */
onestream_status onestream_partition_sms(const onestream_partition *partition, size_t *sms);

/* Makes a stream whose kernels run on those alone. */
onestream_status onestream_partition_stream(const onestream_partition *partition, int32_t priority, onestream_stream **stream);

/* ---- Events ---- */

/* Makes an event, with 0 or any of the ONESTREAM_EVENT_ flags. It takes its device from the first stream that it
 * is recorded on, and is complete until then. */
onestream_status onestream_event_create(uint32_t flags, onestream_event **event);

/* Gives up the event. Waits for it are not affected. */
onestream_status onestream_event_release(onestream_event *event);

/* Marks the stream's work so far. UNSUPPORTED if the backend lacks one of the event's flags. */
onestream_status onestream_event_record(const onestream_event *event, const onestream_stream *stream);

/* Whether the work before its latest record is done. CAPTURING if that record went into a graph. */
onestream_status onestream_event_query(const onestream_event *event, bool *done);

/* Waits for the work before its latest record. It fails as a query does. */
onestream_status onestream_event_synchronize(const onestream_event *event);

/* The milliseconds between two timing events of one device. INVALID_STATE unless both are complete. */
onestream_status onestream_event_elapsed_ms(const onestream_event *start, const onestream_event *end, double *ms);

/* The vendor's handle, which is null until the first record. */
onestream_status onestream_event_raw(const onestream_event *event, void **raw);

/* Writes ONESTREAM_IPC_HANDLE_SIZE bytes, by which another process can open this interprocess event. */
onestream_status onestream_event_ipc_handle(const onestream_event *event, void *handle);

/* Opens the event that another process exported, through onestream, PyTorch or the driver. */
onestream_status onestream_event_open(const onestream_backend *backend, int32_t device, const void *handle, onestream_event **event);

/* ---- The current stream ---- */

/* The vendor's handle of the device's current stream, for a launch. It takes no reference, and is valid while that
 * stream is current. This is the fastest way to read it. */
onestream_status onestream_get_current_raw(const onestream_backend *backend, int32_t device, void **raw);

/* The id of the device's current stream. */
onestream_status onestream_get_current_id(const onestream_backend *backend, int32_t device, uint64_t *id);

/* A reference to the device's current stream. */
onestream_status onestream_get_current_stream(const onestream_backend *backend, int32_t device, onestream_stream **stream);

/* A reference to the device's own stream: the null stream on a GPU. */
onestream_status onestream_default_stream(const onestream_backend *backend, int32_t device, onestream_stream **stream);

/* Makes the stream current for its device on this thread. Inside a scope, this ends with that scope. */
onestream_status onestream_set_current_stream(const onestream_stream *stream);

/* Has this thread follow the process's stream again. */
onestream_status onestream_clear_current_stream(const onestream_backend *backend, int32_t device);

/* Makes the stream current on every thread that has no setting of its own. UNSUPPORTED while PyTorch or CuPy is
 * attached. */
onestream_status onestream_set_process_stream(const onestream_stream *stream);

/* The same as onestream_get_current_stream, under the name that Paddle's device contexts use. */
onestream_status onestream_context_stream(const onestream_backend *backend, int32_t device, onestream_stream **stream);

/* The same as onestream_set_process_stream, and checks that the stream is on that device. */
onestream_status onestream_context_set_stream(const onestream_backend *backend, int32_t device, const onestream_stream *stream);

/* ---- Scopes ---- */

/* Makes the stream and its device current on this thread, and in attached frameworks, until onestream_leave. It
 * does not wait for work on the stream that was current. */
onestream_status onestream_enter(const onestream_stream *stream, onestream_scope *scope);

/* Makes a device current on this thread until onestream_leave. */
onestream_status onestream_enter_device(const onestream_backend *backend, int32_t device, onestream_scope *scope);

/* Ends a scope. Leave each once, on the thread that entered it, in any order; otherwise INVALID_STATE. */
onestream_status onestream_leave(onestream_scope scope);

/* Begins a block whose branches all start after the current stream's work so far. The block's own work is a branch
 * too, whose stream is current from now on. */
onestream_status onestream_parallel_begin(const onestream_backend *backend, int32_t device, onestream_parallel **parallel);

/* Opens a scope of a new branch. End it with onestream_leave. */
onestream_status onestream_parallel_branch(const onestream_parallel *parallel, int32_t priority, onestream_scope *scope);

/* Ends and releases the block, on the thread that began it. The outer stream waits for every branch; the host does not. */
onestream_status onestream_parallel_end(onestream_parallel *parallel);

/* ---- Frameworks ---- */

/* Keeps PyTorch's current stream in step with this one. UNAVAILABLE if no GPU build of it is loaded. */
onestream_status onestream_attach_pytorch(void);

/* The same for another library, through its getter and setter. They return 0 for success, and must not call
 * onestream. `data` may be null. */
onestream_status onestream_register_framework(const char *name, const char *backend, int32_t (*get)(void *data, int32_t device, void **raw), int32_t (*set)(void *data, int32_t device, void *raw), void *data);

/* Stops following a framework. PyTorch's name is "torch". A name that is not attached is no error. */
onestream_status onestream_detach(const char *name);

/* ---- Other copies ---- */

/* The table through which other copies of onestream share this one's state; null on failure. */
const void *onestream_table(void);

#ifdef __cplusplus
}
#endif
#endif
