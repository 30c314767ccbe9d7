#pragma once

#include <streambuf>
#include <string>

#include "server/sources/file.h"

namespace resident::server {

// Part of a file for a parser, a little at a time, so that a bad header is refused before much of
// it is read. A failed read looks like the end, so ask for status() before blaming the file.
class HeaderBuffer final : public std::streambuf {
 public:
  HeaderBuffer(const File& file, uint64_t start, uint64_t end)
      : file_(file), next_(start), end_(end) {}

  uint64_t offset() const { return next_ - (egptr() - gptr()); }
  const Status& status() const { return status_; }

 private:
  int_type underflow() override;

  const File& file_;
  uint64_t next_;
  const uint64_t end_;
  std::string piece_;
  Status status_;
};

}  // namespace resident::server
