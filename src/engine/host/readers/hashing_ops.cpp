// Hashes of strings, and crosses of features.

#include <highwayhash/sip_hash.h>

#include <array>

#include "engine/host/readers/key_index.h"
#include "engine/host/readers/reader_ops.h"
#include "engine/host/readers/texts.h"
#include "engine/host/rows.h"
#include "engine/size_limits.h"

namespace tfgraft::native {
namespace {

/// FarmHash's fingerprint, or SipHash if it has a key.
struct TextHash {
  std::optional<std::array<int64_t, 2>> key;

  uint64_t operator()(Text text) const {
    if (!key) return fingerprint_of(text);
    const highwayhash::HH_U64 words[] = {static_cast<uint64_t>((*key)[0]), static_cast<uint64_t>((*key)[1])};
    return highwayhash::SipHash(words, text.size == 0 ? "" : text.data, text.size);
  }
};

HostKernel prepare_hash_bucket(const HostNode& node) {
  const int64_t buckets = node.attributes.integer("num_buckets");
  require(buckets > 0, "it has no buckets");
  TextHash hash;
  if (node.op == "StringToHashBucketStrong") {
    const Sizes& key = node.attributes.ints("key");
    require(key.size() == 2, "its key is not two numbers");
    hash.key = {key[0], key[1]};
  }
  return [=](HostCall& call) -> HostTensors {
    constexpr int64_t kWorkPerString = 64;
    const std::span<const Text> texts = call.input(0).elements<Text>();
    const HostTensor result = HostTensor::allocate(Type::Int64, call.input(0).sizes);
    int64_t* out = result.elements<int64_t>().data();
    parallel_ranges(call.threads, std::ssize(texts), kWorkPerString, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) out[i] = static_cast<int64_t>(hash(texts[i]) % buckets);
    });
    return {result};
  };
}

/// One input of a cross: strings or int64s, in rows.
struct CrossColumn {
  const HostTensor* values;
  Sizes splits;
};

CrossColumn dense_column(const HostTensor& values) {
  require(values.rank() == 2, "a dense input of a cross is not a matrix");
  kValuesLimit.check(values.sizes[0]);
  CrossColumn column{&values, Sizes(values.sizes[0] + 1)};
  for (int64_t row = 0; row <= values.sizes[0]; ++row) column.splits[row] = row * values.sizes[1];
  return column;
}

/// What becomes of an entry whose row comes before the one in hand.
enum class LateEntry : uint8_t { EndsTheColumn, JoinsTheRow };

CrossColumn sparse_column(const HostTensor& indices, const HostTensor& values, const HostTensor& shape,
                          LateEntry late) {
  require(values.rank() == 1 && indices.sizes == Sizes{values.count(), 2} && shape.sizes == Sizes{2},
          "a sparse input of a cross is not a matrix");
  const int64_t rows = shape.elements<int64_t>()[0];
  require(rows >= 0, "a sparse input of a cross has a negative size");
  kValuesLimit.check(rows);
  const std::span<const int64_t> places = indices.elements<int64_t>();
  const int64_t count = values.count();
  CrossColumn column{&values, Sizes(rows + 1)};
  for (int64_t row = 0, next = 0; row < rows; ++row) {
    while (next < count && (places[2 * next] == row || (late == LateEntry::JoinsTheRow && places[2 * next] < row)))
      ++next;
    column.splits[row + 1] = next;
  }
  return column;
}

/// For each row, every way to take one value from each column. The last column changes fastest.
class Cross {
 public:
  explicit Cross(std::vector<CrossColumn> columns) : columns_(std::move(columns)) {
    require(!columns_.empty(), "a cross has no inputs");
    splits_.resize(columns_.front().splits.size());
    for (const CrossColumn& column : columns_)
      require(column.splits.size() == splits_.size(), "the inputs of a cross differ in their number of rows");
    for (size_t row = 0; row + 1 < splits_.size(); ++row) {
      splits_[row + 1] = splits_[row] + combinations_in(row);
      kValuesLimit.check(splits_[row + 1]);
    }
  }

  const Sizes& splits() const { return splits_; }

  /// Chains the hashes of the values onto `seed`, or onto the first of them. An integer is its own hash.
  HostTensor hashed(std::optional<uint64_t> seed, int64_t buckets, const TextHash& hash) const {
    std::vector<std::vector<uint64_t>> hashes;
    for (const CrossColumn& column : columns_) hashes.push_back(hashes_of(*column.values, hash));
    const uint64_t modulus = buckets > 0 ? buckets : INT64_MAX;
    HostTensor result = HostTensor::allocate(Type::Int64, {splits_.back()});
    int64_t* out = result.elements<int64_t>().data();
    for_each_combination([&](const Sizes& chosen) {
      uint64_t chain = seed ? chained(*seed, hashes[0][chosen[0]]) : hashes[0][chosen[0]];
      for (size_t i = 1; i < chosen.size(); ++i) chain = chained(chain, hashes[i][chosen[i]]);
      *out++ = static_cast<int64_t>(chain % modulus);
    });
    return result;
  }

  HostTensor spelt(std::string_view separator, CallScope& scope) const {
    TextWriter writer;
    for_each_combination([&](const Sizes& chosen) {
      for (size_t i = 0; i < chosen.size(); ++i) {
        const HostTensor& values = *columns_[i].values;
        if (i > 0) writer.append(separator);
        if (values.type == Type::String) {
          writer.append(values.elements<Text>()[chosen[i]].view());
        } else {
          writer.append(std::to_string(values.elements<int64_t>()[chosen[i]]));
        }
      }
      writer.end_string();
    });
    return writer.finish(scope, {splits_.back()});
  }

 private:
  /// TensorFlow's FingerprintCat64. Trained embeddings depend on every bit of it.
  static uint64_t chained(uint64_t first, uint64_t second) {
    constexpr uint64_t kMultiplier = 0xc6a4a7935bd1e995;
    const auto folded = [](uint64_t x) { return x ^ (x >> 47); };
    const uint64_t mixed = (first ^ kMultiplier ^ (folded(second * kMultiplier) * kMultiplier)) * kMultiplier;
    return folded(folded(mixed) * kMultiplier);
  }

  static std::vector<uint64_t> hashes_of(const HostTensor& values, const TextHash& hash) {
    std::vector<uint64_t> hashes(values.count());
    if (values.type == Type::String) {
      std::ranges::transform(values.elements<Text>(), hashes.begin(), hash);
    } else {
      std::ranges::copy(values.elements<int64_t>(), hashes.begin());
    }
    return hashes;
  }

  int64_t combinations_in(size_t row) const {
    const auto length = [row](const CrossColumn& column) { return column.splits[row + 1] - column.splits[row]; };
    if (std::ranges::count(columns_, 0, length) > 0) return 0;
    int64_t count = 1;
    for (const CrossColumn& column : columns_) count = kValuesLimit.product(count, length(column));
    return count;
  }

  /// Calls `visit` with the position of one value in each column.
  void for_each_combination(const auto& visit) const {
    Sizes chosen(columns_.size());
    for (size_t row = 0; row + 1 < splits_.size(); ++row) {
      for (size_t i = 0; i < chosen.size(); ++i) chosen[i] = columns_[i].splits[row];
      for (int64_t left = splits_[row + 1] - splits_[row]; left > 0; --left) {
        visit(chosen);
        for (size_t i = chosen.size(); i-- > 0;) {
          if (++chosen[i] < columns_[i].splits[row + 1]) break;
          chosen[i] = columns_[i].splits[row];
        }
      }
    }
  }

  std::vector<CrossColumn> columns_;
  Sizes splits_;
};

constexpr std::string_view kCrossSeparator = "_X_";

/// The inputs of the three sparse crosses start with lists of indices, of values, of shapes and of dense tensors.
struct SparseCrossInputs {
  explicit SparseCrossInputs(const Attributes& attributes)
      : types(attributes.types("sparse_types")), sparse(static_cast<int>(types.size())) {
    for (const Type type : attributes.types("dense_types")) types.push_back(type);
  }

  int count() const { return (2 * sparse) + static_cast<int>(types.size()); }
  bool are_strings() const { return std::ranges::count(types, Type::String) == std::ssize(types); }

  Cross cross(const HostCall& call) const {
    std::vector<CrossColumn> columns;
    for (int i = 0; i < sparse; ++i) {
      columns.push_back(
          sparse_column(call.input(i), call.input(sparse + i), call.input((2 * sparse) + i), LateEntry::EndsTheColumn));
    }
    for (int i = 3 * sparse; i < count(); ++i) columns.push_back(dense_column(call.input(i)));
    return Cross(std::move(columns));
  }

  std::vector<Type> types;
  int sparse;
};

/// SparseCross and RaggedCross give strings or hashes, as the type of their output says.
struct CrossValues {
  CrossValues(const Attributes& attributes, std::string_view type_attr)
      : are_hashes(attributes.type(type_attr) == Type::Int64),
        seed(attributes.integer("hash_key")),
        buckets(attributes.integer("num_buckets")) {}

  HostTensor of(const Cross& cross, CallScope& scope) const {
    return are_hashes ? cross.hashed(seed, buckets, {}) : cross.spelt(kCrossSeparator, scope);
  }

  bool are_hashes;
  uint64_t seed;
  int64_t buckets;
};

HostKernel prepare_sparse_cross(const HostNode& node) {
  const SparseCrossInputs inputs(node.attributes);
  require(inputs.are_strings() || node.attributes.type("internal_type") != Type::String,
          "its internal type is string, and an input is not");
  return [inputs, values = CrossValues(node.attributes, "out_type")](HostCall& call) {
    const Cross cross = inputs.cross(call);
    return sparse_tensor_of(cross.splits(), values.of(cross, call.scope));
  };
}

HostKernel prepare_sparse_cross_v2(const HostNode& node) {
  return [inputs = SparseCrossInputs(node.attributes)](HostCall& call) {
    const Cross cross = inputs.cross(call);
    return sparse_tensor_of(cross.splits(), cross.spelt(only_text(call.input(inputs.count())), call.scope));
  };
}

HostKernel prepare_sparse_cross_hashed(const HostNode& node) {
  const SparseCrossInputs inputs(node.attributes);
  // TensorFlow hashes half the bytes of a sparse integer, and takes a dense one for an address.
  require(inputs.are_strings(), "the native engine has this op only for strings");
  return [inputs](HostCall& call) {
    const std::span<const int64_t> salt = call.input(inputs.count() + 2).elements<int64_t>();
    require(salt.size() == 2, "the salt of a cross is not two numbers");
    TextHash hash;
    if (call.input(inputs.count() + 1).scalar<bool>()) hash.key = {salt[0], salt[1]};
    const Cross cross = inputs.cross(call);
    return sparse_tensor_of(cross.splits(), cross.hashed(std::nullopt, call.input(inputs.count()).integer(), hash));
  };
}

/// `order` has a letter for each column: R for ragged, S for sparse and D for dense. The inputs are lists of ragged
/// values and splits, of sparse indices, values and shapes, and of dense tensors.
Cross ragged_cross_of(const HostCall& call, std::string_view order) {
  const auto ragged = static_cast<int>(std::ranges::count(order, 'R'));
  const auto sparse = static_cast<int>(std::ranges::count(order, 'S'));
  int next_ragged = 0;
  int next_sparse = 2 * ragged;
  int next_dense = next_sparse + (3 * sparse);
  std::vector<CrossColumn> columns;
  for (const char kind : order) {
    if (kind == 'R') {
      const HostTensor& values = call.input(next_ragged);
      require(values.rank() == 1, "a ragged input of a cross is not of rank 2");
      columns.push_back({&values, checked_splits(call.input(ragged + next_ragged++), values.count())});
    } else if (kind == 'S') {
      columns.push_back(sparse_column(call.input(next_sparse), call.input(next_sparse + sparse),
                                      call.input(next_sparse + (2 * sparse)), LateEntry::JoinsTheRow));
      ++next_sparse;
    } else {
      columns.push_back(dense_column(call.input(next_dense++)));
    }
  }
  return Cross(std::move(columns));
}

HostKernel prepare_ragged_cross(const HostNode& node) {
  const Attributes& attributes = node.attributes;
  const std::string& order = attributes.text("input_order");
  const std::string kinds = std::string(attributes.ints("ragged_values_types").size(), 'R') +
                            std::string(attributes.ints("sparse_values_types").size(), 'S') +
                            std::string(attributes.ints("dense_types").size(), 'D');
  require(std::ranges::is_permutation(order, kinds), "its input_order does not match its inputs");
  return [order, values = CrossValues(attributes, "out_values_type"),
          splits_type = attributes.type("out_row_splits_type")](HostCall& call) -> HostTensors {
    const Cross cross = ragged_cross_of(call, order);
    return {values.of(cross, call.scope), index_vector(splits_type, cross.splits())};
  };
}

/// A cross of dense inputs alone has sizes that follow from theirs.
bool sparse_cross_sizes_are_data(const HostNode& node, int output) {
  return output < 2 && !node.attributes.ints("sparse_types").empty();
}

}  // namespace

std::vector<HostOp> hashing_ops() {
  return {
      {"StringToHashBucketFast StringToHashBucketStrong", prepare_hash_bucket},
      {"SparseCross", prepare_sparse_cross, sparse_cross_sizes_are_data},
      {"SparseCrossV2", prepare_sparse_cross_v2, sparse_cross_sizes_are_data},
      {"SparseCrossHashed", prepare_sparse_cross_hashed, sparse_cross_sizes_are_data},
      {"RaggedCross", prepare_ragged_cross, for_every_output},
  };
}

}  // namespace tfgraft::native
