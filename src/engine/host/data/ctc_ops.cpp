// Decoders for connectionist temporal classification, which ends models that read text or speech. Each time step has a
// logit for every label and for a *blank*. A path spells its labels, less repeats and then less blanks.

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <map>

#include "engine/host/data/families.h"
#include "engine/host/rows.h"
#include "engine/host/tensors.h"

namespace tfgraft::native {
namespace {

/// The inputs of a decoder: logits of [time, batch, classes], and the length of each row.
class CtcInput {
 public:
  explicit CtcInput(const HostCall& call)
      : logits_(of_rank(call.input(0), 3, "the logits")), lengths_(vector_of_integers(call.input(1), "the lengths")) {
    require(logits_.count() > 0, "the logits are empty");
    require(std::ssize(lengths_) == rows(), "there must be one length for each row of logits");
    for (const int64_t length : lengths_) require(length <= logits_.sizes[0], "a length is over the time steps");
  }

  int64_t rows() const { return logits_.sizes[1]; }
  int64_t classes() const { return logits_.sizes[2]; }
  int64_t length(int64_t row) const { return lengths_[row]; }
  std::span<const float> logits(int64_t row, int64_t time) const {
    return logits_.elements<float>().subspan(((time * rows()) + row) * classes(), classes());
  }

 private:
  HostTensor logits_;
  Sizes lengths_;
};

/// The labels of each row in turn.
struct Spellings {
  Sizes labels;
  Sizes splits{0};

  void end_row() { splits.push_back(std::ssize(labels)); }
  HostTensors as_sparse_tensor() const { return sparse_tensor_of(splits, index_vector(Type::Int64, labels)); }
};

HostTensors decode_greedily(const CtcInput& input, int64_t given_blank, bool merges_repeats) {
  const int64_t blank = given_blank < 0 ? input.classes() + given_blank : given_blank;
  require_within(blank, input.classes(), "blank_index");
  Spellings spellings;
  std::vector<float> costs(input.rows());
  for (int64_t row = 0; row < input.rows(); ++row) {
    for (int64_t time = 0, previous = -1; time < input.length(row); ++time) {
      const std::span<const float> logits = input.logits(row, time);
      const int64_t label = std::ranges::max_element(logits) - logits.begin();
      costs[row] -= logits[label];
      if (label != blank && (!merges_repeats || label != previous)) spellings.labels.push_back(label);
      previous = label;
    }
    spellings.end_row();
  }
  HostTensors outputs = spellings.as_sparse_tensor();
  outputs.push_back(HostTensor::of({input.rows(), 1}, costs));
  return outputs;
}

HostKernel prepare_greedy_decoder(const HostNode& node) {
  require_types(node, Elements::Float32);
  return [blank = node.attributes.integer("blank_index"), merges = node.attributes.flag("merge_repeated")](
             HostCall& call) { return decode_greedily(CtcInput(call), blank, merges); };
}

constexpr float kImpossible = -std::numeric_limits<float>::infinity();

float add_log_chances(float a, float b) {
  if (a == kImpossible || b == kImpossible) return a == kImpossible ? b : a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// Prefix beam search. The *beam* holds the likeliest spellings so far, each with the summed chance of the paths that
/// spell it. A time step keeps each spelling, by a blank or a repeat, and extends it by each label. The blank is the
/// last class.
class BeamSearch {
 public:
  /// Logarithms of the chances of paths that end in a blank, of those that end in a label, and of both.
  struct Chances {
    float blank = kImpossible;
    float label = kImpossible;
    float total = kImpossible;
  };
  /// A node in the tree of spellings. Outside the beam its chances are impossible.
  struct Prefix {
    Prefix* parent = nullptr;
    int64_t label = -1;
    Chances before;
    Chances now;
    std::map<int64_t, Prefix*> children;

    /// Of the paths that can go on to this label. A repeat needs a blank between.
    float chance_before(int64_t next) const { return next == label ? before.blank : before.total; }
  };

  explicit BeamSearch(int64_t width) : width_(width) {
    beam_.push_back(&prefixes_.emplace_back(Prefix{.now = {.blank = 0, .total = 0}}));
  }

  void advance(std::span<const float> logits) {
    const float largest = std::ranges::max(logits);
    float sum = 0;
    for (const float logit : logits) sum += std::exp(logit - largest);
    const float normaliser = largest + std::log(sum);

    const std::vector<Prefix*> last = best_first();
    for (Prefix* prefix : last) prefix->before = prefix->now;
    for (Prefix* prefix : last) keep(*prefix, logits, normaliser);
    std::ranges::make_heap(beam_, is_likelier);
    for (Prefix* prefix : last) {
      if (!has_room_for(prefix->before.total)) continue;
      for (int64_t label = 0; label + 1 < std::ssize(logits); ++label)
        extend(*prefix, label, logits[label] - normaliser + prefix->chance_before(label));
    }
  }

  std::vector<Prefix*> best_first() const {
    std::vector<Prefix*> sorted = beam_;
    std::ranges::stable_sort(sorted, is_likelier);
    return sorted;
  }

 private:
  static bool is_likelier(const Prefix* a, const Prefix* b) { return a->now.total > b->now.total; }

  bool has_room_for(float chance) const {
    return chance > kImpossible && (std::ssize(beam_) < width_ || chance > beam_.front()->now.total);
  }

  static void keep(Prefix& prefix, std::span<const float> logits, float normaliser) {
    Chances& now = prefix.now;
    if (prefix.parent) {
      if (prefix.parent->now.total != kImpossible)
        now.label = add_log_chances(now.label, prefix.parent->chance_before(prefix.label));
      now.label += logits[prefix.label] - normaliser;
    }
    now.blank = prefix.before.total + logits.back() - normaliser;
    now.total = add_log_chances(now.blank, now.label);
  }

  void extend(Prefix& prefix, int64_t label, float chance) {
    const auto known = prefix.children.find(label);
    Prefix* child = known == prefix.children.end() ? nullptr : known->second;
    if (child && child->now.total != kImpossible) return;
    if (!has_room_for(chance)) {
      // As in TensorFlow, a spelling that has just left the beam is then not extended in this step.
      if (child) child->before = {};
      return;
    }
    if (!child) {
      constexpr size_t kMostPrefixes = size_t{1} << 23;
      if (prefixes_.size() == kMostPrefixes)
        throw CodedError(Code::ResourceExhausted, "a beam search tries more than 8388608 spellings for one row");
      child = prefix.children[label] = &prefixes_.emplace_back(&prefix, label);
    }
    if (std::ssize(beam_) == width_) {
      std::ranges::pop_heap(beam_, is_likelier);
      beam_.back()->now = {};
      beam_.pop_back();
    }
    child->now = {.label = chance, .total = chance};
    beam_.push_back(child);
    std::ranges::push_heap(beam_, is_likelier);
  }

  int64_t width_;
  std::deque<Prefix> prefixes_;
  /// A heap, with the least likely first.
  std::vector<Prefix*> beam_;
};

void append_spelling(const BeamSearch::Prefix* prefix, bool merges_repeats, Spellings& spellings) {
  Sizes backwards;
  for (; prefix->parent; prefix = prefix->parent) {
    if (!merges_repeats || prefix->label != prefix->parent->label) backwards.push_back(prefix->label);
  }
  spellings.labels.insert(spellings.labels.end(), backwards.rbegin(), backwards.rend());
  spellings.end_row();
}

/// The outputs are all the indices, then all the values, then all the shapes, and last the chances.
HostTensors decode_with_beams(HostCall& call, int64_t width, int64_t paths, bool merges_repeats) {
  const CtcInput input(call);
  std::vector<Spellings> by_path(paths);
  std::vector<float> chances;
  for (int64_t row = 0; row < input.rows(); ++row) {
    BeamSearch search(width);
    for (int64_t time = 0; time < input.length(row); ++time) {
      call.scope.check_deadline();
      search.advance(input.logits(row, time));
    }
    const auto best = search.best_first();
    require(paths <= std::ssize(best), "the beam holds fewer spellings than top_paths");
    for (int64_t path = 0; path < paths; ++path) {
      append_spelling(best[path], merges_repeats, by_path[path]);
      chances.push_back(best[path]->now.total);
    }
  }
  HostTensors outputs(3 * paths);
  for (int64_t path = 0; path < paths; ++path) {
    const HostTensors parts = by_path[path].as_sparse_tensor();
    for (int part = 0; part < 3; ++part) outputs[(part * paths) + path] = parts[part];
  }
  outputs.push_back(HostTensor::of({input.rows(), paths}, chances));
  return outputs;
}

HostKernel prepare_beam_decoder(const HostNode& node) {
  require_types(node, Elements::Float32);
  const int64_t width = node.attributes.integer("beam_width");
  const int64_t paths = node.output_count / 3;
  require(paths >= 1 && paths <= width, "it asks for more paths than its beam holds");
  return [=, merges = node.attributes.flag("merge_repeated")](HostCall& call) {
    return decode_with_beams(call, width, paths, merges);
  };
}

bool for_indices_and_values(const HostNode& node, int output) { return output < 2 * (node.output_count / 3); }

}  // namespace

std::vector<HostOp> ctc_ops() {
  return {
      {"CTCGreedyDecoder", prepare_greedy_decoder, for_indices_and_values},
      {"CTCBeamSearchDecoder", prepare_beam_decoder, for_indices_and_values},
  };
}

}  // namespace tfgraft::native
