/* Datasets that are used while their bytes are on the way. It adds to resident.h, whose rules hold.
 *
 *   early  The whole dataset is mapped while it loads. Wait for each tensor before reading it.
 *   paged  It stays at its source, and a cache that all readers share holds the pages they ask for.
 *
 * Work on a stream cannot return an error, so a result counts only once the stream has been waited
 * for and resident_check has succeeded. No wait lasts for ever, on the host or on a GPU.
 *
 * A `stream` is a CUstream or cudaStream_t of the context that was current at the acquire, or else
 * of the GPU's primary one. For a dataset on the host it is ignored, and the call itself waits.
 * Such datasets are of no use in a forked child.
 */
#ifndef RESIDENT_STREAMING_H_
#define RESIDENT_STREAMING_H_

#include "resident.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct resident_streaming_options {
  size_t struct_size;
  /* Early: the tensors to load before the others, in this order. It is a hint: a load that has
   * begun keeps its order, and unknown names are passed over. */
  const char* const* first;
  size_t first_count;
  /* Paged: the size of the cache, unless the dataset was registered with one. */
  uint64_t cache_bytes;
  /* How long a kernel waits while the server lives and nothing comes. Zero: 30 seconds. */
  uint64_t wait_timeout_ms;
} resident_streaming_options;

/* As resident_acquire, but it returns once the memory is there. `options` may have no key, no
 * CUDA_IPC and no flag but LOCAL. */
resident_error* resident_acquire_early(resident_client* client, const char* source,
                                       const resident_acquire_options* options,
                                       const resident_streaming_options* streaming,
                                       resident_dataset** dataset);

/* The same for a paged dataset. It has no `data`, nor have its tensors: read them by `offset`. */
resident_error* resident_acquire_paged(resident_client* client, const char* source,
                                       const resident_acquire_options* options,
                                       const resident_streaming_options* streaming,
                                       resident_dataset** dataset);

/* Fails if the server could not supply bytes, or if a wait or a read of this dataset has failed.
 * INDEX_OUT_OF_RANGE is reported once, to whichever thread asks first, so threads that check for
 * themselves acquire one each. Any other failure lasts: release, and acquire again. */
resident_error* resident_check(resident_dataset* dataset);

/* What the functions of resident_device.hpp need. Pass it to a kernel by value. Its layout never
 * changes, and all but `size` is private. */
typedef struct resident_feed {
  uint64_t size; /* As in resident_dataset_info. */
  uint64_t timeout_ns;
  void* board;
  void* ledger;
  const void* slots;
  const void* table;
} resident_feed;

/* NULL unless the dataset is early or paged. */
const resident_feed* resident_get_feed(const resident_dataset* dataset);

/* ---- Early datasets ---- */

/* How many bytes have arrived, in the load's order. It reaches the dataset's size only when the
 * load has succeeded. */
uint64_t resident_get_arrived(const resident_dataset* dataset);

/* What that count is when this tensor, or with NULL the whole dataset, is there. */
uint64_t resident_get_milestone(const resident_dataset* dataset, const resident_tensor* tensor);

/* Waits for a milestone. */
resident_error* resident_await(resident_dataset* dataset, uint64_t milestone,
                               const resident_call_options* options);

/* Makes a stream wait for it instead. If the load fails the stream goes on, with any bytes. */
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

/* Copies the rows to `to`, one after another. What cannot be read is filled with 0xFF, which is NaN
 * or -1. */
resident_error* resident_gather(resident_dataset* dataset, const resident_rows* rows, void* to,
                                void* stream);

/* The same, but it waits for the stream, and fails if one of these rows could not be read. It needs
 * no resident_check, and no other work's failure fails it. */
resident_error* resident_gather_checked(resident_dataset* dataset, const resident_rows* rows,
                                        void* to, void* stream);

/* Asks for their pages, and does not wait for those. It is a hint, and drops ids that are out of
 * range or find no room in the request ring. */
resident_error* resident_prefetch_rows(resident_dataset* dataset, const resident_rows* rows,
                                       void* stream);

#ifdef __cplusplus
}
#endif

#endif /* RESIDENT_STREAMING_H_ */
