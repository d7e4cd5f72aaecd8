#include "engine/cpu/packed_weights.h"

#include <atomic>

#include "engine/system/mapped_file.h"
#include "program/checksum.h"

namespace tfgraft::native {

namespace {

std::atomic<int64_t> bytes_in_blocks = 0;

}  // namespace

int64_t packed_weight_bytes() { return bytes_in_blocks; }

struct PackedWeights::Key {
  const Kernels* kernels;
  std::vector<ContentHash> constants;
  PackedForm form;

  auto operator<=>(const Key&) const = default;
};

/// A part of a slab. Another program may keep other parts for much longer, so each gives back its own pages.
class PackedWeights::Block {
 public:
  Block(std::shared_ptr<Memory> slab, int64_t offset, int64_t bytes)
      : slab_(std::move(slab)), offset_(offset), bytes_(bytes) {
    bytes_in_blocks += bytes_;
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    slab_->discard(offset_, bytes_);
    bytes_in_blocks -= bytes_;
  }

  char* data() const { return slab_->data() + offset_; }

 private:
  std::shared_ptr<Memory> slab_;
  int64_t offset_;
  int64_t bytes_;
};

/// The blocks that some program of the process holds.
class PackedWeights::Registry {
 public:
  /// Never freed: TensorFlow may unload a model while the process exits.
  static Registry& instance() {
    static auto* const kRegistry = new Registry();
    return *kRegistry;
  }

  /// Null if no program holds it.
  std::shared_ptr<Block> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = blocks_.find(key);
    return found == blocks_.end() ? nullptr : found->second.lock();
  }

  void add(Key key, const std::shared_ptr<Block>& block) {
    const std::scoped_lock lock(mutex_);
    blocks_[std::move(key)] = block;
  }

  void forget_unheld() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(blocks_, [](const auto& entry) { return entry.second.expired(); });
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<Block>> blocks_;
};

PackedWeights::PackedWeights(std::span<const Constant> constants, const Kernels& kernels)
    : constants_(constants), kernels_(kernels), hashes_(constants.size()) {}

PackedWeights::~PackedWeights() {
  if (held_.empty()) return;
  held_.clear();
  Registry::instance().forget_unheld();
}

PackedWeights::ContentHash PackedWeights::hash_of(int64_t number) {
  if (!hashes_[number]) {
    const Constant& constant = constants_[number];
    const Sizes format = constant.narrow ? constant.narrow->format().numbers() : Sizes();
    const XXH128_hash_t hash = XXH3_128bits_withSeed(constant.bytes.data(), constant.bytes.size(),
                                                     XXH3_64bits(format.data(), format.size() * sizeof(int64_t)));
    hashes_[number] = {hash.low64, hash.high64};
  }
  return *hashes_[number];
}

std::shared_ptr<PackedWeights::Block> PackedWeights::new_block(int64_t bytes) {
  if (!slab_ || used_of_slab_ + bytes > slab_->size()) {
    int64_t all_constants = 0;
    for (const Constant& constant : constants_) all_constants += std::ssize(constant.bytes);
    slab_ = std::make_shared<Memory>(std::max(bytes, all_constants));
    used_of_slab_ = 0;
  }
  return std::make_shared<Block>(slab_, std::exchange(used_of_slab_, used_of_slab_ + bytes), bytes);
}

const char* PackedWeights::find_or_pack(const std::vector<int64_t>& constants, PackedForm form, int64_t bytes,
                                        const std::function<void(char*)>& pack) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Block>& held = held_[{constants, form}];
  if (held) return held->data();
  Key key{.kernels = &kernels_, .form = std::move(form)};
  for (const int64_t number : constants) key.constants.push_back(hash_of(number));
  std::shared_ptr<Block> block = Registry::instance().find(key);
  if (!block) {
    block = new_block(aligned(bytes));
    pack(block->data());
    Registry::instance().add(std::move(key), block);
  }
  for (const int64_t number : constants) release_if_mapped(constants_[number].bytes);
  held = std::move(block);
  return held->data();
}

/// A bias that was read where it lies in a file would keep the pages of the weights around it in memory too.
const char* PackedWeights::bytes_of(int64_t number) {
  constexpr int64_t kLargestCopy = 16 << 10;
  const std::string_view bytes = constants_[number].bytes;
  if (bytes.empty() || std::ssize(bytes) > kLargestCopy || !is_mapped(bytes)) return bytes.data();
  const PackedForm form{PackedForm::Kind::Copy, Layout::dense({std::ssize(bytes)})};
  return find_or_pack({number}, form, std::ssize(bytes), [&](char* out) { bytes.copy(out, bytes.size()); });
}

const float* PackedWeights::floats(int64_t number) {
  const Constant& constant = constants_[number];
  if (!constant.narrow) return reinterpret_cast<const float*>(bytes_of(number));
  const auto widen = [&](char* out) {
    constant.narrow->widen(0, std::span(reinterpret_cast<float*>(out), constant.count));
  };
  const PackedForm form{PackedForm::Kind::Widened, Layout::dense({constant.count})};
  return reinterpret_cast<const float*>(find_or_pack({number}, form, constant.count * width_of(Type::Float32), widen));
}

}  // namespace tfgraft::native
