#include "tfgraft/backends/native/lower/plain_steps.h"

#include "tfgraft/backends/native/claims/operations.h"
#include "tfgraft/ops/recurrence.h"

namespace tfgraft::lowering {
namespace {

namespace step = native::step;

Type type_attr(const Node& node, const char* name) { return type_of(node.attr<DType>(name)).value(); }
Ints ints_if_any(const Node& node, const char* name) { return node.attrs.find(name) ? node.ints(name) : Ints(); }

/// Translation builds these kinds itself. They only happen to share a name with an op, such as Dequantize or a custom
/// op called Dense.
template <class Typed>
concept EnginesOwn = step::OneOf<Typed, step::Constant, step::Elementwise, step::Quantize, step::Dequantize,
                                 step::Dense, step::Convolution, step::TransposedConvolution, step::BatchProduct,
                                 step::Einsum, step::Attention, step::Host, step::Flow>;

void read_attrs(const Node& /*node*/, EnginesOwn auto& /*step*/) {}
template <step::WithoutSettings Typed>
  requires(!EnginesOwn<Typed>)
void read_attrs(const Node& /*node*/, Typed& /*step*/) {}
void read_attrs(const Node& /*node*/, step::SegmentReduce& /*step*/) {}

void read_attrs(const Node& node, step::Shape& step) { step.type = type_attr(node, "out_type"); }
void read_attrs(const Node& node, step::Size& step) { step.type = type_attr(node, "out_type"); }
void read_attrs(const Node& node, step::Squeeze& step) { step.axes = node.ints("squeeze_dims"); }
void read_attrs(const Node& node, step::EnsureShape& step) { step.sizes = node.attr<Shape>("shape").dims; }
void read_attrs(const Node& node, step::DepthToSpace& step) { step.block = node.integer("block_size"); }
void read_attrs(const Node& node, step::SpaceToDepth& step) { step.block = node.integer("block_size"); }
void read_attrs(const Node& node, step::Unpack& step) { step.axis = node.integer("axis"); }
void read_attrs(const Node& node, step::Pack& step) { step.axis = node.integer("axis"); }
void read_attrs(const Node& node, step::OneHot& step) { step.axis = node.integer("axis"); }
void read_attrs(const Node& node, step::Reduce& step) { step.keeps_axes = node.flag("keep_dims"); }
void read_attrs(const Node& node, step::ArgExtreme& step) { step.type = type_attr(node, "output_type"); }
void read_attrs(const Node& node, step::BlockLstm& step) { step.has_peepholes = node.flag("use_peephole"); }

void read_attrs(const Node& node, step::StridedSlice& step) {
  step.begin_mask = node.integer("begin_mask");
  step.end_mask = node.integer("end_mask");
  step.ellipsis_mask = node.integer("ellipsis_mask");
  step.new_axis_mask = node.integer("new_axis_mask");
  step.shrink_axis_mask = node.integer("shrink_axis_mask");
}

void read_attrs(const Node& node, step::MirrorPad& step) {
  step.mode = node.text("mode") == "REFLECT" ? step::MirrorPad::Mode::Reflect : step::MirrorPad::Mode::Symmetric;
}

void read_attrs(const Node& node, step::ReverseSequence& step) {
  step.row_axis = node.integer("batch_dim");
  step.step_axis = node.integer("seq_dim");
}

void read_attrs(const Node& node, step::TopK& step) {
  step.is_sorted = node.flag("sorted");
  step.type = type_of(node.output(1).dtype()).value();
}

void read_attrs(const Node& node, step::Cumsum& step) {
  step.is_exclusive = node.flag("exclusive");
  step.is_reversed = node.flag("reverse");
}

void read_attrs(const Node& node, step::Pool& step) {
  step.window = node.ints("ksize");
  step.sliding = sliding_of(node);
}

void read_attrs(const Node& node, step::Resize& step) {
  step.aligns_corners = node.flag("align_corners");
  step.has_half_pixel_centres = node.flag("half_pixel_centers");
}

void read_attrs(const Node& node, step::Recurrence& step) {
  using enum native::RecurrentCell;
  const std::string& cell = node.text("cell");
  step.cell = cell == recurrence::kLstm ? Lstm : (cell == recurrence::kGru ? Gru : GruResetAfter);
}

}  // namespace

const step::Kind* blank_step_for(Symbol op) {
  const step::Kind* blank = step::named(op.str());
  const auto is_engines_own = []<class Typed>(const Typed& /*step*/) { return EnginesOwn<Typed>; };
  return blank && !std::visit(is_engines_own, *blank) ? blank : nullptr;
}

step::Kind plain_step_of(const Node& node) {
  step::Kind kind = *blank_step_for(node.op());
  std::visit([&](auto& typed) { read_attrs(node, typed); }, kind);
  return kind;
}

std::vector<bool> size_operands_of(const Node& node) {
  const step::Kind* blank = blank_step_for(node.op());
  std::vector<bool> flags;
  if (blank) flags = native::Step{*blank}.size_operands();
  // A blank step lacks the parts that come before the axis.
  if (node.op() == op::ConcatV2) flags.insert(flags.begin(), node.num_inputs() - 1, false);
  if (node.op() == op::Conv2DBackpropInput) flags = {true};
  flags.resize(node.num_inputs());
  return flags;
}

native::Sliding sliding_of(const Node& node) {
  using enum native::Padding;
  const std::string& padding = node.text("padding");
  return {node.ints("strides"), ints_if_any(node, "dilations"),
          padding == "SAME" ? Same : (padding == "EXPLICIT" ? Explicit : Valid),
          ints_if_any(node, "explicit_paddings")};
}

}  // namespace tfgraft::lowering
