// WAV files, spectrograms and mel-frequency cepstral coefficients. TensorFlow computes the last two in double.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/host/readers/file_reader.h"
#include "engine/host/readers/fourier.h"
#include "engine/host/readers/reader_ops.h"
#include "engine/host/readers/texts.h"
#include "engine/size_limits.h"

namespace tfgraft::native {
namespace {

struct WavFile {
  int64_t channels;
  uint32_t rate;
  /// 16 bits for each channel of each instant.
  std::string_view samples;
};

WavFile read_wav_format(FileReader& reader) {
  constexpr std::string_view kChunksBeforeFormat[] = {"JUNK", "bext", "iXML", "qlty", "mext", "levl", "link", "axml"};
  for (std::string_view id = reader.take(4); id != "fmt "; id = reader.take(4)) {
    require(std::ranges::count(kChunksBeforeFormat, id) > 0, "a WAV file has an unknown chunk before its format");
    reader.take(reader.number<uint32_t>());
  }
  const auto size = reader.number<uint32_t>();
  require(size == 16 || size == 18, "the format chunk of a WAV file must have 16 or 18 bytes");
  FileReader format(reader.take(size));
  const auto encoding = format.number<uint16_t>();
  const int64_t channels = format.number<uint16_t>();
  const auto rate = format.number<uint32_t>();
  const int64_t bytes_per_second = format.number<uint32_t>();
  const int64_t bytes_per_instant = format.number<uint16_t>();
  require(encoding == 1 && format.number<uint16_t>() == 16, "a WAV file must hold 16-bit PCM");
  require(channels > 0 && bytes_per_instant == 2 * channels && bytes_per_second == bytes_per_instant * rate,
          "the sizes in the format of a WAV file disagree");
  return {channels, rate};
}

WavFile read_wav(std::string_view file) {
  FileReader reader(file);
  const std::string_view header = reader.take(12);
  require(header.starts_with("RIFF") && header.ends_with("WAVE"), "a file is not a WAV file");
  WavFile wav = read_wav_format(reader);
  int data_chunks = 0;
  while (reader.bytes_left() > 0) {
    const bool is_data = reader.take(4) == "data";
    const int64_t size = reader.number<int32_t>();
    require(size >= 0, "a chunk of a WAV file is too large");
    if (is_data) {
      wav.samples = reader.take(size - (size % (2 * wav.channels)));
      ++data_chunks;
    } else {
      reader.take(std::min<size_t>(size, reader.bytes_left()));
    }
  }
  require(data_chunks == 1, "a WAV file must have one data chunk");
  return wav;
}

/// Instants that the file lacks are silent, and channels that it lacks repeat its last.
HostKernel prepare_decode_wav(const HostNode& node) {
  const int64_t wanted_instants = node.attributes.integer("desired_samples");
  const int64_t wanted_channels = node.attributes.integer("desired_channels");
  require(wanted_instants >= -1 && wanted_channels >= -1, "it asks for a negative size");
  return [=](HostCall& call) -> HostTensors {
    const WavFile wav = read_wav(only_text(call.input(0)));
    const int64_t own_instants = std::ssize(wav.samples) / (2 * wav.channels);
    const int64_t instants = wanted_instants == -1 ? own_instants : wanted_instants;
    const int64_t channels = wanted_channels == -1 ? wav.channels : wanted_channels;
    kValuesLimit.product(instants, channels);
    const HostTensor sound = HostTensor::zeros(Type::Float32, {instants, channels});
    float* out = sound.elements<float>().data();
    for (int64_t instant = 0; instant < std::min(instants, own_instants); ++instant) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        const int64_t sample = (instant * wav.channels) + std::min(channel, wav.channels - 1);
        *out++ = static_cast<float>(FileReader(wav.samples.substr(2 * sample)).number<int16_t>()) / 32768;
      }
    }
    return {sound, HostTensor::of<int32_t>({}, {static_cast<int32_t>(wav.rate)})};
  };
}

/// [instants, channels] gives [channels, frames, bins]. A frame has a periodic Hann window, and is padded to a power of
/// two.
class Spectrogram {
 public:
  explicit Spectrogram(const Attributes& attributes)
      : stride_(attributes.integer("stride")), is_squared_(attributes.flag("magnitude_squared")) {
    const int64_t size = attributes.integer("window_size");
    require(size >= 2 && size <= kTransformLimit.most && stride_ >= 1, "its window or its stride is out of range");
    for (int64_t i = 0; i < size; ++i)
      window_.push_back(0.5 -
                        (0.5 * std::cos(2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(size))));
  }

  HostTensors operator()(HostCall& call) const {
    const HostTensor& sound = call.input(0);
    require(sound.rank() == 2, "the sound of a spectrogram is not a matrix");
    const float* samples = sound.elements<float>().data();
    const int64_t channels = sound.sizes[1];
    const int64_t spare = sound.sizes[0] - std::ssize(window_);
    const int64_t frames = spare < 0 ? 0 : (spare / stride_) + 1;
    const auto length = static_cast<int64_t>(std::bit_ceil(window_.size()));
    const int64_t bins = (length / 2) + 1;
    const HostTensor result = HostTensor::allocate(Type::Float32, {channels, frames, bins});
    float* out = result.elements<float>().data();
    share_transforms(call.threads, channels * frames, length, [&](int64_t begin, int64_t end) {
      Fourier<double> fourier(length);
      std::vector<double> frame(length);
      std::vector<std::complex<double>> spectrum(bins);
      for (int64_t row = begin; row < end; ++row) {
        const float* first = samples + ((row % frames) * stride_ * channels) + (row / frames);
        for (int64_t i = 0; i < std::ssize(window_); ++i) frame[i] = first[i * channels] * window_[i];
        fourier.forward(frame.data(), spectrum.data());
        std::ranges::transform(spectrum, out + (row * bins),
                               [this](std::complex<double> bin) { return level_of(bin); });
      }
    });
    return {result};
  }

 private:
  float level_of(std::complex<double> bin) const {
    const auto power = static_cast<float>((bin.real() * bin.real()) + (bin.imag() * bin.imag()));
    return is_squared_ ? power : std::sqrt(power);
  }

  int64_t stride_;
  bool is_squared_;
  std::vector<double> window_;
};

/// Sums the magnitudes of a frame under triangles that are evenly spaced in mels, and takes the cosine transform of the
/// logarithms.
class Cepstrum {
 public:
  explicit Cepstrum(const Attributes& attributes)
      : lowest_hertz_(attributes.real("lower_frequency_limit")),
        highest_hertz_(attributes.real("upper_frequency_limit")),
        bands_(attributes.integer("filterbank_channel_count")),
        coefficients_(attributes.integer("dct_coefficient_count")) {
    constexpr int64_t kMostBands = 1024;
    require(lowest_hertz_ >= 0 && highest_hertz_ > lowest_hertz_ && std::isfinite(highest_hertz_) &&
                coefficients_ >= 1 && coefficients_ <= bands_ && bands_ <= kMostBands,
            "its frequencies or its counts are out of range");
    const auto bands = static_cast<double>(bands_);
    for (int i = 0; i < coefficients_; ++i) {
      for (int band = 0; band < bands_; ++band)
        cosines_.push_back(std::sqrt(2 / bands) * std::cos(i * std::numbers::pi / bands * (band + 0.5)));
    }
  }

  HostTensors operator()(HostCall& call) const {
    const HostTensor& powers = call.input(0);
    require(powers.rank() == 3 && call.input(1).rank() == 0, "Mfcc takes a spectrogram of rank 3 and one sample rate");
    const int64_t bins = powers.sizes[2];
    const int64_t rate = call.input(1).integer();
    require(bins >= 2 && rate > 0, "Mfcc needs at least two bins and a positive sample rate");
    const Sizes sizes = {powers.sizes[0], powers.sizes[1], coefficients_};
    const double hertz_per_bin = 0.5 * static_cast<double>(rate) / static_cast<double>(bins - 1);
    // TensorFlow gives zeros if the highest frequency lies beyond the spectrum.
    if (powers.count() == 0 || highest_hertz_ / hertz_per_bin >= static_cast<double>(bins))
      return {HostTensor::zeros(Type::Float32, sizes)};

    const std::vector<BinShare> shares = shares_of_bins(hertz_per_bin);
    const HostTensor result = HostTensor::allocate(Type::Float32, sizes);
    const float* in = powers.elements<float>().data();
    float* out = result.elements<float>().data();
    parallel_ranges(call.threads, powers.count() / bins, 16 * bins, [&](int64_t begin, int64_t end) {
      std::vector<double> sums(bands_ + 2);
      for (int64_t row = begin; row < end; ++row)
        take_frame(in + (row * bins), shares, sums, out + (row * coefficients_));
    });
    return {result};
  }

 private:
  /// A bin lies between two corners of the triangles, and is shared between them. Corner 0 is the lowest frequency, and
  /// corner i the peak of band i - 1.
  struct BinShare {
    int64_t bin;
    int64_t lower_corner;
    double lower_weight;
  };

  static double mels_of(double hertz) { return 1127 * std::log1p(hertz / 700); }

  std::vector<BinShare> shares_of_bins(double hertz_per_bin) const {
    const double lowest = mels_of(lowest_hertz_);
    const double spacing = (mels_of(highest_hertz_) - lowest) / static_cast<double>(bands_ + 1);
    const auto corner_mels = [&](int64_t corner) { return lowest + (spacing * static_cast<double>(corner)); };
    const auto last = static_cast<int64_t>(highest_hertz_ / hertz_per_bin);
    std::vector<BinShare> shares;
    int64_t corner = 0;
    for (auto bin = static_cast<int64_t>(1.5 + (lowest_hertz_ / hertz_per_bin)); bin <= last; ++bin) {
      const double mels = mels_of(static_cast<double>(bin) * hertz_per_bin);
      while (corner < bands_ && corner_mels(corner + 1) < mels) ++corner;
      const double upper = corner_mels(corner + 1);
      shares.push_back({bin, corner, (upper - mels) / (upper - corner_mels(corner))});
    }
    return shares;
  }

  void take_frame(const float* powers, const std::vector<BinShare>& shares, std::vector<double>& sums,
                  float* out) const {
    constexpr double kQuietest = 1e-12;
    std::ranges::fill(sums, 0);
    for (const BinShare& share : shares) {
      const double magnitude = std::sqrt(double{powers[share.bin]});
      sums[share.lower_corner] += magnitude * share.lower_weight;
      sums[share.lower_corner + 1] += magnitude - (magnitude * share.lower_weight);
    }
    for (double& sum : sums) sum = std::log(std::max(sum, kQuietest));
    for (int64_t i = 0; i < coefficients_; ++i)
      out[i] = static_cast<float>(std::inner_product(sums.begin() + 1, sums.end() - 1, &cosines_[i * bands_], 0.0));
  }

  double lowest_hertz_;
  double highest_hertz_;
  int64_t bands_;
  int64_t coefficients_;
  /// [coefficients, bands]
  std::vector<double> cosines_;
};

}  // namespace

std::vector<HostOp> sound_ops() {
  return {
      {"DecodeWav", prepare_decode_wav,
       [](const HostNode& node, int output) { return output == 0 && node.attributes.integer("desired_samples") < 0; }},
      {"AudioSpectrogram", [](const HostNode& node) -> HostKernel { return Spectrogram(node.attributes); }},
      {"Mfcc", [](const HostNode& node) -> HostKernel { return Cepstrum(node.attributes); }},
  };
}

}  // namespace tfgraft::native
