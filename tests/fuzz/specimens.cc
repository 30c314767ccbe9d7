#include "tests/fuzz/specimens.h"

#include <zip.h>

#include "common/digest.h"
#include "common/text.h"

namespace resident {

std::string Npy(const std::string& dictionary, const std::string& data, char version) {
  return Cat("\x93NUMPY", std::string{version, 0},
             Packed(dictionary.size()).substr(0, version == 1 ? 2 : 4), dictionary, data);
}

std::string Npy(const std::string& type, const std::string& shape, const std::string& data) {
  return Npy(Cat("{'descr': ", type, ", 'fortran_order': False, 'shape': ", shape, ", }"), data);
}

std::string Safetensors(const std::string& header, const std::string& data) {
  return Cat(Packed(header.size()), header, data);
}

std::string SafetensorsEntry(const std::string& name, const std::string& dtype,
                             const std::string& shape, uint64_t begin, uint64_t end) {
  return Cat("\"", name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":[)",
             begin, ",", end, "]}");
}

std::string Zip(const std::vector<std::pair<std::string, std::string>>& members, bool deflated) {
  zip_source_t* buffer = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  zip_t* zip = zip_open_from_source(buffer, ZIP_TRUNCATE, nullptr);
  zip_source_keep(buffer);
  for (const auto& [name, bytes] : members) {
    const int64_t index =
        zip_file_add(zip, name.c_str(), zip_source_buffer(zip, bytes.data(), bytes.size(), 0), 0);
    zip_set_file_compression(zip, index, deflated ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                             deflated ? 1 : 0);
    zip_file_set_dostime(zip, index, 0, 33, 0);
  }
  zip_close(zip);
  zip_stat_t whole;
  zip_source_stat(buffer, &whole);
  std::string bytes(whole.size, 0);
  zip_source_open(buffer);
  zip_source_read(buffer, bytes.data(), bytes.size());
  zip_source_free(buffer);
  return bytes;
}

std::string Gguf(const std::vector<std::string>& entries, const std::vector<std::string>& tensors,
                 const std::string& data) {
  std::string header = "GGUF" + Packed(3, tensors.size(), entries.size());
  for (const std::string& entry : entries) header += entry;
  for (const std::string& tensor : tensors) header += tensor;
  if (!data.empty()) header.resize(RoundUp(header.size(), 32));
  return header + data;
}

std::string GgufString(const std::string& text) { return Packed(text.size()) + text; }

std::string GgufTensor(const std::string& name, const std::vector<int64_t>& innermost_first,
                       uint32_t type, uint64_t offset) {
  std::string bytes = GgufString(name) + Packed(static_cast<uint32_t>(innermost_first.size()));
  for (const int64_t length : innermost_first) bytes += Packed(length);
  return bytes + Packed(type, offset);
}

std::string GgufPart(uint16_t index, const std::string& tensor) {
  return Gguf({GgufString("split.no") + Packed(2, index),
               GgufString("split.count") + Packed(2, uint16_t{2}),
               GgufString("split.tensors.count") + Packed(5, 2)},
              {GgufTensor(tensor, {1}, 0, 0)}, "1234");
}

}  // namespace resident
