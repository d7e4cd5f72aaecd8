#include "engine/cuda/run/travelling_buffer.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "engine/cuda/driver/gpu.h"
#include "engine/cuda/kernels/arguments.h"
#include "engine/cuda/run/route.h"

namespace tfgraft::native::cuda {

void TravellingBuffer::belong_to(char* address, bool is_given) {
  // An empty tensor may have no address.
  if (bytes_ == 0) return;
  const Memory memory = Gpu::usable().memory_at(address);
  if (memory == Memory::Host) {
    owner_ = Owner::Host;
    host_ = address;
    if (is_given) latest_ = Latest::OnHost;
    return;
  }
  owner_ = Owner::Device;
  owners_device_ = address;
  if (memory == Memory::OwnGpu && reinterpret_cast<uintptr_t>(address) % kVectorBytes == 0) device_ = address;
  if (!is_given) return;
  if (device_ != address) stream_->copy(device_, address, bytes_);
  latest_ = Latest::OnDevice;
}

void TravellingBuffer::copy_on_host(char* to, const char* from, int64_t bytes) const {
  parallel_ranges(threads_, bytes, 1,
                  [&](int64_t begin, int64_t end) { std::memcpy(to + begin, from + begin, end - begin); });
}

void TravellingBuffer::send_to_device() {
  // One piece crosses the bus while the next is copied to pinned memory.
  constexpr int64_t kPieceBytes = int64_t{2} << 20;
  if (latest_ != Latest::OnHost) return;
  // Large tensors share one bus, so they go one after another. The GPU can then work on the first while the next
  // travels.
  static std::mutex bus;
  std::unique_lock turn(bus, std::defer_lock);
  if (bytes_ > kMostBytesOverBus) turn.lock();
  for (int64_t first = 0; first < bytes_; first += kPieceBytes) {
    const int64_t bytes = std::min(kPieceBytes, bytes_ - first);
    if (host_ != pinned_) copy_on_host(pinned_ + first, host_ + first, bytes);
    if (device_ != pinned_) stream_->copy(device_ + first, pinned_ + first, bytes);
  }
  latest_ = Latest::OnBoth;
}

bool TravellingBuffer::suits_copy_kernel() const {
  return device_ != pinned_ && device_ != owners_device_ && bytes_ > 0 && bytes_ <= kMostBytesOverBus;
}

std::optional<Transfer> TravellingBuffer::deliver_by_kernel() {
  is_delivered_ = owner_ == Owner::Host && latest_ == Latest::OnDevice && suits_copy_kernel();
  return is_delivered_ ? std::optional(Transfer{pinned_, device_, bytes_}) : std::nullopt;
}

std::optional<Transfer> TravellingBuffer::send_to_kernels() {
  if (latest_ != Latest::OnHost || !suits_copy_kernel()) {
    send_to_device();
    return std::nullopt;
  }
  if (host_ != pinned_) copy_on_host(pinned_, host_, bytes_);
  latest_ = Latest::OnBoth;
  return Transfer{device_, pinned_, bytes_};
}

void TravellingBuffer::start_fetching() {
  if (latest_ == Latest::OnDevice && device_ != pinned_ && !is_delivered_) stream_->copy(pinned_, device_, bytes_);
}

void TravellingBuffer::finish_fetching() {
  if (latest_ != Latest::OnDevice) return;
  if (host_ != pinned_) copy_on_host(host_, pinned_, bytes_);
  latest_ = Latest::OnBoth;
}

void TravellingBuffer::start_returning() {
  if (!is_written_ || owner_ == Owner::Nobody) return;
  if (owner_ == Owner::Host) return start_fetching();
  send_to_device();
  if (device_ != owners_device_) stream_->copy(owners_device_, device_, bytes_);
}

void TravellingBuffer::finish_returning() {
  if (owner_ == Owner::Host) finish_fetching();
}

void TravellingBuffer::note_written_by_kernels() {
  latest_ = Latest::OnDevice;
  is_written_ = true;
}

void TravellingBuffer::note_written_by_host() {
  latest_ = Latest::OnHost;
  is_written_ = true;
}

}  // namespace tfgraft::native::cuda
