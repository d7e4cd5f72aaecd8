// Non-maximum suppression: taking boxes from the highest score down, and dropping those that overlap one taken before.

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/cpu/selection/top_k_collector.h"
#include "engine/host/data/families.h"
#include "engine/host/tensors.h"

namespace tfgraft::native {
namespace {

/// A box is given as y and x of any two opposite corners.
struct BoxExtent {
  float top;
  float left;
  float bottom;
  float right;
  float area;

  explicit BoxExtent(const float* corners)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])),
        area((bottom - top) * (right - left)) {}

  float intersection_over_union(const BoxExtent& other) const {
    if (area <= 0 || other.area <= 0) return 0;
    const float height = std::max(std::min(bottom, other.bottom) - std::max(top, other.top), 0.0F);
    const float width = std::max(std::min(right, other.right) - std::max(left, other.left), 0.0F);
    return height * width / (area + other.area - (height * width));
  }
};

struct SuppressionLimits {
  int64_t most_boxes;
  float overlap_threshold;
  float score_threshold = std::numeric_limits<float>::lowest();
  /// Above 0, an overlap lowers a box's score and does not drop it.
  float sigma = 0;
};

float scalar_float(const HostTensor& tensor, const char* name) { return of_rank(tensor, 0, name).scalar<float>(); }

float checked_iou_threshold(float threshold) {
  require(threshold >= 0 && threshold <= 1, "iou_threshold must be in [0, 1]");
  return threshold;
}

struct SelectedBoxes {
  std::vector<int32_t> indices;
  std::vector<float> scores;
};

/// A box whose score has been lowered goes back into the queue, and next meets only the boxes taken since.
SelectedBoxes suppress(std::span<const float> scores, const SuppressionLimits& limits, const auto& overlap,
                       const CallScope& scope) {
  struct Candidate {
    float score;
    int32_t index;
    int32_t boxes_met;

    bool operator<(const Candidate& other) const {
      return score < other.score || (score == other.score && index > other.index);
    }
  };
  require(limits.most_boxes >= 0, "max_output_size must not be negative");
  require(std::ssize(scores) <= INT32_MAX, "there are too many boxes");
  std::vector<Candidate> queue;
  for (int32_t index = 0; index < std::ssize(scores); ++index) {
    if (scores[index] > limits.score_threshold) queue.push_back({scores[index], index, 0});
  }
  std::make_heap(queue.begin(), queue.end());

  const bool is_soft = limits.sigma > 0;
  const float scale = is_soft ? -0.5F / limits.sigma : 0;
  SelectedBoxes selected;
  for (int64_t turn = 1; std::ssize(selected.indices) < limits.most_boxes && !queue.empty(); ++turn) {
    if (turn % 1024 == 0) scope.check_deadline();
    std::pop_heap(queue.begin(), queue.end());
    const Candidate next = queue.back();
    queue.pop_back();
    const auto taken = static_cast<int32_t>(selected.indices.size());
    float score = next.score;
    bool is_dropped = false;
    for (int32_t i = taken - 1; i >= next.boxes_met && !is_dropped; --i) {
      const float amount = overlap(next.index, selected.indices[i]);
      const float exponent = scale * amount * amount;
      // Only a NaN makes the exponent of hard suppression other than 0.
      if (exponent != 0) score *= is_soft || amount <= limits.overlap_threshold ? std::exp(exponent) : 0;
      is_dropped = (!is_soft && amount > limits.overlap_threshold) || score <= limits.score_threshold;
    }
    if (is_dropped) continue;
    if (score == next.score) {
      selected.indices.push_back(next.index);
      selected.scores.push_back(score);
    } else if (score > limits.score_threshold) {
      queue.push_back({score, next.index, taken});
      std::push_heap(queue.begin(), queue.end());
    }
  }
  return selected;
}

/// Each version of the op has the inputs of the one before, and perhaps one more. The first has its threshold as an
/// attr.
HostTensors suppress_boxes(HostCall& call, std::optional<float> threshold_attr, bool pads, int output_count) {
  const HostTensor& boxes = call.input(0);
  const std::span<const float> scores = of_rank(call.input(1), 1, "scores").elements<float>();
  require(boxes.sizes == Sizes{std::ssize(scores), 4}, "there must be a box of 4 numbers for each score");
  SuppressionLimits limits{
      scalar_integer(call.input(2), "max_output_size"),
      checked_iou_threshold(threshold_attr ? *threshold_attr : scalar_float(call.input(3), "iou_threshold"))};
  if (call.inputs.size() > 4) limits.score_threshold = scalar_float(call.input(4), "score_threshold");
  if (call.inputs.size() > 5) limits.sigma = scalar_float(call.input(5), "soft_nms_sigma");
  require(limits.sigma >= 0, "soft_nms_sigma must not be negative");

  const float* corners = boxes.elements<float>().data();
  const auto overlap = [corners](int64_t a, int64_t b) {
    return BoxExtent(corners + (4 * a)).intersection_over_union(BoxExtent(corners + (4 * b)));
  };
  SelectedBoxes selected = suppress(scores, limits, overlap, call.scope);
  const int64_t valid = std::ssize(selected.indices);
  const int64_t length = pads ? requested({limits.most_boxes}).front() : valid;
  selected.indices.resize(length);
  selected.scores.resize(length);
  HostTensors outputs{HostTensor::of({length}, selected.indices)};
  if (output_count > 2) outputs.push_back(HostTensor::of({length}, selected.scores));
  if (output_count > 1) outputs.push_back(index_tensor(Type::Int32, {}, {valid}));
  return outputs;
}

bool pads_selection(const HostNode& node) {
  return node.attributes.has("pad_to_max_output_size") && node.attributes.flag("pad_to_max_output_size");
}

HostKernel prepare_suppression(const HostNode& node) {
  for (const std::string_view attr : {"T", "T_threshold"}) {
    if (node.attributes.has(attr)) require_types(node, Elements::Float32, attr);
  }
  std::optional<float> threshold;
  if (node.attributes.has("iou_threshold")) threshold = node.attributes.real("iou_threshold");
  return [threshold, pads = pads_selection(node), output_count = node.output_count](HostCall& call) {
    return suppress_boxes(call, threshold, pads, output_count);
  };
}

bool selection_is_not_padded(const HostNode& node, int output) {
  return !pads_selection(node) && (output == 0 || output + 1 < node.output_count);
}

HostTensors suppress_by_overlaps(HostCall& call) {
  const std::span<const float> scores = of_rank(call.input(1), 1, "scores").elements<float>();
  const int64_t count = std::ssize(scores);
  require(call.input(0).sizes == Sizes{count, count}, "overlaps must have a row and a column for each score");
  const SuppressionLimits limits{scalar_integer(call.input(2), "max_output_size"),
                                 scalar_float(call.input(3), "overlap_threshold"),
                                 scalar_float(call.input(4), "score_threshold")};
  const float* overlaps = call.input(0).elements<float>().data();
  const auto overlap = [&](int64_t a, int64_t b) { return overlaps[(a * count) + b]; };
  const SelectedBoxes selected = suppress(scores, limits, overlap, call.scope);
  return {HostTensor::of({std::ssize(selected.indices)}, selected.indices)};
}

/// By default a place that no box took. TensorFlow sorts those with the others, so they beat any score below -1.
struct Detection {
  float score = -1;
  int32_t label = -1;
  const float* corners = nullptr;
};

/// The boxes of one image, each with a score for every class. Each class is suppressed alone.
class ImageBoxes {
 public:
  /// `limits.most_boxes` is for each class.
  ImageBoxes(const HostCall& call, int64_t image, const SuppressionLimits& limits)
      : count_(call.input(1).sizes[1]),
        classes_(call.input(1).sizes[2]),
        variants_(call.input(0).sizes[2]),
        corners_(call.input(0).elements<float>().data() + (image * count_ * variants_ * 4)),
        scores_(call.input(1).elements<float>().subspan(image * count_ * classes_, count_ * classes_)),
        limits_(limits) {}

  /// Walks down the highest scores of all classes together, so that most boxes are never looked at. Gives nothing if
  /// those do not settle the answer: if they run out, or if there is a tie, which only `detect_by_class` breaks as
  /// TensorFlow does.
  std::optional<std::vector<Detection>> detect_from_the_top(int64_t wanted) const {
    constexpr int64_t kScoresPerDetection = 8;
    TopKCollector<float> collector((kScoresPerDetection * wanted) + 64);
    collector.add(scores_, 0);
    const auto best = collector.best();
    std::vector<std::vector<BoxExtent>> taken(classes_);
    std::vector<Detection> detections;
    for (size_t i = 0; i + 1 < best.size(); ++i) {
      if (std::ssize(detections) == wanted || !(best[i].score > limits_.score_threshold)) return detections;
      if (best[i].score == best[i + 1].score || best[i].score <= Detection().score) break;
      const auto label = static_cast<int32_t>(best[i].index % classes_);
      const float* corners = corners_of(best[i].index / classes_, label);
      if (take(corners, taken[label])) detections.push_back({best[i].score, label, corners});
    }
    return std::nullopt;
  }

  /// TensorFlow's order for equal scores is whatever its heap and its sort leave, so this takes the same steps.
  std::vector<Detection> detect_by_class(int64_t wanted, const HostCall& call) const {
    const int64_t places = std::min(limits_.most_boxes, count_);
    std::vector<Detection> detections(places * classes_);
    parallel_ranges(call.threads, places == 0 ? 0 : classes_, count_ * 64, [&](int64_t begin, int64_t end) {
      for (int64_t label = begin; label < end; ++label)
        detect_class(static_cast<int32_t>(label), &detections[label * places], call.scope);
    });
    const int64_t found = std::ranges::count_if(detections, [](const Detection& each) { return each.label >= 0; });
    std::sort(detections.begin(), detections.end(),
              [](const Detection& a, const Detection& b) { return a.score > b.score; });
    detections.resize(std::min(found, wanted));
    return detections;
  }

 private:
  const float* corners_of(int64_t box, int64_t label) const {
    return corners_ + (((box * variants_) + (variants_ > 1 ? label : 0)) * 4);
  }

  /// Adds the box to those of its class, unless it overlaps one or they are enough.
  bool take(const float* corners, std::vector<BoxExtent>& taken) const {
    const BoxExtent box(corners);
    const auto overlaps = [&](const BoxExtent& other) {
      return box.intersection_over_union(other) > limits_.overlap_threshold;
    };
    if (std::ssize(taken) == limits_.most_boxes || std::any_of(taken.rbegin(), taken.rend(), overlaps)) return false;
    taken.push_back(box);
    return true;
  }

  void detect_class(int32_t label, Detection* out, const CallScope& scope) const {
    const auto is_lower = [](const Detection& a, const Detection& b) { return a.score < b.score; };
    std::vector<Detection> queue;
    for (int64_t box = 0; box < count_; ++box) {
      const float score = scores_[(box * classes_) + label];
      if (!(score > limits_.score_threshold)) continue;
      queue.push_back({score, label, corners_of(box, label)});
      std::push_heap(queue.begin(), queue.end(), is_lower);
    }
    std::vector<BoxExtent> taken;
    for (; !queue.empty() && std::ssize(taken) < limits_.most_boxes; queue.pop_back()) {
      if (queue.size() % 1024 == 0) scope.check_deadline();
      std::pop_heap(queue.begin(), queue.end(), is_lower);
      if (take(queue.back().corners, taken)) *out++ = queue.back();
    }
  }

  int64_t count_;
  int64_t classes_;
  /// Of each box: one, or one for each class.
  int64_t variants_;
  const float* corners_;
  std::span<const float> scores_;
  SuppressionLimits limits_;
};

HostTensors suppress_classes(HostCall& call, bool pads_per_class, bool clips) {
  const Sizes& boxes = of_rank(call.input(0), 4, "boxes").sizes;
  const Sizes& scores = of_rank(call.input(1), 3, "scores").sizes;
  require(boxes[0] == scores[0] && boxes[1] == scores[1] && (boxes[2] == 1 || boxes[2] == scores[2]) && boxes[3] == 4,
          "the shapes of the boxes and the scores do not agree");
  const SuppressionLimits limits{scalar_integer(call.input(2), "max_output_size_per_class"),
                                 checked_iou_threshold(scalar_float(call.input(4), "iou_threshold")),
                                 scalar_float(call.input(5), "score_threshold")};
  int64_t wanted = scalar_integer(call.input(3), "max_total_size");
  require(limits.most_boxes > 0 && wanted > 0, "max_output_size_per_class and max_total_size must be positive");
  requested({scores[2]});
  if (pads_per_class) wanted = std::min(wanted, limits.most_boxes * scores[2]);

  const int64_t images = scores[0];
  HostTensors outputs{HostTensor::zeros(Type::Float32, requested({images, wanted, 4})),
                      HostTensor::zeros(Type::Float32, {images, wanted}),
                      HostTensor::zeros(Type::Float32, {images, wanted}), HostTensor::zeros(Type::Int32, {images})};
  float* out_corners = outputs[0].elements<float>().data();
  float* out_scores = outputs[1].elements<float>().data();
  float* out_labels = outputs[2].elements<float>().data();
  parallel_for(call.threads, images, [&](int64_t image) {
    const ImageBoxes own(call, image, limits);
    auto detections = own.detect_from_the_top(wanted);
    if (!detections) detections = own.detect_by_class(wanted, call);
    outputs[3].elements<int32_t>()[image] = static_cast<int32_t>(detections->size());
    for (int64_t place = image * wanted; const Detection& detection : *detections) {
      for (int i = 0; i < 4 && detection.corners; ++i) {
        const float corner = detection.corners[i];
        out_corners[(4 * place) + i] = clips ? std::max(std::min(corner, 1.0F), 0.0F) : corner;
      }
      out_scores[place] = detection.score;
      out_labels[place++] = static_cast<float>(detection.label);
    }
  });
  return outputs;
}

HostKernel prepare_class_suppression(const HostNode& node) {
  return [pads = node.attributes.flag("pad_per_class"), clips = node.attributes.flag("clip_boxes")](HostCall& call) {
    return suppress_classes(call, pads, clips);
  };
}

}  // namespace

std::vector<HostOp> suppression_ops() {
  return {
      {"NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5",
       prepare_suppression, selection_is_not_padded},
      {"NonMaxSuppressionWithOverlaps", as_it_is<suppress_by_overlaps>, for_every_output},
      {"CombinedNonMaxSuppression", prepare_class_suppression},
  };
}

}  // namespace tfgraft::native
