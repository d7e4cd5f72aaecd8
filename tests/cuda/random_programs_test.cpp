// Seeded random networks on images, against the reference device.
#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "engines.h"
#include "reference_device.h"
#include "setting.h"

namespace tfgraft::native {
namespace {

/// Writes a program of layers, each of which reads some earlier image.
class RandomNetwork {
 public:
  explicit RandomNetwork(int seed) : random_(seed) {
    images_.push_back({"x", pick(1, 9)});
    const int layers = pick(2, 6);
    for (int i = 0; i < layers; ++i) add_layer();
    text_ += "output(" + images_.back().name + ',' + images_[pick(0, layers)].name + ')';
  }

  const std::string& text() const { return text_; }
  Sizes draw_input_sizes() { return {pick(1, 2), pick(1, 9), pick(1, 9), images_.front().channels}; }
  GpuChoices draw_gpu() {
    constexpr int kCapabilities[] = {cuda::kTuring, cuda::kAmpere, 0, 0};
    return {pick(0, 1), kCapabilities[pick(0, 3)]};
  }

 private:
  struct Image {
    std::string name;
    int64_t channels;
  };

  int pick(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  static std::string list(const Sizes& numbers) {
    std::string text;
    for (const int64_t number : numbers) text += (text.empty() ? "" : ",") + std::to_string(number);
    return text;
  }

  /// Returns the new value's name.
  std::string add(const std::string& call) {
    std::string name = 'v' + std::to_string(value_count_++);
    text_ += name + " = " + call + '\n';
    return name;
  }
  std::string weights(const Sizes& sizes) { return add("random(" + list(sizes) + ')'); }
  std::string ints(const Sizes& numbers) { return add("ints(" + list(numbers) + ')'); }
  std::string sides(int most) { return list({1, pick(1, most), pick(1, most), 1}); }
  std::string activation() { return pick(0, 1) == 0 ? "" : " formula=Relu(0)"; }

  Image convolution(const Image& x) {
    const int64_t groups = x.channels % 2 == 0 ? pick(1, 2) : 1;
    const int64_t channels = groups * pick(1, 20);
    const std::string taps = weights({pick(1, 3), pick(1, 4), x.channels / groups, channels});
    std::string call = "Convolution(" + x.name + ',' + taps + ',' + weights({channels}) + ") has_bias=1 padding=SAME";
    call += " strides=" + sides(2);
    call += " dilations=" + sides(2);
    return {add(call + activation()), channels};
  }

  Image depthwise(const Image& x) {
    const int64_t multiplier = pick(1, 2);
    const std::string taps = weights({pick(1, 3), pick(1, 3), x.channels, multiplier});
    const std::string call = "Convolution(" + x.name + ',' + taps + ") depthwise=1 padding=SAME strides=" + sides(2);
    return {add(call + activation()), x.channels * multiplier};
  }

  /// Down to a smaller image and back, with a residual.
  Image down_and_up(const Image& x) {
    const std::string taps = weights({pick(1, 4), pick(1, 4), x.channels, pick(1, 8)});
    const std::string sliding = " padding=SAME strides=" + sides(3);
    const std::string small = add("Convolution(" + x.name + ',' + taps + ')' + sliding);
    const std::string sizes = add("Shape(" + x.name + ") out_type=1");
    return {
        add("TransposedConvolution(" + small + ',' + taps + ',' + x.name + ',' + sizes + ") has_residual=1" + sliding),
        x.channels};
  }

  Image dense(const Image& x) {
    const int64_t channels = pick(1, 70);
    const std::string call = "Dense(" + x.name + ',' + weights({x.channels, channels}) + ") depth_axes=1";
    return {add(call + activation()), channels};
  }

  Image pool(const Image& x) {
    std::string call = (pick(0, 1) == 0 ? "MaxPool(" : "AvgPool(") + x.name + ") padding=SAME";
    call += " ksize=" + sides(3);
    return {add(call + " strides=" + sides(2)), x.channels};
  }

  Image moved(const Image& x) {
    const std::string margins = ints({0, 0, pick(0, 2), pick(0, 1), pick(0, 1), 0, 0, 0});
    const std::string padded = add("Pad(" + x.name + ',' + margins + ')');
    const std::string turned = add("Transpose(" + padded + ',' + ints({0, 2, 1, 3}) + ')');
    const std::string backwards = add("ReverseV2(" + turned + ',' + ints({pick(0, 3)}) + ')');
    return {add("ConcatV2(" + turned + ',' + backwards + ',' + add("int(3)") + ')'), 2 * x.channels};
  }

  Image scaled_by_its_peak(const Image& x) {
    const std::string peak = add("Max(" + x.name + ',' + ints({pick(0, 1), pick(2, 3)}) + ") keep_dims=1");
    return {add("Formula(" + x.name + ',' + peak + ") formula=Sigmoid(1);Mul(0,2)"), x.channels};
  }

  void add_layer() {
    constexpr Image (RandomNetwork::* kLayers[])(const Image&) = {&RandomNetwork::convolution,
                                                                  &RandomNetwork::depthwise,
                                                                  &RandomNetwork::down_and_up,
                                                                  &RandomNetwork::dense,
                                                                  &RandomNetwork::pool,
                                                                  &RandomNetwork::moved,
                                                                  &RandomNetwork::scaled_by_its_peak};
    const int latest = static_cast<int>(images_.size()) - 1;
    const Image x = images_[pick(0, 2) == 0 ? pick(0, latest) : latest];
    images_.push_back((this->*kLayers[pick(0, std::size(kLayers) - 1)])(x));
  }

  std::mt19937 random_;
  std::string text_ = "x = input(f32)\n";
  int value_count_ = 0;
  std::vector<Image> images_;
};

TEST(CudaRandomPrograms, AgreeWithTheReferenceDevice) {
  for (int seed = 0; seed < (setting.has_real_sizes ? 1000 : 40); ++seed) {
    RandomNetwork network(seed);
    SCOPED_TRACE("seed " + std::to_string(seed) + '\n' + network.text());
    const Program program = program_for(network.text(), {});
    int handed_over = 0;
    const Engine reference(program, reference_device(handed_over));
    Engines engines(program, network.draw_gpu());
    for (int shape = 0; shape < 2; ++shape) {
      const Tensors request{random_floats(network.draw_input_sizes())};
      EXPECT_TRUE(are_near(engines.gpu.answer(request), reference.answer(request), kFloat32Tolerance));
    }
    EXPECT_EQ(engines.watched.take_launches_on_cpu(), 0);
  }
}

}  // namespace
}  // namespace tfgraft::native
