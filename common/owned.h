#pragma once

#include <functional>
#include <utility>

namespace resident {

// A move-only owner of a handle, such as an address or a context. It releases the handle exactly
// once.
template <typename T>
class Owned {
 public:
  Owned() = default;
  Owned(T value, std::move_only_function<void(T)> release)
      : value_(std::move(value)), release_(std::move(release)) {}

  Owned(Owned&& other) noexcept { swap(other); }
  Owned& operator=(Owned&& other) noexcept {
    Owned(std::move(other)).swap(*this);
    return *this;
  }

  ~Owned() {
    if (release_) release_(std::move(value_));
  }

  const T& get() const { return value_; }

 private:
  void swap(Owned& other) noexcept {
    std::swap(value_, other.value_);
    std::swap(release_, other.release_);
  }

  T value_{};
  std::move_only_function<void(T)> release_;
};

}  // namespace resident
