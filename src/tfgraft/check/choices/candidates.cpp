#include "tfgraft/check/choices/candidates.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tfgraft/check/choices/elements.h"

namespace tfgraft {
namespace {

/// The error of a pick that is none of the candidates. It is that of an output of which every element is wrong.
constexpr double kFarOff = 1;

/// Gathers how far picks lie from the right ones.
class ScoreGaps {
 public:
  explicit ScoreGaps(const Candidates& candidates)
      : width_(candidates.scores.dims().at(1)), scores_(candidates.scores.doubles()), spread_(candidates.spread) {}

  /// Between two candidates of a row.
  void add(int64_t row, int64_t picked, int64_t right) {
    const double gap = std::abs(scores_[(row * width_) + picked] - scores_[(row * width_) + right]);
    has_exact_tie_ |= picked != right && gap == 0;
    gaps_.push_back(picked == right || gap == 0 ? 0 : gap / spread_);
    if (!std::isfinite(gaps_.back())) gaps_.back() = kFarOff;
  }
  void add_stranger() { gaps_.push_back(kFarOff); }

  /// TensorFlow gives a tie to the lower position, and a right model does too. Only ties that are rare come by chance,
  /// as near-ties do.
  double largest() const { return has_exact_tie_ && are_ties_common() ? kFarOff : std::ranges::max(gaps_); }

  double root_mean_square() const {
    double squares = 0;
    for (const double gap : gaps_) squares += gap * gap;
    return gaps_.empty() ? 0 : std::sqrt(squares / static_cast<double>(gaps_.size()));
  }

 private:
  bool are_ties_common() const {
    constexpr int64_t kShareThatIsChance = 200;
    int64_t ties = 0;
    int64_t pairs = 0;
    for (int64_t i = 0; i + 1 < std::ssize(scores_); ++i) {
      if ((i + 1) % width_ == 0 || !std::isfinite(scores_[i + 1])) continue;
      ++pairs;
      ties += scores_[i] == scores_[i + 1] ? 1 : 0;
    }
    return ties * kShareThatIsChance > pairs;
  }

  int64_t width_;
  std::vector<double> scores_;
  double spread_;
  std::vector<double> gaps_;
  bool has_exact_tie_ = false;
};

/// For each of a row's labels, which of the row's candidates it is. No candidate is taken twice.
std::vector<std::optional<int64_t>> ranks_in_row(const Tensor& picks, int64_t row, const Tensor& labels) {
  const int64_t width = labels.dims()[1];
  const int64_t count = picks.size() / labels.dims()[0];
  std::multimap<std::string_view, int64_t> left;
  for (int64_t rank = 0; rank < width; ++rank) left.emplace(element_of(labels, (row * width) + rank), rank);
  std::vector<std::optional<int64_t>> ranks(count);
  for (int64_t i = 0; i < count; ++i) {
    const auto [first, end] = left.equal_range(element_of(picks, (row * count) + i));
    if (first == end) continue;
    ranks[i] = first->second;
    left.erase(first);
  }
  return ranks;
}

/// Tokens by row.
struct Sequences {
  explicit Sequences(const Tensor& tensor)
      : tokens(tensor.ints()), rows(tensor.rank() == 1 ? 1 : tensor.dims().front()), length(tensor.size() / rows) {}

  int64_t at(int64_t row, int64_t position) const { return tokens[(row * length) + position]; }

  Ints tokens;
  int64_t rows;
  int64_t length;
};

/// An output may start with the prompt, or leave out a first pick. The original's picks lie where most of them are
/// found: with the picks 7 7 9 in the output 5 7 7 7 9 0, at position 2.
int64_t position_of_first_pick(const Sequences& output, const Ints& labels, int64_t width, int64_t steps) {
  std::pair<int64_t, int64_t> best{-1, 0};
  for (int64_t first = 1 - steps; first < output.length; ++first) {
    int64_t found = 0;
    for (int64_t step = std::max<int64_t>(-first, 0); step < std::min(steps, output.length - first); ++step) {
      for (int64_t row = 0; row < output.rows; ++row)
        found += output.at(row, first + step) == labels[((step * output.rows) + row) * width] ? 1 : 0;
    }
    best = std::max(best, {found, first});
  }
  return best.second;
}

}  // namespace

std::optional<double> ranking_error(Metric metric, const Tensor& actual, const Tensor& expected,
                                    const Candidates& candidates) {
  const int64_t rows = candidates.labels.dims().at(0);
  if (!are_alike(actual, expected) || expected.dtype() != candidates.labels.dtype() || expected.size() == 0 ||
      rows == 0 || expected.size() % rows != 0)
    return std::nullopt;
  ScoreGaps gaps(candidates);
  double strangers = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const std::vector<std::optional<int64_t>> right = ranks_in_row(expected, row, candidates.labels);
    const std::set<std::optional<int64_t>> right_set(right.begin(), right.end());
    for (size_t i = 0; const std::optional<int64_t> rank : ranks_in_row(actual, row, candidates.labels)) {
      const std::optional<int64_t> right_rank = right[i++];
      if (!right_rank) return std::nullopt;
      if (rank && (metric == Metric::Max || right_set.contains(rank))) {
        gaps.add(row, *rank, *right_rank);
      } else {
        ++strangers;
      }
    }
  }
  if (metric == Metric::Max) return strangers > 0 ? kFarOff : gaps.largest();
  return std::max(strangers / static_cast<double>(expected.size()), gaps.root_mean_square());
}

std::optional<Parting> find_parting(Metric metric, const Tensor& actual, const Tensor& expected,
                                    const Candidates& candidates) {
  if (actual.dtype() != expected.dtype() || actual.rank() != expected.rank() || !expected.is_real() ||
      expected.rank() == 0 || actual.size() == 0 || expected.size() == 0)
    return std::nullopt;
  const Sequences got(actual);
  const Sequences want(expected);
  const Ints labels = candidates.labels.ints();
  const int64_t picks = candidates.labels.dims().at(0);
  const int64_t width = candidates.labels.dims().at(1);
  if (got.rows != want.rows || picks == 0 || picks % want.rows != 0) return std::nullopt;
  Parting parting{.steps = picks / want.rows};
  parting.first_position = position_of_first_pick(want, labels, width, parting.steps);
  ScoreGaps gaps(candidates);
  int64_t compared = 0;
  int64_t differing = 0;
  for (int64_t row = 0; row < want.rows; ++row) {
    const int64_t common = std::min(got.length, want.length);
    int64_t position = 0;
    while (position < common && got.at(row, position) == want.at(row, position)) ++position;
    const int64_t step = position - parting.first_position;
    compared += std::clamp<int64_t>(step + 1, 0, parting.steps);
    parting.positions.push_back(position < common ? std::optional(position) : std::nullopt);
    if (position == common) continue;
    if (step < 0 || step >= parting.steps) return std::nullopt;
    const int64_t pick = (step * want.rows) + row;
    const auto own = std::span(labels).subspan(pick * width, width);
    if (own.front() != want.at(row, position)) return std::nullopt;
    ++differing;
    const int64_t rank = std::ranges::find(own, got.at(row, position)) - own.begin();
    if (rank < width) {
      gaps.add(pick, rank, 0);
    } else {
      gaps.add_stranger();
    }
  }
  if (differing == 0) return std::nullopt;
  parting.error = metric == Metric::Max ? gaps.largest() : gaps.root_mean_square();
  if (metric == Metric::Top1) parting.error = static_cast<double>(differing) / static_cast<double>(compared);
  return parting;
}

std::optional<double> error_before(const Parting& parting, int64_t length, Metric metric, const Tensor& actual,
                                   const Tensor& expected) {
  const int64_t rows = std::ssize(parting.positions);
  if (!are_alike(actual, expected) || expected.rank() == 0 || expected.dims().front() != rows) return std::nullopt;
  const int64_t times = expected.rank() > 1 ? expected.dims()[1] : 0;
  const int64_t row_size = expected.size() / rows;
  Ints kept;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t count = row_size;
    if (const std::optional<int64_t> position = parting.positions[row]) {
      count = 0;
      if (times == parting.steps) count = row_size / times * (*position - parting.first_position);
      if (times == length) count = row_size / times * *position;
    }
    for (int64_t i = 0; i < count; ++i) kept.push_back((row * row_size) + i);
  }
  if (kept.empty()) return std::nullopt;
  const int64_t columns = expected.rank() > 2 ? row_size / times : 1;
  const Ints dims{std::ssize(kept) / columns, columns};
  return error_by(metric, elements_at(actual, kept, dims), elements_at(expected, kept, dims));
}

}  // namespace tfgraft
