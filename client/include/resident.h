/* libresident: maps datasets that a Resident server keeps on a GPU. Link with -lresident.
 *
 * The library needs only libc, and opens the CUDA driver when it is first asked for a GPU. It is
 * thread-safe. It never prints, aborts or installs a signal handler, and it leaves the caller's
 * current CUDA context as it was.
 *
 * The first acquire starts one thread, with all signals blocked. It sleeps until a server stops,
 * and then hands this process's leases back to the next server. For that the library keeps a
 * descriptor for each segment, up to a quarter of RLIMIT_NOFILE. Datasets beyond that limit also
 * stay valid across a restart, but the next server does not know about them.
 *
 * A forked child has none of its parent's leases or connections. It may keep reading host
 * datasets, releases nothing of the parent's, and connects again if it acquires.
 *
 * Structs start with their size and only ever grow at the end. Zero an options struct and set
 * `struct_size`: zero is the default of every other field, and NULL stands for all the defaults.
 */
#ifndef RESIDENT_H_
#define RESIDENT_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the library's release, such as "0.1.0". */
const char* resident_library_release(void);

/* ---- Errors ----
 *
 * A call that can fail returns NULL on success. On failure it returns an error that the caller
 * frees, and writes to none of its outputs. */

typedef struct resident_error resident_error;

/* Returns the canonical gRPC status code. */
int resident_error_code(const resident_error* error);

/* Returns a stable name for the cause: one of the reasons in residency.proto, or NAME_AMBIGUOUS,
 * DEVICE_NOT_VISIBLE, INDEX_OUT_OF_RANGE or DEADLINE_EXCEEDED. It lives as long as the error. */
const char* resident_error_reason(const resident_error* error);

/* Returns one line of UTF-8 with the cause and the remedy. It lives as long as the error. */
const char* resident_error_message(const resident_error* error);

/* Frees an error. Does nothing if `error` is NULL. */
void resident_error_free(resident_error* error);

/* ---- Clients ---- */

typedef struct resident_client resident_client;

/* Connects to the server at `socket`. NULL means $RESIDENT_SOCKET or, if that is unset, the user's
 * default server, which is started if it is not running. A server gets ten seconds to accept a
 * connection, regardless of a call's own timeout.
 *
 * Connecting also succeeds if a server has run at `socket` and is now down. Calls then wait for the
 * next server, and are retried if a server stops during the call. They fail with SERVER_UNAVAILABLE
 * at their timeout. Without a timeout they fail after a minute, or after five seconds if this
 * process has never been connected. */
resident_error* resident_connect(const char* socket, resident_client** client);

/* Frees the client and sets it to NULL. Datasets that it acquired stay valid. */
void resident_disconnect(resident_client** client);

/* Called about ten times a second, on the caller's thread, while a call waits for the server.
 * `loaded` and `size` are the bytes loaded and the total bytes of the load that an acquire is
 * waiting for, or else zero. A nonzero result ends the call as a timeout would, with CANCELLED. The
 * callback must not throw. */
typedef int (*resident_wait_callback)(void* context, uint64_t loaded, uint64_t size);

/* Options for the calls that have no options struct of their own. */
typedef struct resident_call_options {
  size_t struct_size;
  uint64_t timeout_ms; /* Zero: no limit. */
  resident_wait_callback on_wait;
  void* context; /* Passed to `on_wait`. */
} resident_call_options;

typedef enum resident_format {
  RESIDENT_FORMAT_AUTO = 0, /* Detected from the extension, then the first bytes. Otherwise raw. */
  RESIDENT_FORMAT_RAW = 1,
  RESIDENT_FORMAT_NPY = 2,
  RESIDENT_FORMAT_SAFETENSORS = 3,
  RESIDENT_FORMAT_GGUF = 4,
  RESIDENT_FORMAT_NPZ = 5,
  RESIDENT_FORMAT_FBIN = 6,
  RESIDENT_FORMAT_IBIN = 7,
  RESIDENT_FORMAT_U8BIN = 8,
  RESIDENT_FORMAT_I8BIN = 9,
  RESIDENT_FORMAT_FVECS = 10,
  RESIDENT_FORMAT_IVECS = 11,
  RESIDENT_FORMAT_BVECS = 12,
  RESIDENT_FORMAT_F16BIN = 13
} resident_format;

typedef enum resident_handle_kind {
  RESIDENT_HANDLE_DEFAULT = 0,  /* The dataset's default. Else CUDA_VMM, or HOST on the host. */
  RESIDENT_HANDLE_CUDA_VMM = 1, /* Read-only, and outlives the server. */
  RESIDENT_HANDLE_CUDA_IPC = 2, /* Not write-protected, and needs the server to keep running. */
  RESIDENT_HANDLE_HOST = 3      /* Read-only host memory, and outlives the server. */
} resident_handle_kind;

/* A device is "cuda:N" by this process's ordinals, "cuda" for its current GPU, a UUID ("GPU-..."),
 * or "cpu" (also "host"). NULL means the current GPU, or the host if neither this process nor the
 * server has a GPU. */

typedef struct resident_register_options {
  size_t struct_size;
  const char* device;   /* May be "all". NULL lets a server with at most one GPU choose. */
  int32_t format;       /* A resident_format. */
  int32_t handle_kind;  /* A resident_handle_kind. It becomes the dataset's default. */
  int32_t lazy;         /* Nonzero: check the header and load nothing. */
  int32_t pinned;       /* Nonzero: the dataset is freed only on request. */
  uint64_t timeout_ms;  /* Zero: no limit. The load continues after a timeout. */
  int32_t priority;     /* As in resident_acquire_options. It becomes the dataset's priority. */
  uint32_t deadline_ms; /* As in resident_acquire_options. */
  /* `dtype`, `shape`, `rank` and `offset` describe raw bytes, as in resident_acquire_options. */
  const char* dtype;
  const int64_t* shape;
  size_t rank;
  uint64_t offset;
  uint64_t cache_bytes; /* Nonzero: paged, as in resident_streaming.h. It implies `lazy`. */
  uint64_t flags;       /* RESIDENT_ACQUIRE_MAY_BORROW, if the dataset's readers have it. */
} resident_register_options;

/* Registers a file, a model's directory or a URL under `name`, and loads it. Repeating the call
 * changes nothing, except that a changed file becomes a new version. The options replace the
 * earlier ones. A URL is sent to the server with the credentials in this process's environment.
 * `version` may be NULL. */
resident_error* resident_register(resident_client* client, const char* name, const char* path,
                                  const resident_register_options* options, uint64_t* version);

/* Removes a name. Its current readers are not affected. */
resident_error* resident_unregister(resident_client* client, const char* name,
                                    const resident_call_options* options);

/* Frees a dataset's replicas, unless one has a reader. */
resident_error* resident_evict(resident_client* client, const char* name,
                               const resident_call_options* options);

typedef struct resident_reclaim_options {
  size_t struct_size;
  const char* device;
  int32_t priority;     /* As in resident_acquire_options. */
  uint32_t deadline_ms; /* As in resident_acquire_options. */
  /* Nonzero: reserve the memory for this process, as resident_acquire_options.private_bytes
   * does. */
  int32_t promise;
  uint64_t timeout_ms; /* Zero: no limit. */
  resident_wait_callback on_wait;
  void* context; /* Passed to `on_wait`. */
} resident_reclaim_options;

/* Frees memory for this process's own allocations, by evicting idle datasets until the device has
 * `bytes` free. If evicting them all would not be enough, evicts none and fails with OUT_OF_MEMORY.
 * `freed_bytes` may be NULL. */
resident_error* resident_reclaim(resident_client* client, uint64_t bytes,
                                 const resident_reclaim_options* options, uint64_t* freed_bytes);

typedef struct resident_summary {
  size_t struct_size; /* The caller sets it. */
  uint64_t version;
  uint64_t size;
  uint64_t tensor_count;
} resident_summary;

/* Describes a name's current version, and loads nothing. */
resident_error* resident_summarize(resident_client* client, const char* name,
                                   const resident_call_options* options, resident_summary* summary);

/* Waits until the name has a version after `version`, and describes it. The name need not exist
 * yet. */
resident_error* resident_watch(resident_client* client, const char* name, uint64_t version,
                               const resident_call_options* options, resident_summary* summary);

/* ---- Datasets ---- */

typedef struct resident_dataset resident_dataset;

typedef enum resident_acquire_flag {
  /* Fail with REPLICA_ABSENT instead of waiting for a load. Not for a path. */
  RESIDENT_ACQUIRE_NO_WAIT = 1,
  /* Fetch resident_dataset_info.digest. */
  RESIDENT_ACQUIRE_DIGEST = 2,
  /* For allocators that manage their own addresses: the caller maps resident_dataset_info.segments
   * with cuMemMap. The library then never waits for the GPU, and a loader must zero the padding and
   * give up write access itself. Requires CUDA_VMM. */
  RESIDENT_ACQUIRE_UNMAPPED = 4,
  /* Become the loader of the name's next version. See "The loader role". */
  RESIDENT_ACQUIRE_PUBLISH = 8,
  /* Store the sealed dataset on the server's disk. See "The loader role". */
  RESIDENT_ACQUIRE_DURABLE = 16,
  /* Do not look for the name or the key on the cluster's other nodes. NO_WAIT implies it. */
  RESIDENT_ACQUIRE_LOCAL = 32,
  /* The caller reaches the data only through each tensor's `data` or `offset`. The dataset can then
   * share the tensors that it has in common with others, and not only all of its bytes. Its tensors
   * may lie in any order and beyond `size`, with other bytes between them. See resident_seal. */
  RESIDENT_ACQUIRE_MAY_BORROW = 64
} resident_acquire_flag;

typedef struct resident_acquire_options {
  size_t struct_size;
  const char* device;
  int32_t format;            /* A resident_format, for a path. */
  int32_t handle_kind;       /* A resident_handle_kind. */
  uint64_t version;          /* Zero: the current one. */
  uint64_t timeout_ms;       /* Zero: no limit. The load continues after a timeout. */
  uint64_t stall_timeout_ms; /* A timeout that restarts whenever the load makes progress. */
  uint64_t flags;            /* Any of resident_acquire_flag. */
  const char* key;           /* Offers to load the data: see "The loader role". */
  resident_wait_callback on_wait;
  void* context; /* Passed to `on_wait`. */
  /* `priority`, `deadline_ms` and `private_bytes` are the Hints of residency.proto. */
  int32_t priority;       /* Higher is loaded sooner and evicted later. Zero: the dataset's. */
  uint32_t deadline_ms;   /* How long to wait for memory. Zero: fail with OUT_OF_MEMORY at once. */
  uint64_t private_bytes; /* Bytes to free and reserve for this process's own allocations. */
  /* `dtype`, `shape`, `rank` and `offset` describe raw bytes, as RawArray in residency.proto
   * does. */
  const char* dtype;    /* NULL: "U8". */
  const int64_t* shape; /* One length may be -1, which is inferred from the file's size. */
  size_t rank;          /* Zero: one axis, to the end of the file. */
  uint64_t offset;
  /* Keeps only this many of the first bytes on the GPU, in multiples of 2 MiB. The rest of the same
   * address range is pinned host memory, which kernels read across the bus. Zero: all on the GPU.
   */
  uint64_t gpu_bytes;
} resident_acquire_options;

/* Maps a dataset, which the server loads first if necessary. A `source` that contains a "/" is a
 * path or a URL. Any other `source` is a registered name or a file in the working directory. It is
 * an error if it is both and they are different data. The lease lasts until the dataset is released
 * or the process dies. */
resident_error* resident_acquire(resident_client* client, const char* source,
                                 const resident_acquire_options* options,
                                 resident_dataset** dataset);

/* Asks the server to load what resident_acquire would map. It is a hint, and other loads take
 * precedence. It uses the options `device`, `format`, `dtype`, `shape`, `rank`, `offset`,
 * `handle_kind`, `timeout_ms`, `on_wait` and `priority`. With RESIDENT_ACQUIRE_NO_WAIT it returns
 * without waiting for the load. RESIDENT_ACQUIRE_MAY_BORROW is the only other flag. */
resident_error* resident_prefetch(resident_client* client, const char* source,
                                  const resident_acquire_options* options);

/* Waits for the work that this process has queued on the dataset's GPU, unmaps the dataset, ends
 * its lease and sets `*dataset` to NULL. A second release therefore does nothing. Like cudaFree, it
 * must not be called during a stream capture or from a CUDA callback. It waits at most ten seconds
 * for an unresponsive server. */
void resident_release(resident_dataset** dataset);

/* Everything that the functions below return stays valid until the dataset is released. For a
 * loader with RESIDENT_ACQUIRE_MAY_BORROW, see resident_seal. */

typedef enum resident_role { RESIDENT_ROLE_READER = 1, RESIDENT_ROLE_LOADER = 2 } resident_role;

typedef struct resident_segment {
  uint64_t allocation; /* A CUmemGenericAllocationHandle. Its mappings outlive the release. */
  uint64_t size;
} resident_segment;

typedef struct resident_dataset_info {
  size_t struct_size;
  const char* name;
  uint64_t version;
  const char* device;  /* A UUID, or "host". */
  int32_t ordinal;     /* This process's CUDA ordinal of the device, or -1 for the host. */
  int32_t handle_kind; /* A resident_handle_kind. */
  const void* data;    /* The start of the mapping: a device pointer, unless on the host. */
  uint64_t size;       /* In bytes, to the end of the last tensor. */
  size_t tensor_count;
  size_t metadata_count;
  int32_t role;                     /* A resident_role. */
  const resident_segment* segments; /* With RESIDENT_ACQUIRE_UNMAPPED, in place of `data`. */
  size_t segment_count;
  const void* digest; /* As Digest.hashes in residency.proto, or NULL. */
  size_t digest_size;
  /* After resident_seal, 1 if this version has replaced a durable one and is not durable itself. */
  int32_t dropped_durable_copy;
} resident_dataset_info;

typedef struct resident_tensor {
  size_t struct_size;
  const char* name;  /* "data" for a file's one unnamed array. */
  const char* dtype; /* As in safetensors or GGUF: "F32", "BF16", "U8", "Q4_K" and so on. */
  size_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements. */
  const void* data;       /* On a 256-byte boundary. */
  uint64_t size;          /* In bytes. */
  uint64_t offset;        /* From the dataset's start. */
} resident_tensor;

typedef struct resident_metadata {
  size_t struct_size;
  const char* key; /* Keys and values are NUL-terminated UTF-8, and may contain NULs. */
  size_t key_size; /* On input, a size of zero means up to the first NUL, as for `value_size`. */
  const char* value;
  size_t value_size;
} resident_metadata;

const resident_dataset_info* resident_get_info(const resident_dataset* dataset);

/* Returns the tensor at `index`, or NULL if there is none. */
const resident_tensor* resident_get_tensor(const resident_dataset* dataset, size_t index);
/* Returns the tensor called `name`, or NULL if there is none. */
const resident_tensor* resident_find_tensor(const resident_dataset* dataset, const char* name);
/* Returns the metadata entry at `index`, or NULL if there is none. */
const resident_metadata* resident_get_metadata(const resident_dataset* dataset, size_t index);

/* ---- Suspending ----
 *
 * A suspended dataset keeps its addresses and its version, but has no memory behind them. The
 * server copies the data to its host cache, and may then evict it from the GPU. Resuming puts the
 * same bytes back at the same addresses, so pointers and captured CUDA graphs stay valid. A kernel
 * or a copy that reads a suspended dataset faults.
 *
 * This process holds on to the GPU's copy until it has the host cache's. So it can resume after the
 * source or the name has gone, and after the server was killed. If the host cache cannot take the
 * data, it stays on the GPU. A dataset in host memory stays as it is.
 *
 * Repeating either call changes nothing. No other thread may use the dataset during them. They fail
 * with INVALID_ARGUMENT for a loader, and for an early, paged, unmapped or CUDA_IPC dataset. */

/* Waits for the work that this process has queued on the GPU, and unmaps the memory. It does not
 * wait for the copy to the host cache: a thread with all signals blocked does. Like
 * resident_release, it must not be called during a stream capture or from a CUDA callback. */
resident_error* resident_suspend(resident_dataset* dataset);

typedef struct resident_resume_options {
  size_t struct_size;
  int32_t priority; /* This field and the next two are as in resident_acquire_options. */
  uint32_t deadline_ms;
  uint64_t private_bytes;
  uint64_t timeout_ms; /* Zero: no limit. */
  resident_wait_callback on_wait;
  void* context; /* Passed to `on_wait`. */
} resident_resume_options;

/* Maps the data again, which the server first brings back to the GPU if necessary. After a failure,
 * such as OUT_OF_MEMORY, the dataset is still suspended. */
resident_error* resident_resume(resident_dataset* dataset, const resident_resume_options* options);

/* ---- The loader role ----
 *
 * With a `key`, resident_acquire's `source` is any name, and the callers supply the data. The key
 * must change whenever the data would. One caller gets an empty dataset with RESIDENT_ROLE_LOADER,
 * which it allocates, writes and seals. The other callers wait, and then read. If the loader
 * releases the dataset or dies before sealing, one of them takes over. The result is a cache entry,
 * which may be evicted once it has no reader.
 *
 * With RESIDENT_ACQUIRE_PUBLISH and no key, the caller becomes the loader of the name's next
 * version. Readers of the previous version keep reading that version.
 *
 * With RESIDENT_ACQUIRE_DURABLE, a keyed or published dataset is on the server's disk when the seal
 * returns, and then survives evictions and restarts. A server that cannot guarantee that fails the
 * acquire.
 *
 * If the server stops before the seal returns, the calls below fail with SERVER_UNAVAILABLE.
 * Release the dataset and acquire it again. These calls have the same timeout as the acquire.
 * Unlike other calls they modify the dataset, so no other thread may use it meanwhile. */

/* Allocates the dataset's tensors. It reads each tensor's `name`, `dtype`, `rank` and `shape`, and
 * its `strides` unless NULL. The tensors start as zeros, and their `data` may be written until the
 * seal. */
resident_error* resident_allocate(resident_dataset* dataset, const resident_tensor* tensors,
                                  size_t count);

/* As resident_allocate, for a version that differs from `base` only in some tensors. The caller
 * promises that the tensors named in `unchanged` equal those of the same names in `base`, which is
 * a mapped dataset on the same device. They have those bytes on return, and must not be written.
 * With RESIDENT_ACQUIRE_MAY_BORROW they usually take no new memory. The call does not wait for
 * memory: after OUT_OF_MEMORY, release `base` and call resident_allocate. */
resident_error* resident_allocate_changes(resident_dataset* dataset, const resident_tensor* tensors,
                                          size_t count, const resident_dataset* base,
                                          const char* const* unchanged, size_t unchanged_count);

/* Sets `*equal` to 1 if the `size` bytes at `offset` in a mapped dataset equal `bytes`, and else to
 * 0. The bytes may be wherever those of resident_write may. */
resident_error* resident_compare(const resident_dataset* dataset, uint64_t offset,
                                 const void* bytes, uint64_t size, int32_t* equal);

/* Copies `size` bytes to `offset` from the dataset's start, and returns when the copy has finished.
 * The bytes may be in host memory or, for a dataset on a GPU, on any GPU. Work that writes them
 * must have finished. */
resident_error* resident_write(resident_dataset* dataset, uint64_t offset, const void* bytes,
                               uint64_t size);

/* Tells the waiting readers how many bytes have been written. */
resident_error* resident_report_progress(resident_dataset* dataset, uint64_t bytes);

typedef struct resident_seal_options {
  size_t struct_size;
  const resident_metadata* metadata;
  size_t metadata_count;
  const void* digest; /* As in resident_dataset_info. */
  size_t digest_size;
  resident_wait_callback on_wait;
  void* context; /* Passed to `on_wait`. */
  /* Facts for `resident show`, such as a "model". Readers do not get them. There may be 64, with up
   * to 256 bytes in each key and value. */
  const resident_metadata* labels;
  size_t label_count;
} resident_seal_options;

/* Waits for the work that this process has queued on the GPU, makes the memory read-only at the
 * same address, and publishes it. The caller is then a reader. Even after a failure, the memory may
 * be read-only and published.
 *
 * If the server has equal bytes already, the dataset shares those and its own memory is freed. With
 * RESIDENT_ACQUIRE_MAY_BORROW that may move the tensors, so get them again after this call. */
resident_error* resident_seal(resident_dataset* dataset, const resident_seal_options* options);

#ifdef __cplusplus
}
#endif

#endif /* RESIDENT_H_ */
