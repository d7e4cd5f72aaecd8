// Parses tf.train.Examples in two passes over the rows. The first finds each feature, writes those of a fixed size, and
// counts the values of the others. The second writes those, once their tensors can be allocated.

#include <cstring>
#include <numeric>

#include "engine/host/readers/example_format.h"
#include "engine/host/readers/key_index.h"
#include "engine/host/readers/reader_ops.h"
#include "engine/host/readers/texts.h"
#include "engine/host/rows.h"
#include "engine/size_limits.h"

namespace tfgraft::native {
namespace {

struct FeatureSpec {
  /// A padded feature is dense, and its first size is that of the longest row.
  enum class Kind : uint8_t { Fixed, Padded, Sparse, Ragged };

  Kind kind;
  Type type;
  std::string key;
  /// The position of its values among the outputs, and of its default among the inputs.
  int output;
  int default_input = -1;
  /// Of a dense feature: the sizes that are fixed, and their product.
  Sizes sizes;
  int64_t stride = 1;
  Type splits_type = Type::Int64;

  bool is_dense() const { return kind == Kind::Fixed || kind == Kind::Padded; }
  [[noreturn]] void refuse(int64_t row, const std::string& complaint) const {
    throw std::invalid_argument("feature '" + key + "' of Example " + std::to_string(row) + " " + complaint);
  }
};

struct ExampleKeys {
  std::vector<std::string> sparse;
  std::vector<std::string> dense;
  std::vector<std::string> ragged;
  int first_default;
};

std::vector<std::string> keys_in_inputs(const HostNode& node, int first, int64_t count) {
  std::vector<std::string> keys;
  for (int i = 0; i < count; ++i) {
    for (const Text key : node.constant(first + i).elements<Text>()) keys.emplace_back(key.view());
  }
  return keys;
}

ExampleKeys example_keys_of(const HostNode& node) {
  const Attributes& attributes = node.attributes;
  if (node.op == "ParseSingleExample")
    return {attributes.text_list("sparse_keys"), attributes.text_list("dense_keys"), {}, 1};
  if (node.op == "ParseExampleV2")
    return {keys_in_inputs(node, 2, 1), keys_in_inputs(node, 3, 1), keys_in_inputs(node, 4, 1), 5};
  const auto sparse = static_cast<int>(attributes.types("sparse_types").size());
  const auto dense = static_cast<int>(attributes.types("Tdense").size());
  return {keys_in_inputs(node, 2, sparse), keys_in_inputs(node, 2 + sparse, dense), {}, 2 + sparse + dense};
}

/// What a node asks of each Example.
class ExampleSchema {
 public:
  explicit ExampleSchema(const HostNode& node) : output_count(node.output_count) {
    const ExampleKeys keys = example_keys_of(node);
    sparse_count = static_cast<int>(keys.sparse.size());
    ragged_count = static_cast<int>(keys.ragged.size());
    add(FeatureSpec::Kind::Sparse, keys.sparse, node.attributes.types("sparse_types"), sparse_count);
    add(FeatureSpec::Kind::Fixed, keys.dense, node.attributes.types("Tdense"), 3 * sparse_count);
    describe_dense(node.attributes.shapes("dense_shapes"), keys.first_default);
    if (node.op == "ParseExampleV2") add_ragged(keys.ragged, node.attributes);
    require_well_formed(output_count == std::ssize(features) + (2 * sparse_count) + ragged_count);

    for (const FeatureSpec& feature : features) keys_.push_back(Text::of(feature.key));
    index_.emplace(keys_);
    for (int i = 0; i < std::ssize(features); ++i) require(find(features[i].key) == i, "it asks for a key twice");
  }
  ExampleSchema(const ExampleSchema&) = delete;
  ExampleSchema& operator=(const ExampleSchema&) = delete;

  /// The position among `features`, or -1.
  int find(std::string_view key) const { return index_->find(Text::of(key)); }

  std::vector<FeatureSpec> features;
  int sparse_count;
  int ragged_count;
  int output_count;

 private:
  void add(FeatureSpec::Kind kind, const std::vector<std::string>& keys, const std::vector<Type>& types, int output) {
    require(keys.size() == types.size(), "its keys and its types differ in number");
    for (int i = 0; i < std::ssize(keys); ++i) {
      require_well_formed(types[i] == Type::String || types[i] == Type::Float32 || types[i] == Type::Int64);
      features.push_back({kind, types[i], keys[i], output + i});
    }
  }

  void describe_dense(const std::vector<std::optional<Sizes>>& shapes, int default_input) {
    require(sparse_count + shapes.size() == features.size(), "its dense keys and its shapes differ in number");
    for (size_t i = 0; i < shapes.size(); ++i) {
      require(shapes[i].has_value(), "the rank of a dense feature is unknown");
      FeatureSpec& feature = features[sparse_count + i];
      feature.default_input = default_input++;
      feature.sizes = *shapes[i];
      if (!feature.sizes.empty() && feature.sizes.front() == -1) {
        feature.kind = FeatureSpec::Kind::Padded;
        feature.sizes.erase(feature.sizes.begin());
      }
      feature.stride = count_of(feature.sizes);
      require(feature.stride > 0, "a dense feature has no elements");
    }
  }

  void add_ragged(const std::vector<std::string>& keys, const Attributes& attributes) {
    const auto first = static_cast<int>(features.size());
    add(FeatureSpec::Kind::Ragged, keys, attributes.types("ragged_value_types"), first + (2 * sparse_count));
    const std::vector<Type> splits_types = attributes.types("ragged_split_types");
    require_well_formed(splits_types.size() == keys.size());
    for (size_t i = 0; i < keys.size(); ++i) features[first + i].splits_type = splits_types[i];
  }

  std::vector<Text> keys_;
  std::optional<KeyIndex<Text>> index_;
};

/// One run of a node.
class ExampleParser {
 public:
  ExampleParser(const ExampleSchema& schema, const HostCall& call)
      : schema_(schema),
        call_(call),
        examples_(call.input(0).elements<Text>()),
        rows_(std::ssize(examples_)),
        columns_(schema.features.size()),
        outputs_(schema.output_count) {}

  HostTensors parse() {
    // A byte takes several times as long to parse as to copy.
    const int64_t work_per_row = 4 * (mean_length(examples_) + std::ssize(columns_));
    for (size_t i = 0; i < columns_.size(); ++i) begin_column(schema_.features[i], columns_[i]);
    parallel_ranges(call_.threads, rows_, work_per_row, [this](int64_t begin, int64_t end) { scan(begin, end); });
    if (std::ranges::any_of(columns_, [](const Column& column) { return !column.splits.empty(); })) {
      for (size_t i = 0; i < columns_.size(); ++i) allocate_column(schema_.features[i], columns_[i]);
      parallel_ranges(call_.threads, rows_, work_per_row / 2, [this](int64_t begin, int64_t end) { fill(begin, end); });
    }
    if (call_.input(0).rank() == 0) drop_batch_axis();
    return std::move(outputs_);
  }

 private:
  /// What the first pass learns of a feature whose size is not fixed.
  struct Column {
    /// By row.
    std::vector<std::string_view> features;
    /// At first the length of each row, after a zero.
    Sizes splits;
    /// Of a padded feature: the number of values that each row is padded to.
    int64_t padded_length = 0;
  };

  void begin_column(const FeatureSpec& spec, Column& column) {
    if (spec.is_dense()) check_default(spec, call_.input(spec.default_input));
    if (spec.kind == FeatureSpec::Kind::Fixed) {
      kValuesLimit.product(rows_, spec.stride);
      outputs_[spec.output] = HostTensor::allocate(spec.type, joined({{rows_}, spec.sizes}));
    } else {
      column.features.resize(rows_);
      column.splits.resize(rows_ + 1);
    }
  }

  static void check_default(const FeatureSpec& spec, const HostTensor& value) {
    const bool fits =
        spec.kind == FeatureSpec::Kind::Padded ? value.count() == 1 : value.count() == 0 || value.sizes == spec.sizes;
    if (!fits || value.type != spec.type)
      throw std::invalid_argument("the default of feature '" + spec.key + "' has the wrong shape or type");
  }

  void scan(int64_t begin, int64_t end) {
    const bool is_batch = call_.input(0).rank() > 0;
    std::vector<std::string_view> found(columns_.size());
    for (int64_t row = begin; row < end; ++row) {
      std::ranges::fill(found, std::string_view());
      for_each_feature(examples_[row].view(), [&](std::string_view key, std::string_view feature) {
        const int position = schema_.find(key);
        if (position < 0) return;
        if (!feature.empty()) type_of_feature(feature);
        // The last entry of a key counts. One with no list counts only in a batch, and not for a dense feature.
        if (!feature.empty() || (is_batch && !schema_.features[position].is_dense())) found[position] = feature;
      });
      for (size_t i = 0; i < found.size(); ++i) take(schema_.features[i], columns_[i], row, found[i]);
    }
  }

  void take(const FeatureSpec& spec, Column& column, int64_t row, std::string_view feature) {
    if (!feature.empty() && type_of_feature(feature) != spec.type)
      spec.refuse(row, std::string("is ") + name_of(type_of_feature(feature)) + ", and must be " + name_of(spec.type));
    if (spec.kind == FeatureSpec::Kind::Fixed) return take_fixed(spec, row, feature);
    const int64_t count = read_feature(feature, nullptr, 0);
    if (spec.stride > 1 && count % spec.stride != 0)
      spec.refuse(row, "has " + std::to_string(count) + " values, not a multiple of " + std::to_string(spec.stride));
    column.features[row] = feature;
    column.splits[row + 1] = count;
  }

  void take_fixed(const FeatureSpec& spec, int64_t row, std::string_view feature) {
    const int64_t row_bytes = spec.stride * width_of(spec.type);
    char* out = outputs_[spec.output].data + (row * row_bytes);
    if (feature.empty()) {
      const HostTensor& fallback = call_.input(spec.default_input);
      if (fallback.count() == 0) spec.refuse(row, "is required, but could not be found");
      std::memcpy(out, fallback.data, row_bytes);
    } else if (const int64_t count = read_feature(feature, out, spec.stride); count != spec.stride) {
      spec.refuse(row, "has " + std::to_string(count) + " values, and must have " + std::to_string(spec.stride));
    }
  }

  void allocate_column(const FeatureSpec& spec, Column& column) {
    if (spec.kind == FeatureSpec::Kind::Fixed) return;
    std::partial_sum(column.splits.begin(), column.splits.end(), column.splits.begin());
    kValuesLimit.check(column.splits.back());
    const int64_t longest = longest_row_of(column.splits);
    if (spec.kind == FeatureSpec::Kind::Padded) {
      kValuesLimit.product(rows_, longest);
      column.padded_length = longest;
      outputs_[spec.output] = HostTensor::allocate(spec.type, joined({{rows_, longest / spec.stride}, spec.sizes}));
      return;
    }
    outputs_[spec.output] = HostTensor::allocate(spec.type, {column.splits.back()});
    if (spec.kind == FeatureSpec::Kind::Ragged) {
      outputs_[spec.output + schema_.ragged_count] = index_vector(spec.splits_type, column.splits);
    } else {
      outputs_[spec.output - schema_.sparse_count] = sparse_indices_of(column.splits);
      outputs_[spec.output + schema_.sparse_count] = index_vector(Type::Int64, {rows_, longest});
    }
  }

  void fill(int64_t begin, int64_t end) {
    for (size_t i = 0; i < columns_.size(); ++i) {
      const FeatureSpec& spec = schema_.features[i];
      const Column& column = columns_[i];
      if (spec.kind == FeatureSpec::Kind::Fixed) continue;
      const int64_t width = width_of(spec.type);
      for (int64_t row = begin; row < end; ++row) {
        const int64_t count = column.splits[row + 1] - column.splits[row];
        const int64_t first = spec.kind == FeatureSpec::Kind::Padded ? row * column.padded_length : column.splits[row];
        char* out = outputs_[spec.output].data + (first * width);
        read_feature(column.features[row], out, count);
        for (int64_t spare = count; spare < column.padded_length; ++spare)
          std::memcpy(out + (spare * width), call_.input(spec.default_input).data, width);
      }
    }
  }

  /// One Example that is a scalar gives tensors with no axis for the batch, and no row splits.
  void drop_batch_axis() {
    for (const FeatureSpec& spec : schema_.features) {
      HostTensor& values = outputs_[spec.output];
      if (spec.is_dense()) values.sizes.erase(values.sizes.begin());
      if (spec.kind == FeatureSpec::Kind::Ragged)
        outputs_[spec.output + schema_.ragged_count] = index_vector(spec.splits_type, {});
      if (spec.kind != FeatureSpec::Kind::Sparse) continue;
      Sizes positions(values.count());
      std::iota(positions.begin(), positions.end(), 0);
      outputs_[spec.output - schema_.sparse_count] = HostTensor::of({values.count(), 1}, positions);
      outputs_[spec.output + schema_.sparse_count] = index_vector(Type::Int64, {values.count()});
    }
  }

  const ExampleSchema& schema_;
  const HostCall& call_;
  std::span<const Text> examples_;
  int64_t rows_;
  std::vector<Column> columns_;
  HostTensors outputs_;
};

HostKernel prepare_parse_example(const HostNode& node) {
  const int lowest_rank = node.op == "ParseExample" ? 1 : 0;
  const int highest_rank = node.op == "ParseSingleExample" ? 0 : 1;
  return [=, schema = std::make_shared<const ExampleSchema>(node)](HostCall& call) {
    const HostTensor& examples = call.input(0);
    require(examples.rank() >= lowest_rank && examples.rank() <= highest_rank, "the Examples have the wrong rank");
    const bool has_names = highest_rank > 0 && call.input(1).count() > 0;
    require(!has_names || call.input(1).sizes == examples.sizes, "the Examples and their names differ in shape");
    return ExampleParser(*schema, call).parse();
  };
}

/// Only a fixed dense feature, the dense shape of a sparse one and the splits of a ragged one have sizes that follow
/// from the number of rows.
bool example_sizes_are_data(const HostNode& node, int output) {
  const auto sparse = std::ssize(node.attributes.ints("sparse_types"));
  if (output < 3 * sparse) return output < 2 * sparse;
  const std::vector<std::optional<Sizes>> dense = node.attributes.shapes("dense_shapes");
  const int64_t position = output - (3 * sparse);
  if (position < std::ssize(dense)) return std::ranges::count(dense[position].value(), -1) > 0;
  return output < node.output_count - std::ssize(node.attributes.ints("ragged_split_types"));
}

}  // namespace

std::vector<HostOp> example_ops() {
  return {{"ParseExample ParseExampleV2 ParseSingleExample", prepare_parse_example, example_sizes_are_data}};
}

}  // namespace tfgraft::native
