// TfGraftLookup(queries, default, keys, values): a lookup in a table that never changes.

#include <cstring>
#include <mutex>

#include "engine/host/readers/key_index.h"
#include "engine/host/readers/reader_ops.h"

namespace tfgraft::native {
namespace {

template <class Key>
class StaticTable {
 public:
  StaticTable(const HostTensor& keys, HostTensor values) : keys_(keys.elements<Key>()), values_(std::move(values)) {}

  HostTensor find(const HostTensor& queries, const HostTensor& fallback, Workers threads) {
    require(fallback.type == values_.type && (fallback.rank() == 0 || fallback.sizes == queries.sizes),
            "the default of a lookup has the wrong shape or type");
    // The compiler prepares the node too, and never runs it.
    std::call_once(indexed_, [this] { index_.emplace(keys_); });
    constexpr int64_t kWorkPerQuery = 128;
    const std::span<const Key> wanted = queries.elements<Key>();
    HostTensor result = HostTensor::allocate(values_.type, queries.sizes);
    const int64_t width = values_.width();
    parallel_ranges(threads, std::ssize(wanted), kWorkPerQuery, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t position = index_->find(wanted[i]);
        // Of a default with the shape of the queries, TensorFlow uses only the first element.
        std::memcpy(result.data + (i * width), position < 0 ? fallback.data : values_.data + (position * width), width);
      }
    });
    return result;
  }

 private:
  std::span<const Key> keys_;
  HostTensor values_;
  std::once_flag indexed_;
  std::optional<KeyIndex<Key>> index_;
};

HostKernel prepare_static_lookup(const HostNode& node) {
  const HostTensor& keys = node.constant(2);
  const HostTensor& values = node.constant(3);
  require_well_formed(keys.count() == values.count() && values.type != Type::List);
  return with_element_type<Text, int64_t, int32_t>(keys.type, [&]<class Key>(Key) -> HostKernel {
    return [table = std::make_shared<StaticTable<Key>>(keys, values)](HostCall& call) -> HostTensors {
      return {table->find(call.input(0), call.input(1), call.threads)};
    };
  });
}

}  // namespace

std::vector<HostOp> lookup_ops() { return {{"TfGraftLookup", prepare_static_lookup}}; }

}  // namespace tfgraft::native
