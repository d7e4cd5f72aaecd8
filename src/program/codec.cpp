// Each `fields` function lists the stored fields of one kind of step, and serves both directions.
//
// Released plugins ignore a key that they do not know, and would then answer wrongly. So a new key, like a new kind,
// needs a new format version.
#include "program/codec.h"

#include <algorithm>
#include <bit>

namespace tfgraft::native {
namespace {

using Words = std::initializer_list<std::string_view>;

/// The stored kind of every host op, and what sets the keys of its attrs apart from the step's own.
constexpr const char* kHostKind = "Host";
constexpr char kAttributeMark = '.';

class FieldWriter {
 public:
  explicit FieldWriter(StepRecord& record) : record_(record) {}

  void field(const char* key, const Sizes& list) { record_.numbers[key] = list; }
  void field(const char* key, int64_t number) { field(key, Sizes{number}); }
  void field(const char* key, float number) { field(key, int64_t{std::bit_cast<uint32_t>(number)}); }
  void field(const char* key, Type type) { field(key, static_cast<int64_t>(type)); }
  void field(const char* key, const std::string& text) { record_.texts[key] = text; }
  void field(const char* key, Quantization quantization) {
    field(key, Sizes{std::bit_cast<uint32_t>(quantization.scale), quantization.zero_point});
  }
  void field(const char* key, TrustedRange range) { field(key, Sizes{range.lowest, range.highest, range.least_peak}); }
  template <class Value>
  void field(const char* key, const std::optional<Value>& value) {
    if (value) field(key, *value);
  }

  void unless_empty(const char* key, const auto& value) {
    if (!value.empty()) field(key, value);
  }
  void flag(const char* key, bool is_set) {
    if (is_set) field(key, int64_t{1});
  }
  void word(const char* key, auto choice, Words words) {
    field(key, std::string(words.begin()[static_cast<size_t>(choice)]));
  }
  void formula(const Formula& formula) { record_.formula = formula; }
  void attributes(const Attributes& attributes) {
    for (const auto& [name, numbers] : attributes.numbers) record_.numbers[kAttributeMark + name] = numbers;
    for (const auto& [name, text] : attributes.texts) record_.texts[kAttributeMark + name] = text;
  }

 private:
  StepRecord& record_;
};

class FieldReader {
 public:
  explicit FieldReader(const StepRecord& record) : record_(record) {}

  void field(const char* key, Sizes& list) const {
    require_well_formed(record_.numbers.contains(key));
    list = record_.numbers.find(key)->second;
  }
  void field(const char* key, int64_t& number) const { number = numbers(key, 1).front(); }
  void field(const char* key, float& number) const {
    number = std::bit_cast<float>(static_cast<uint32_t>(numbers(key, 1).front()));
  }
  void field(const char* key, Type& type) const {
    const int64_t number = numbers(key, 1).front();
    require_well_formed(number >= 0 && number <= static_cast<int64_t>(kLastType));
    type = static_cast<Type>(number);
  }
  void field(const char* key, std::string& text) const {
    require_well_formed(record_.texts.contains(key));
    text = record_.texts.find(key)->second;
  }
  void field(const char* key, Quantization& quantization) const {
    const Sizes both = numbers(key, 2);
    const auto scale = std::bit_cast<float>(static_cast<uint32_t>(both[0]));
    require_well_formed(std::isnormal(scale) && scale > 0 && both[1] >= 0 && both[1] <= UINT8_MAX);
    quantization = {scale, static_cast<int32_t>(both[1])};
  }
  void field(const char* key, TrustedRange& range) const {
    const Sizes all = numbers(key, 3);
    range = {all[0], all[1], all[2]};
  }
  template <class Value>
  void field(const char* key, std::optional<Value>& value) const {
    if (has(key)) field(key, value.emplace());
  }

  void unless_empty(const char* key, auto& value) const {
    if (has(key)) field(key, value);
  }
  void flag(const char* key, bool& is_set) const { is_set = has(key) && numbers(key, 1).front() != 0; }
  template <class Choice>
  void word(const char* key, Choice& choice, Words words) const {
    std::string text;
    field(key, text);
    require_well_formed(std::ranges::count(words, text) == 1);
    choice = static_cast<Choice>(std::ranges::find(words, text) - words.begin());
  }
  void formula(Formula& formula) const { formula = record_.formula; }
  void attributes(Attributes& attributes) const {
    const auto copy_marked = [](const auto& from, auto& to) {
      for (const auto& [key, value] : from) {
        if (key.starts_with(kAttributeMark)) to[key.substr(1)] = value;
      }
    };
    copy_marked(record_.numbers, attributes.numbers);
    copy_marked(record_.texts, attributes.texts);
  }

 private:
  bool has(const char* key) const { return record_.numbers.contains(key) || record_.texts.contains(key); }
  Sizes numbers(const char* key, size_t count) const {
    Sizes list;
    field(key, list);
    require_well_formed(list.size() == count);
    return list;
  }

  const StepRecord& record_;
};

/// A flag that says whether the step has an input.
void presence(auto& io, const char* key, std::optional<ValueId>& input) {
  bool is_present = input.has_value();
  io.flag(key, is_present);
  if (is_present && !input) input = 0;
}

/// A flag that is set if the arithmetic is of this kind.
template <class Kind>
void flag_for(auto& io, const char* key, Arithmetic& arithmetic) {
  bool is_kind = std::holds_alternative<Kind>(arithmetic);
  io.flag(key, is_kind);
  if (is_kind) arithmetic = Kind();
}

void fields(auto& io, Arithmetic& arithmetic) {
  std::optional<int64_t> segment_length;
  if (const auto* integers = std::get_if<IntegerArithmetic>(&arithmetic)) segment_length = integers->segment_length;
  io.field("segment", segment_length);
  flag_for<BFloat16Arithmetic>(io, "may_round_data", arithmetic);
  flag_for<Float16Arithmetic>(io, "may_round_to_float16", arithmetic);
  flag_for<Tf32Arithmetic>(io, "may_round_to_tf32", arithmetic);
  flag_for<Int16Arithmetic>(io, "may_round_to_int16", arithmetic);
  if (!segment_length) return;
  if (!std::holds_alternative<IntegerArithmetic>(arithmetic)) arithmetic = IntegerArithmetic{*segment_length};
  auto& integers = std::get<IntegerArithmetic>(arithmetic);
  io.field("input_quantization", integers.data);
  io.field("residual_quantization", integers.residual);
  io.field("output_quantization", integers.result);
  io.field("trusted_range", integers.trusted_range);
}

void fields(auto& io, Layer& layer) {
  presence(io, "has_bias", layer.bias);
  presence(io, "has_residual", layer.residual);
  fields(io, layer.arithmetic);
  Formula activation = layer.activation.formula();
  io.formula(activation);
  layer.activation = Activation(std::move(activation));
}

void fields(auto& io, Sliding& sliding) {
  io.field("strides", sliding.strides);
  io.unless_empty("dilations", sliding.dilations);
  io.word("padding", sliding.padding, {"VALID", "SAME", "EXPLICIT"});
  io.unless_empty("explicit_paddings", sliding.margins);
}

void fields(auto& io, step::Constant& step) {
  io.field("type", step.type);
  io.field("sizes", step.sizes);
  io.field("weight", step.weight);
  io.unless_empty("bytes", step.bytes);
  io.unless_empty("narrow", step.narrow_format);
  io.flag("widens_at_load", step.widens_at_load);
}

void fields(auto& io, step::Shape& step) { io.field("out_type", step.type); }
void fields(auto& io, step::Size& step) { io.field("out_type", step.type); }
void fields(auto& io, step::Squeeze& step) { io.unless_empty("squeeze_dims", step.axes); }
void fields(auto& io, step::EnsureShape& step) { io.field("shape", step.sizes); }
void fields(auto& io, step::DepthToSpace& step) { io.field("block_size", step.block); }
void fields(auto& io, step::SpaceToDepth& step) { io.field("block_size", step.block); }

void fields(auto& io, step::StridedSlice& step) {
  io.field("begin_mask", step.begin_mask);
  io.field("end_mask", step.end_mask);
  io.field("ellipsis_mask", step.ellipsis_mask);
  io.field("new_axis_mask", step.new_axis_mask);
  io.field("shrink_axis_mask", step.shrink_axis_mask);
}

void fields(auto& io, step::Unpack& step) { io.field("axis", step.axis); }
void fields(auto& io, step::Pack& step) { io.field("axis", step.axis); }
void fields(auto& io, step::MirrorPad& step) { io.word("mode", step.mode, {"REFLECT", "SYMMETRIC"}); }
void fields(auto& io, step::OneHot& step) { io.field("axis", step.axis); }

void fields(auto& io, step::ReverseSequence& step) {
  io.field("batch_dim", step.row_axis);
  io.field("seq_dim", step.step_axis);
}

void fields(auto& io, step::SegmentReduce& step) {
  presence(io, "has_rows", step.rows);
  presence(io, "has_scales", step.scales);
}

void fields(auto& io, step::Elementwise& step) { io.formula(step.formula); }
void fields(auto& io, step::Reduce& step) { io.flag("keep_dims", step.keeps_axes); }
void fields(auto& io, step::ArgExtreme& step) { io.field("output_type", step.type); }

void fields(auto& io, step::TopK& step) {
  io.flag("sorted", step.is_sorted);
  io.field("index_type", step.type);
}

void fields(auto& io, step::Cumsum& step) {
  io.flag("exclusive", step.is_exclusive);
  io.flag("reverse", step.is_reversed);
}

void fields(auto& io, step::Quantize& step) {
  io.field("quantization", step.quantization);
  io.field("trusted_range", step.trusted_range);
}

void fields(auto& io, step::Dequantize& step) { io.field("quantization", step.quantization); }

void fields(auto& io, step::Dense& step) {
  fields(io, step.layer);
  io.field("depth_axes", step.depth_axes);
  io.flag("transpose_b", step.transposes_weights);
}

void fields(auto& io, step::Convolution& step) {
  fields(io, step.layer);
  fields(io, step.sliding);
  io.flag("depthwise", step.is_depthwise);
}

void fields(auto& io, step::TransposedConvolution& step) {
  fields(io, step.layer);
  fields(io, step.sliding);
}

void fields(auto& io, step::BatchProduct& step) {
  io.field("left_order", step.left_order);
  io.field("right_order", step.right_order);
  io.field("result_order", step.result_order);
  io.flag("broadcasts", step.broadcasts_batches);
}

void fields(auto& io, step::Einsum& step) {
  io.field("left", step.left_labels);
  io.field("right", step.right_labels);
  io.field("result", step.result_labels);
}

void fields(auto& io, step::Attention& step) {
  presence(io, "has_mask", step.mask);
  io.field("query_order", step.query_order);
  io.field("key_order", step.key_order);
  io.field("value_order", step.value_order);
  io.field("result_order", step.result_order);
  io.field("scale", step.scale);
}

void fields(auto& io, step::Host& step) {
  io.field("op", step.op);
  io.attributes(step.attributes);
}

void fields(auto& io, step::Pool& step) {
  io.field("ksize", step.window);
  fields(io, step.sliding);
}

void fields(auto& io, step::Resize& step) {
  io.flag("align_corners", step.aligns_corners);
  io.flag("half_pixel_centers", step.has_half_pixel_centres);
}

void fields(auto& io, step::Recurrence& step) {
  io.word("cell", step.cell, {"lstm", "gru", "gru_reset_after"});
  presence(io, "has_table", step.table);
}

void fields(auto& io, step::BlockLstm& step) { io.flag("use_peephole", step.has_peepholes); }

void fields(auto& /*io*/, step::WithoutSettings auto& /*step*/) {}

void fields_of_step(auto io, Step& step) {
  io.unless_empty("node", step.node);
  std::visit([&](auto& typed) { fields(io, typed); }, step.kind);
}

Program decode_steps(const ProgramRecord& record) {
  Program program{.inputs = record.inputs, .outputs = record.outputs};
  for (const StepRecord& step : record.steps) program.steps.push_back(from_record(step));
  return program;
}

}  // namespace

StepRecord to_record(Step step) {
  StepRecord record{step.as<step::Host>() ? kHostKind : std::string(step.name()), step.inputs(), step.output_count};
  fields_of_step(FieldWriter(record), step);
  return record;
}

Step from_record(const StepRecord& record) {
  const step::Kind host = step::Host();
  const step::Kind* blank = record.kind == kHostKind ? &host : step::named(record.kind);
  if (!blank) {
    throw std::invalid_argument("the stored program has a step of the kind '" + record.kind +
                                "', which this release lacks; upgrade tfgraft");
  }
  Step step{.kind = *blank, .output_count = record.output_count};
  fields_of_step(FieldReader(record), step);
  step.set_inputs(record.inputs);
  return step;
}

std::string encode(const Program& program) {
  ProgramRecord record{.inputs = program.inputs, .outputs = program.outputs};
  for (const Step& step : program.steps) record.steps.push_back(to_record(step));
  if (program.uncalibrated) record.uncalibrated = encode(*program.uncalibrated);
  return to_bytes(record);
}

Program decode(std::string_view bytes) {
  const ProgramRecord record = from_bytes(bytes);
  Program program = decode_steps(record);
  if (record.uncalibrated.empty()) return program;
  const ProgramRecord other = from_bytes(record.uncalibrated);
  require_well_formed(other.uncalibrated.empty());
  program.uncalibrated = std::make_shared<const Program>(decode_steps(other));
  return program;
}

}  // namespace tfgraft::native
