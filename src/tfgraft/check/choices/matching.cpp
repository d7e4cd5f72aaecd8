#include "tfgraft/check/choices/matching.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "tfgraft/check/choices/elements.h"

namespace tfgraft {
namespace {

/// The most by which a field of a pair may differ, relative to the field's usual size.
constexpr double kWidestPair = 0.2;
/// Pairing takes the square of a list's length.
constexpr int64_t kLongestList = 2048;

/// One output, as a list of items for each image.
struct Lists {
  Lists(Tensor whole, int axis)
      : tensor(std::move(whole)),
        numbers(tensor.is_real() ? tensor.doubles() : std::vector<double>()),
        images(axis == 0 ? 1 : tensor.dims().front()),
        length(tensor.dims()[axis]),
        width(checked_product(Ints(tensor.dims().begin() + axis + 1, tensor.dims().end())).value()) {}

  std::span<const double> item(int64_t number) const { return std::span(numbers).subspan(number * width, width); }

  bool never_rises() const {
    for (int64_t i = 0; i + 1 < std::ssize(numbers); ++i) {
      if ((i + 1) % length != 0 && !(numbers[i] >= numbers[i + 1])) return false;
    }
    return true;
  }
  bool are_whole() const {
    return std::ranges::all_of(numbers, [](double number) { return number == std::round(number); });
  }
  bool are_scores() const { return width == 1 && is_float(tensor.dtype()) && !are_whole() && never_rises(); }

  Tensor tensor;
  std::vector<double> numbers;
  int64_t images;
  int64_t length;
  int64_t width;
};

/// Boxes may come with a score and a class in the same row.
bool may_be_boxes(const Tensor& tensor) {
  return tensor.is_real() && (tensor.rank() == 2 || tensor.rank() == 3) && tensor.dims().back() >= 4 &&
         tensor.dims().back() <= 7 && !Lists(tensor, tensor.rank() - 1).never_rises();
}

/// The axis that counts the items. Nothing if no output looks like boxes or scores.
std::optional<int> axis_of_lists(const std::vector<Tensor>& outputs, bool has_boxes) {
  std::optional<int> axis;
  for (const Tensor& output : outputs) {
    const int rank = output.rank();
    if (has_boxes && may_be_boxes(output)) axis = std::max(axis.value_or(0), rank - 2);
    if ((rank == 1 || rank == 2) && Lists(output, rank - 1).are_scores()) axis = std::max(axis.value_or(0), rank - 1);
  }
  return axis;
}

/// Pairs the items of outputs whose lists have one length. Items are numbered through all images.
class Pairing {
 public:
  struct Field {
    Lists got;
    Lists want;
    /// Classes and names must be equal.
    bool is_label = false;
    /// The mean squared norm of an item.
    double power = 0;
  };

  explicit Pairing(std::vector<Field> fields) : fields_(std::move(fields)) {
    for (Field& field : fields_) {
      field.is_label =
          !field.want.tensor.is_real() || (field.want.width == 1 && field.want.are_whole() && field.got.are_whole());
      if (!scores_ && field.want.are_scores()) scores_ = &field;
    }
    const Lists& want = fields_.front().want;
    for (int64_t item = 0, count = 0; item < want.images * want.length; ++item) {
      if (is_padding(&Field::want, item)) continue;
      ++count;
      for (Field& field : fields_) {
        if (!field.is_label)
          field.power += (squared_norm(field.want.item(item)) - field.power) / static_cast<double>(count);
      }
    }
    for (int64_t image = 0; image < want.images; ++image) pair_in(image);
  }

  bool has_scores() const { return scores_ != nullptr; }
  bool keeps_order() const { return !scores_ || scores_->got.never_rises(); }
  double unpaired_share() const { return all_weight_ == 0 ? 0 : unpaired_weight_ / all_weight_; }

  double error_of_pairs(size_t number, Metric metric) const {
    const Field& field = fields_[number];
    const int64_t width = field.want.width;
    Ints got;
    Ints want;
    for (const auto& [own, right] : pairs_) {
      for (int64_t i = 0; i < width; ++i) {
        got.push_back((own * width) + i);
        want.push_back((right * width) + i);
      }
    }
    const auto values = [&](const Lists& lists, const Ints& positions) {
      const Tensor picked = elements_at(lists.tensor, positions, {std::ssize(pairs_), width});
      return Tensor::from_doubles(DType::F64, picked.dims(), picked.doubles());
    };
    return field.is_label ? 0 : error_by(metric, values(field.got, got), values(field.want, want));
  }

 private:
  using Side = Lists Field::*;

  static double squared_norm(std::span<const double> numbers) {
    double squares = 0;
    for (const double number : numbers) squares += number * number;
    return squares;
  }

  /// Lists of a fixed length are filled up with 0 or -1.
  bool is_padding(Side side, int64_t item) const {
    const auto is_filler = [](double number) { return number == 0 || number == -1; };
    return std::ranges::all_of(fields_, [&](const Field& field) {
      return field.is_label || std::ranges::all_of((field.*side).item(item), is_filler);
    });
  }

  /// Scores that are probabilities weigh their items, since a detector's long tail of unlikely boxes is of no use.
  double weight_of(Side side, int64_t item) const {
    if (!scores_) return 1;
    const double score = (scores_->*side).numbers[item];
    return score > 0 && score <= 1 ? score : 1;
  }

  /// Nothing if the two cannot be the same item.
  std::optional<double> distance(int64_t own, int64_t right) const {
    double total = 0;
    for (const Field& field : fields_) {
      const int64_t width = field.want.width;
      double squares = 0;
      for (int64_t i = 0; i < width; ++i) {
        if (!field.is_label) {
          squares += std::pow(field.got.item(own)[i] - field.want.item(right)[i], 2);
        } else if (element_of(field.got.tensor, (own * width) + i) !=
                   element_of(field.want.tensor, (right * width) + i)) {
          return std::nullopt;
        }
      }
      if (!(squares <= kWidestPair * kWidestPair * field.power)) return std::nullopt;
      if (squares > 0) total += squares / field.power;
    }
    return total;
  }

  /// The weight of each of an image's items.
  std::map<int64_t, double> items_in(Side side, int64_t image) {
    const int64_t length = (fields_.front().*side).length;
    std::map<int64_t, double> items;
    for (int64_t item = image * length; item < (image + 1) * length; ++item) {
      if (!is_padding(side, item)) all_weight_ += items[item] = weight_of(side, item);
    }
    return items;
  }

  /// The closest pair is taken first.
  void pair_in(int64_t image) {
    std::map<int64_t, double> got = items_in(&Field::got, image);
    std::map<int64_t, double> want = items_in(&Field::want, image);
    std::vector<std::tuple<double, int64_t, int64_t>> possible;
    for (const auto& own : got) {
      for (const auto& right : want) {
        if (const auto apart = distance(own.first, right.first)) possible.emplace_back(*apart, own.first, right.first);
      }
    }
    std::ranges::sort(possible);
    for (const auto& [apart, own, right] : possible) {
      if (!got.contains(own) || !want.contains(right)) continue;
      got.erase(own);
      want.erase(right);
      pairs_.emplace_back(own, right);
    }
    for (const auto* left : {&got, &want}) {
      for (const auto& [item, weight] : *left) unpaired_weight_ += weight;
    }
  }

  std::vector<Field> fields_;
  const Field* scores_ = nullptr;
  std::vector<std::pair<int64_t, int64_t>> pairs_;
  double all_weight_ = 0;
  double unpaired_weight_ = 0;
};

/// The lists may differ in length, and in nothing else.
bool are_lists_alike(const Tensor& actual, const Tensor& expected, int axis) {
  if (actual.dtype() != expected.dtype() || actual.rank() != expected.rank() || !has_elements(expected)) return false;
  Ints dims = actual.dims();
  dims[axis] = expected.dims()[axis];
  return dims == expected.dims() && std::max(actual.dims()[axis], dims[axis]) <= kLongestList;
}

/// A count that is off by one is nearly right.
std::optional<double> error_of_counts(Metric metric, const Tensor& actual, const Tensor& expected) {
  if (metric == Metric::Max || !are_alike(actual, expected) || !expected.is_real()) return std::nullopt;
  const std::vector<double> got = actual.doubles();
  double apart = 0;
  double all = 0;
  for (size_t i = 0; const double right : expected.doubles()) {
    if (right != std::round(right) || !std::isfinite(got[i])) return std::nullopt;
    apart += std::abs(got[i] - right);
    all += std::abs(got[i++]) + std::abs(right);
  }
  return apart == 0 ? 0 : apart / all;
}

}  // namespace

std::vector<std::optional<double>> matching_errors(Metric metric, const std::vector<Tensor>& actual,
                                                   const std::vector<Tensor>& expected, bool has_boxes) {
  std::vector<std::optional<double>> errors(expected.size());
  const std::optional<int> axis = axis_of_lists(expected, has_boxes);
  if (!axis) return errors;
  std::map<std::tuple<int64_t, int64_t, int64_t>, std::vector<size_t>> by_sizes;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (expected[i].rank() <= *axis) {
      if (has_boxes) errors[i] = error_of_counts(metric, actual[i], expected[i]);
    } else if (are_lists_alike(actual[i], expected[i], *axis)) {
      by_sizes[{expected[i].dims().front(), expected[i].dims()[*axis], actual[i].dims()[*axis]}].push_back(i);
    }
  }
  for (const auto& [sizes, outputs] : by_sizes) {
    const bool shows_boxes = has_boxes && std::ranges::any_of(outputs, [&](size_t i) {
                               return expected[i].rank() == *axis + 2 && may_be_boxes(expected[i]);
                             });
    // Scores alone are in order, and are best compared so.
    if (outputs.size() == 1 && !shows_boxes) continue;
    std::vector<Pairing::Field> fields;
    for (const size_t i : outputs) fields.push_back({{actual[i], *axis}, {expected[i], *axis}});
    const Pairing pairing(std::move(fields));
    // Only scores show that items which swapped were near-ties.
    if (!pairing.keeps_order() || (!pairing.has_scores() && (metric == Metric::Max || !shows_boxes))) continue;
    if (metric == Metric::Max && pairing.unpaired_share() > 0) continue;
    for (size_t field = 0; field < outputs.size(); ++field) {
      errors[outputs[field]] = std::max(pairing.unpaired_share(),
                                        pairing.error_of_pairs(field, metric == Metric::Max ? metric : Metric::L2));
    }
  }
  return errors;
}

}  // namespace tfgraft
