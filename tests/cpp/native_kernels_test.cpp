// Each kernel against a plain loop, on every instruction set that this CPU has, at sizes around its tiles. Buffers are
// exactly as long as they need be, so that ASan sees a byte too many.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "kernels/kernels.h"
#include "kernels/winograd_matrices.h"

namespace tfgraft::native {
namespace {

using Floats = std::vector<float>;

class KernelTest : public testing::TestWithParam<const Kernels*> {
 protected:
  Floats draw(int64_t count) {
    Floats numbers(count);
    std::ranges::generate(numbers, [&] { return std::uniform_real_distribution<float>(-2, 2)(random_); });
    return numbers;
  }

  /// Around one vector, and around two and four.
  std::vector<int64_t> awkward_lengths() const {
    const int64_t lanes = kernels.lanes;
    return {1, lanes - 1, lanes, lanes + 1, 2 * lanes, (2 * lanes) + 1, 4 * lanes, (7 * lanes) - 1};
  }

  static testing::AssertionResult are_close(const Floats& got, const std::vector<double>& wanted, double bound = 1e-4) {
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!(std::abs(got.at(i) - wanted[i]) <= bound))
        return testing::AssertionFailure() << got[i] << " in place of " << wanted[i] << " at " << i;
    }
    return testing::AssertionSuccess();
  }

  const Kernels& kernels = *GetParam();

 private:
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): a test must repeat.
};

TEST_P(KernelTest, ProductsOfEveryTile) {
  for (int64_t rows = 1; rows <= 17; ++rows) {
    for (int64_t columns = 1; columns <= kernels.panel_columns; ++columns) {
      const int64_t depth = (rows + columns) % 6 + (rows % 4 == 0 ? 32 : 0);
      const bool is_transposed = rows % 2 == 0;
      const Floats left = draw(rows * depth);
      const Floats right = draw(depth * columns);
      const Floats bias = draw(columns);
      const Floats residual = draw(rows * columns);
      const MatrixView view{right.data(), is_transposed ? 1 : columns, is_transposed ? depth : 1};
      Floats packed(depth * ((columns + kernels.lanes - 1) / kernels.lanes) * kernels.lanes);
      if (depth > 0) kernels.pack(view, depth, columns, packed.data());
      Floats out = draw(rows * columns);
      std::vector<int64_t> offsets;
      std::vector<double> wanted;
      for (int64_t i = 0; i < rows; ++i) {
        offsets.push_back(i * depth);
        for (int64_t j = 0; j < columns; ++j) {
          double sum = out[wanted.size()] + bias[j] + residual[wanted.size()];
          for (int64_t k = 0; k < depth; ++k)
            sum += left[(i * depth) + k] * right[(k * view.row_stride) + (j * view.column_stride)];
          wanted.push_back(std::clamp(sum, -3.0, 3.0));
        }
      }
      const std::array<Segment, 2> segments{{{0, depth / 2}, {depth / 2, depth - (depth / 2)}}};
      kernels.multiply({left.data(),
                        offsets.data(),
                        rows,
                        segments.data(),
                        2,
                        packed.data(),
                        columns,
                        out.data(),
                        columns,
                        true,
                        bias.data(),
                        residual.data(),
                        {-3, 3}});
      ASSERT_TRUE(are_close(out, wanted)) << rows << " x " << depth << " x " << columns;
    }
  }
}

TEST(BFloat16Kernels, RoundSegmentsAndMultiplyPairs) {
  const Kernels& kernels = *available_kernels().front();
  if (!kernels.multiply_pairs) GTEST_SKIP() << "this CPU has no bfloat16 dot products";
  for (int64_t depth = 2; depth <= 100; depth += 2) {
    // Each number is halfway between two of bfloat16, or is zero. One is skipped between the segments.
    Floats row(depth + 1);
    for (int64_t k = 0; k <= depth; ++k) row[k] = k % 3 == 0 ? 0 : static_cast<float>(257 + (2 * k));
    const std::array<Segment, 2> segments{{{0, depth / 2}, {(depth / 2) + 1, depth / 2}}};
    float wanted = 0;
    for (int64_t k = 0; k <= depth; ++k) wanted += k == depth / 2 ? 0 : 2 * std::nearbyint(row[k] / 2);
    Floats pairs(depth / 2);
    kernels.round_row(row.data(), segments.data(), 2, reinterpret_cast<uint16_t*>(pairs.data()));
    const Floats ones(depth / 2 * kernels.lanes, std::bit_cast<float>(0x3f803f80U));
    const int64_t offset = 0;
    const Segment all{0, depth / 2};
    float sum = NAN;
    kernels.multiply_pairs({pairs.data(), &offset, 1, &all, 1, ones.data(), 1, &sum, 1});
    EXPECT_EQ(sum, wanted) << depth;
  }
}

TEST_P(KernelTest, GatesAreWithinTheirBound) {
  using Gate = GatedActivation::Gate;
  const std::pair<GatedActivation, double (*)(double)> cases[] = {
      {{Gate::Sigmoid, 1}, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {{Gate::Sigmoid, 1.5, 0.0625}, [](double x) { return 1 / (1 + std::exp((-1.5 * x) - (x * x * x / 16))); }},
      {{Gate::Normal}, [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }},
      {{Gate::Ramp}, [](double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; }}};
  Floats inputs{0};
  for (int step = -40'000; step < 88'000; ++step) {
    for (const float sign : {-1.F, 1.F}) inputs.push_back(sign * std::exp(static_cast<float>(step) / 1000));
  }
  for (const auto& [activation, gate] : cases) {
    Floats results = inputs;
    kernels.activate(activation, results.data(), 1, std::ssize(results), 0);
    for (size_t i = 0; i < inputs.size(); ++i)
      ASSERT_NEAR(results[i], inputs[i] * gate(inputs[i]), 3e-7 * std::abs(inputs[i])) << inputs[i];
  }
}

/// What lies outside the band is 0.
std::vector<double> plain_depthwise(const DepthwiseBand& band) {
  const auto& [down, across] = std::pair(band.down, band.across);
  std::vector<double> out(down.output * across.output * band.all_channels);
  for (int64_t pixel = band.rows.begin * across.output; pixel < band.rows.end * across.output; ++pixel) {
    for (int64_t channel = band.channels.begin; channel < band.channels.end; ++channel) {
      double sum = band.bias[channel];
      for (int64_t tap = 0; tap < down.window * across.window; ++tap) {
        const int64_t y = (pixel / across.output * down.stride) - down.before + (tap / across.window * down.dilation);
        const int64_t x =
            (pixel % across.output * across.stride) - across.before + (tap % across.window * across.dilation);
        if (y < 0 || y >= down.input || x < 0 || x >= across.input) continue;
        sum += band.image[(((y * across.input) + x) * band.all_channels) + channel] *
               band.weights[(tap * band.all_channels) + channel];
      }
      out[(pixel * band.all_channels) + channel] = sum;
    }
  }
  return out;
}

TEST_P(KernelTest, DepthwiseBands) {
  constexpr std::array<int64_t, 3> kWindows[] = {{3, 1, 1}, {3, 2, 1}, {5, 1, 1}, {5, 2, 1},
                                                 {7, 1, 1}, {5, 1, 2}, {2, 3, 1}};
  const std::vector<int64_t> lengths = awkward_lengths();
  for (const auto& [window, stride, dilation] : kWindows) {
    for (int64_t i = 0; i < 24 * stride * std::ssize(lengths); ++i) {
      const int64_t width = 1 + (i / std::ssize(lengths));
      const int64_t channels = lengths[i % lengths.size()];
      const WindowAxis down{6, 3, 1, 1 + (width % 2), 1, 6};
      const WindowAxis across{width, window, stride, dilation, window / 2 * dilation, (width + stride - 1) / stride};
      const Floats image = draw(down.input * width * channels);
      const Floats weights = draw(down.window * window * channels);
      const Floats bias = draw(channels);
      Floats out(down.output * across.output * channels);
      const DepthwiseBand band{image.data(),
                               weights.data(),
                               bias.data(),
                               {},
                               out.data(),
                               down,
                               across,
                               channels,
                               {width % 3, down.output},
                               {width % 5 / 4, channels}};
      kernels.depthwise(band);
      ASSERT_TRUE(are_close(out, plain_depthwise(band))) << width << " x " << channels << ", window " << window;
    }
  }
}

/// The tile of a square image whose inputs begin at (y, x).
WinogradTile tile_at(int form, int64_t y, int64_t x, int64_t side, int64_t channels) {
  const auto [outputs, taps, is_square] = kWinogradForms[form];
  const auto inside = [&, outputs = outputs, taps = taps](int64_t start) {
    return static_cast<int>(std::min<int64_t>(outputs, side - start - (taps / 2)));
  };
  return {
      form,     {y, 1, side, side * channels}, {x, 1, side, channels}, channels, channels, is_square ? inside(y) : 1,
      inside(x)};
}

/// With a filter whose centre is 1, each point is multiplied by one number, and the image comes out as it went in.
Floats through_winograd(const Kernels& kernels, int form, const Floats& image, int64_t side, int64_t channels) {
  const auto [outputs, taps, is_square] = kWinogradForms[form];
  const auto& filter = with_winograd_form(form, [](auto each) { return &each.kMatrices; })->filter;
  const int64_t centre = taps / 2;
  const int64_t points_across = outputs + taps - 1;
  Floats out(image.size());
  Floats points((is_square ? points_across : 1) * points_across * channels);
  for (int64_t top = 0; top < side; top += is_square ? outputs : 1) {
    for (int64_t left = 0; left < side; left += outputs) {
      const auto tile = [&](int64_t y, int64_t x) { return tile_at(form, y, x, side, channels); };
      kernels.winograd_input(tile(is_square ? top - centre : top, left - centre), image.data(), points.data());
      for (int64_t i = 0; i < std::ssize(points); ++i) {
        const double down = is_square ? filter[i / channels / points_across][centre] : 1;
        points[i] *= static_cast<float>(down * filter[i / channels % points_across][centre]);
      }
      kernels.winograd_output(tile(top, left), points.data(), {out.data()});
    }
  }
  return out;
}

TEST_P(KernelTest, WinogradTransformsUndoEachOther) {
  for (const int64_t channels : awkward_lengths()) {
    for (const int64_t side : {1, 4, 7}) {
      const Floats image = draw(side * side * channels);
      for (int form = 0; form < kWinogradFormCount; ++form) {
        ASSERT_TRUE(are_close(through_winograd(kernels, form, image, side, channels), {image.begin(), image.end()}))
            << side << " x " << channels << ", form " << form;
      }
    }
  }
}

TEST_P(KernelTest, WinogradRefusesATileThatWouldSpoilAWindow) {
  constexpr int64_t kSide = 16;
  constexpr int64_t kChannels = 37;
  for (int form = 0; form < kWinogradFormCount; ++form) {
    const auto is_taken = [&](float first_pixel, float others) {
      Floats image = draw(kSide * kSide * kChannels);
      for (int64_t i = 0; i < std::ssize(image); ++i) image[i] *= i < kChannels ? first_pixel : others;
      Floats points(kSide * kSide * kChannels);
      return kernels.winograd_input(tile_at(form, 0, 0, kSide, kChannels), image.data(), points.data());
    };
    EXPECT_TRUE(is_taken(1, 1)) << form;
    EXPECT_TRUE(is_taken(1e5, 1e5)) << form;
    EXPECT_TRUE(is_taken(0, 0)) << form;
    for (const float first_pixel : {1e5F, INFINITY, NAN}) EXPECT_FALSE(is_taken(first_pixel, 1)) << form;
    EXPECT_FALSE(is_taken(1, 0)) << form;
  }
}

TEST_P(KernelTest, ReductionsAndSoftmax) {
  for (const int64_t length : awkward_lengths()) {
    const Floats row = draw(length);
    double sum = 0;
    double exponentials = 0;
    for (const double x : row) {
      sum += x;
      exponentials += std::exp(x);
    }
    std::vector<double> shares;
    std::vector<double> doubled;
    for (const double x : row) {
      shares.push_back(std::exp(x) / exponentials);
      doubled.push_back(2 * x);
    }
    const auto along_row = [&](Operation operation, int64_t results) {
      Floats out(results);
      kernels.along_rows(operation)(row.data(), out.data(), 1, length);
      return out;
    };
    EXPECT_TRUE(are_close(along_row(Operation::Mean, 1), {sum / static_cast<double>(length)}));
    EXPECT_TRUE(are_close(along_row(Operation::Max, 1), {std::ranges::max(row)}, 0));
    EXPECT_TRUE(are_close(along_row(Operation::Min, 1), {std::ranges::min(row)}, 0));
    EXPECT_TRUE(are_close(along_row(Operation::Softmax, length), shares, 1e-6));
    Floats out(length);
    kernels.along_columns(Operation::Sum)(row.data(), 0, 2, out.data(), length);
    EXPECT_TRUE(are_close(out, doubled, 0));
  }
}

TEST_P(KernelTest, AttentionWeighsScoresAndKeepsEachRowsFaultsToItself) {
  constexpr int64_t kRows = 7;
  for (const int64_t columns : awkward_lengths()) {
    Floats scores = draw(kRows * columns);
    Floats mask = draw(kRows * columns);
    std::fill_n(mask.begin() + columns, columns, -INFINITY);
    scores[(3 * columns) - 1] = NAN;
    scores[4 * columns] = INFINITY;
    std::fill_n(mask.begin() + (5 * columns) + 1, columns - 1, -INFINITY);
    std::vector<double> wanted(scores.size());
    for (size_t i = 0; i < scores.size(); ++i) wanted[i] = std::exp(static_cast<double>((scores[i] * 8) + mask[i]));
    kernels.weigh_scores({scores.data(), kRows, columns, 8, mask.data(), columns});
    for (int64_t i = 0; i < kRows * columns; ++i) {
      const auto row = wanted.begin() + (i / columns * columns);
      const double sum = std::accumulate(row, row + columns, 0.0);
      if (sum == 0 || !std::isfinite(sum)) {
        ASSERT_TRUE(std::isnan(scores[i])) << i;
      } else {
        ASSERT_NEAR(scores[i], wanted[i] / sum, wanted[i] == 0 ? 0 : 3e-7) << i;
      }
    }
  }
}

TEST_P(KernelTest, BytesArePooledAtAnyWidth) {
  for (const int64_t length : awkward_lengths()) {
    const int64_t columns = 3 * length;
    std::vector<uint8_t> in;
    for (const float number : draw(3 * columns)) in.push_back(static_cast<uint8_t>(128 + (60 * number)));
    std::vector<uint8_t> out(columns);
    kernels.max_pool_bytes(in.data(), std::array{2 * columns, int64_t{0}}.data(), 2, out.data(), columns);
    for (int64_t c = 0; c < columns; ++c) ASSERT_EQ(out[c], std::max(in[c], in[(2 * columns) + c]));
  }
}

TEST_P(KernelTest, ApproximationsAreWithinAFewLastBitsAndKeepSpecialValues) {
  using Exact = double (*)(double);
  const std::pair<Operation, Exact> functions[] = {
      {Operation::Exp, [](double x) { return std::exp(x); }},
      {Operation::Tanh, [](double x) { return std::tanh(x); }},
      {Operation::Erf, [](double x) { return std::erf(x); }},
      {Operation::Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }}};
  Floats numbers{0, -0.F, INFINITY, -INFINITY, NAN};
  for (int i = -3000; i <= 430; ++i) {
    const float size = std::exp(static_cast<float>(i) / 100);
    numbers.insert(numbers.end(), {size, -size});
  }
  for (const auto& [operation, exact] : functions) {
    Floats out(numbers.size());
    const Operand operand{numbers.data()};
    kernels.elementwise(operation, Type::Float32, Type::Float32)(&operand, out.data(), std::ssize(out));
    for (size_t i = 0; i < numbers.size(); ++i) {
      const double wanted = exact(numbers[i]);
      const bool is_close = std::signbit(out[i]) == std::signbit(wanted) &&
                            (out[i] == wanted || std::abs(out[i] - wanted) <= 6e-7 * std::abs(wanted));
      ASSERT_TRUE(std::isnan(wanted) ? std::isnan(out[i]) : is_close)
          << out[i] << " in place of " << wanted << " at " << numbers[i];
    }
  }
}

/// VNNI's float kernels are AVX-512's.
std::vector<const Kernels*> distinct_float_kernels() {
  std::vector<const Kernels*> sets(available_kernels().begin(), available_kernels().end());
  std::erase_if(sets, [](const Kernels* set) { return std::string_view(set->isa) == "vnni"; });
  return sets;
}

INSTANTIATE_TEST_SUITE_P(, KernelTest, testing::ValuesIn(distinct_float_kernels()),
                         [](const auto& each) { return std::string(each.param->isa); });

}  // namespace
}  // namespace tfgraft::native
