#include "readers.h"

#include <bit>

#include "engine/host/host_op.h"

namespace tfgraft::fuzz {
namespace {

using namespace native;

HostTensor text_tensor(Sizes sizes, const std::vector<std::string_view>& strings) {
  std::vector<Text> texts;
  for (const std::string_view each : strings) texts.push_back(Text::of(each));
  return HostTensor::of(std::move(sizes), texts);
}

/// Reads every byte of the outputs, so that a sanitizer sees a string that points astray.
void run_op(std::string_view op, const Attributes& attributes, const HostTensors& inputs, int output_count = 1) {
  std::vector<const HostTensor*> constants;
  for (const HostTensor& input : inputs) constants.push_back(&input);
  CallScope scope;
  HostCall call{inputs, scope};
  for (const HostTensor& output : prepare_host_op({op, attributes, constants, output_count}).kernel(call)) {
    if (output.type != Type::String) continue;
    for (const Text text : output.elements<Text>()) scope.keep(text.view());
  }
}

void read_example(std::string_view bytes) {
  const Sizes types = {dtype_of(Type::String), dtype_of(Type::Float32), dtype_of(Type::Int64)};
  const Attributes attributes{{{"sparse_types", types},
                               {"Tdense", types},
                               {"dense_shapes", {0, 1, 2, 2, -1, 2}},
                               {"ragged_value_types", {dtype_of(Type::Int64)}},
                               {"ragged_split_types", {dtype_of(Type::Int32)}}}};
  const HostTensor examples = bytes.size() % 2 == 0 ? text_tensor({}, {bytes}) : text_tensor({3}, {bytes, "", bytes});
  constexpr int kOutputs = 14;
  run_op("ParseExampleV2", attributes,
         {examples, text_tensor({0}, {}), text_tensor({3}, {"tags", "scores", "z"}),
          text_tensor({3}, {"name", "pair", "pairs"}), text_tensor({1}, {"ids"}), text_tensor({}, {"?"}),
          HostTensor::of<float>({2}, {1, 2}), HostTensor::of<int64_t>({}, {-1})},
         kOutputs);
}

/// The length of the file chooses the options.
void read_picture(std::string_view bytes) {
  constexpr int64_t kChannels[] = {0, 1, 3, 4};
  const size_t choice = bytes.size();
  Attributes attributes{{{"channels", {kChannels[choice % 4]}},
                         {"ratio", {choice % 7 == 0 ? 2 : 1}},
                         {"fancy_upscaling", {choice % 3 == 0}},
                         {"try_recover_truncated", {0}},
                         {"acceptable_fraction", {std::bit_cast<int32_t>(1.0F)}}},
                        {{"dct_method", ""}}};
  if (choice % 5 == 0)
    return run_op("DecodeAndCropJpeg", attributes,
                  {text_tensor({}, {bytes}), HostTensor::of<int32_t>({4}, {1, 9, 3, 2})});
  attributes.numbers["dtype"] = {dtype_of(choice % 3 == 1 ? Type::UInt16 : Type::UInt8)};
  run_op("DecodeImage", attributes, {text_tensor({}, {bytes})});
}

void read_wav(std::string_view bytes) {
  const int64_t wanted = bytes.size() % 4 == 0 ? 3 : -1;
  run_op("DecodeWav", {{{"desired_samples", {wanted}}, {"desired_channels", {wanted}}}}, {text_tensor({}, {bytes})}, 2);
}

void read_base64(std::string_view bytes) { run_op("DecodeBase64", {}, {text_tensor({}, {bytes})}); }

void read_number(std::string_view bytes) {
  constexpr Type kTypes[] = {Type::Int32, Type::Int64, Type::Float32, Type::Float64};
  run_op("StringToNumber", {{{"out_type", {dtype_of(kTypes[bytes.size() % 4])}}}}, {text_tensor({}, {bytes})});
}

void read_utf8(std::string_view bytes) {
  const Attributes attributes{
      {{"replacement_char", {'?'}}, {"replace_control_characters", {0}}, {"Tsplits", {dtype_of(Type::Int64)}}},
      {{"errors", "replace"}, {"input_encoding", "UTF-8"}}};
  run_op("UnicodeDecodeWithOffsets", attributes, {text_tensor({}, {bytes})}, 3);
}

/// Three lines: the pattern, its replacement and the text.
void read_pattern(std::string_view bytes) {
  const auto next_line = [&] {
    const std::string_view line = bytes.substr(0, bytes.find('\n'));
    bytes.remove_prefix(std::min(line.size() + 1, bytes.size()));
    return text_tensor({}, {line});
  };
  const HostTensor pattern = next_line();
  const HostTensor rewrite = next_line();
  run_op("RegexFullMatch", {}, {text_tensor({}, {bytes}), pattern});
  run_op("RegexReplace", {{{"replace_global", {1}}}}, {text_tensor({}, {bytes}), pattern, rewrite});
}

constexpr std::pair<char, void (*)(std::string_view)> kReaders[] = {
    {'E', read_example}, {'P', read_picture}, {'W', read_wav},    {'B', read_base64},
    {'U', read_utf8},    {'R', read_pattern}, {'N', read_number},
};

}  // namespace

void readers(std::string_view bytes) {
  try {
    for (const auto& [letter, read] : kReaders) {
      if (bytes.starts_with(letter)) read(bytes.substr(1));
    }
  } catch (const std::exception& error) {
    if (code_of(error) == Code::Internal) throw;
  }
}

}  // namespace tfgraft::fuzz
