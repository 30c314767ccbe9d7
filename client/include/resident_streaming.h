/* Datasets that are used while they are still loading. The rules of resident.h also apply here.
 *
 *   early  The whole dataset is mapped while it loads. Wait for each tensor before reading it.
 *   paged  The dataset stays at its source. A cache shared by all readers holds requested pages.
 *
 * Work on a stream cannot return an error, so a result is valid only after the stream has been
 * synchronized and resident_check has succeeded. No wait lasts forever, on the host or on a GPU.
 *
 * A `stream` is a CUstream or cudaStream_t of the context that was current at the acquire, or else
 * of the GPU's primary context. For a dataset on the host, the stream is ignored and the call
 * itself waits. Early and paged datasets cannot be used in a forked child. */
#ifndef RESIDENT_STREAMING_H_
#define RESIDENT_STREAMING_H_

#include "resident.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct resident_streaming_options {
  size_t struct_size;
  /* Early: the tensors to load before the others, in this order. It is a hint: a load that has
   * already begun keeps its order, and unknown names are ignored. */
  const char* const* first;
  size_t first_count;
  /* Paged: the size of the cache, unless the dataset was registered with one. */
  uint64_t cache_bytes;
  /* How long a kernel waits while the server is alive but no data arrives. Zero: 30 seconds. */
  uint64_t wait_timeout_ms;
  /* Paged, on a GPU. If it is not zero and the server's host cache has the space, the acquire loads
   * the whole dataset, with the cache's size as its `gpu_bytes`. No read then misses. */
  uint64_t may_spill;
} resident_streaming_options;

/* Like resident_acquire, but returns as soon as the memory is mapped. `options` must not have a
 * key, CUDA_IPC, or any flag other than LOCAL. */
resident_error* resident_acquire_early(resident_client* client, const char* source,
                                       const resident_acquire_options* options,
                                       const resident_streaming_options* streaming,
                                       resident_dataset** dataset);

/* Acquires a paged dataset, with the same limits on `options` as resident_acquire_early. The
 * dataset and its tensors have no `data`: read them by `offset`. */
resident_error* resident_acquire_paged(resident_client* client, const char* source,
                                       const resident_acquire_options* options,
                                       const resident_streaming_options* streaming,
                                       resident_dataset** dataset);

/* Fails if the server could not supply bytes, or if a wait or a read of this dataset has failed.
 * INDEX_OUT_OF_RANGE is reported once, to whichever thread asks first, so threads that need their
 * own results should each acquire the dataset. Any other failure is permanent: release the dataset
 * and acquire it again. */
resident_error* resident_check(resident_dataset* dataset);

/* The handle that the functions of resident_device.hpp take. Pass it to a kernel by value. Its
 * layout never changes, and every field except `size` is private. */
typedef struct resident_feed {
  uint64_t size; /* As in resident_dataset_info. */
  uint64_t timeout_ns;
  void* board;
  void* ledger;
  const void* slots;
  const void* table;
} resident_feed;

/* Returns the dataset's feed, or NULL unless the dataset is early or paged. */
const resident_feed* resident_get_feed(const resident_dataset* dataset);

/* ---- Early datasets ---- */

/* Returns how many bytes have arrived, in the load's order. The count reaches the dataset's size
 * only when the load has succeeded. */
uint64_t resident_get_arrived(const resident_dataset* dataset);

/* Returns the value of resident_get_arrived at which `tensor` has arrived. NULL means the whole
 * dataset. */
uint64_t resident_get_milestone(const resident_dataset* dataset, const resident_tensor* tensor);

/* Blocks until resident_get_arrived reaches `milestone`. */
resident_error* resident_await(resident_dataset* dataset, uint64_t milestone,
                               const resident_call_options* options);

/* Makes `stream` wait for `milestone`. If the load fails, the stream continues and the bytes are
 * undefined. */
resident_error* resident_await_on_stream(resident_dataset* dataset, uint64_t milestone,
                                         void* stream);

/* ---- Paged datasets ---- */

/* Indices into the first axis of a row-major tensor. */
typedef struct resident_rows {
  size_t struct_size;
  const resident_tensor* tensor;
  const void* ids; /* Signed integers, in memory that the dataset's device can read. */
  size_t id_size;  /* 4 or 8. */
  uint64_t count;
} resident_rows;

/* Copies the rows to `to`, one after another. Bytes that cannot be read are filled with 0xFF, which
 * reads as NaN or -1. */
resident_error* resident_gather(resident_dataset* dataset, const resident_rows* rows, void* to,
                                void* stream);

/* Like resident_gather, but waits for the stream, and fails if one of these rows could not be read.
 * It needs no resident_check, and failures of other work do not affect it. */
resident_error* resident_gather_checked(resident_dataset* dataset, const resident_rows* rows,
                                        void* to, void* stream);

/* Requests the pages of the rows without waiting for them. It is a hint, and drops ids that are out
 * of range or do not fit in the request ring. */
resident_error* resident_prefetch_rows(resident_dataset* dataset, const resident_rows* rows,
                                       void* stream);

#ifdef __cplusplus
}
#endif

#endif /* RESIDENT_STREAMING_H_ */
