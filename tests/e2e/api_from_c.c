/* Shows that resident.h and resident_streaming.h are C. */
#include <resident_streaming.h>

uint64_t SizeFromC(const char* source) {
  resident_client* client = NULL;
  resident_dataset* dataset = NULL;
  resident_error* error = resident_connect(NULL, &client);
  uint64_t size = 0;
  if (!error) error = resident_acquire(client, source, NULL, &dataset);
  if (!error) size = resident_get_info(dataset)->size;
  resident_error_free(error);
  resident_release(&dataset);
  resident_disconnect(&client);
  return size;
}
