#pragma once

#include <cstdint>
#include <optional>

#include "engine/cuda/driver/resources.h"
#include "engine/cuda/launching/launching.h"
#include "engine/system/pool.h"

namespace tfgraft::native::cuda {

/// A shared buffer during one call. It knows which side has its latest contents, and copies them to the side that
/// needs them:
///
///   the caller's host memory  <-->  pinned memory  <-->  the arena  <-->  device memory that kernels cannot use
///
/// Neighbours in this row may be one and the same, and then nothing is copied between them.
class TravellingBuffer {
 public:
  /// `for_kernels` may be `pinned`.
  TravellingBuffer(int64_t bytes, char* pinned, char* for_kernels, const Stream& stream, Workers threads)
      : bytes_(bytes), host_(pinned), pinned_(pinned), device_(for_kernels), stream_(&stream), threads_(threads) {}

  /// Makes it the buffer at this address of the host or of a GPU, which holds its contents if it `is_given`.
  void belong_to(char* address, bool is_given);

  char* host_address() const { return host_; }
  char* device_address() const { return device_; }

  /// For the kernels that are put on the stream after this. A small buffer gets only as far as pinned memory, and the
  /// first of them must make the transfer that this returns.
  [[nodiscard]] std::optional<Transfer> send_to_kernels();
  /// For an output that no later leg writes. If it is small, the last of the kernels must make this transfer.
  [[nodiscard]] std::optional<Transfer> deliver_by_kernel();
  /// The host has the contents once the stream has been awaited, and `finish_fetching` called.
  void start_fetching();
  void finish_fetching();
  /// If it has been written, these bring it to where it belongs, in the same two steps.
  void start_returning();
  void finish_returning();

  void note_written_by_kernels();
  void note_written_by_host();

 private:
  enum class Owner : uint8_t { Nobody, Host, Device };
  enum class Latest : uint8_t { Nowhere, OnHost, OnDevice, OnBoth };

  bool suits_copy_kernel() const;
  void send_to_device();
  void copy_on_host(char* to, const char* from, int64_t bytes) const;

  int64_t bytes_;
  char* host_;
  char* pinned_;
  char* device_;
  /// The owner's address on a GPU. It may be `device_`.
  char* owners_device_ = nullptr;
  const Stream* stream_;
  Workers threads_;
  Owner owner_ = Owner::Nobody;
  Latest latest_ = Latest::Nowhere;
  bool is_written_ = false;
  /// Whether a kernel brings the latest contents to pinned memory.
  bool is_delivered_ = false;
};

}  // namespace tfgraft::native::cuda
