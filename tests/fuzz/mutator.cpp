// Changed bytes rarely still parse as a graph, so half of that target's mutations change one field instead.

#include <random>

#include "schema.pb.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace tfgraft::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

/// One value of a message: `index` is -1 unless the field repeats.
struct Slot {
  Message* message;
  const FieldDescriptor* field;
  int index;

  std::string text() const {
    const auto* reflection = message->GetReflection();
    return index < 0 ? reflection->GetString(*message, field) : reflection->GetRepeatedString(*message, field, index);
  }
};

void collect_slots(Message& message, std::vector<Slot>& slots) {
  const auto* reflection = message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection->ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool repeats = field->is_repeated();
    for (int i = 0; i < (repeats ? reflection->FieldSize(message, field) : 1); ++i) {
      slots.push_back({&message, field, repeats ? i : -1});
      if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE)
        collect_slots(repeats ? *reflection->MutableRepeatedMessage(&message, field, i)
                              : *reflection->MutableMessage(&message, field),
                      slots);
    }
  }
}

void change_one_field(Message& root, std::minstd_rand& random) {
  constexpr std::array<int64_t, 14> kNumbers{0,  1,  2,       3,         7,         9,         -1,
                                             -2, 64, 1 << 20, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
  std::vector<Slot> slots;
  collect_slots(root, slots);
  if (slots.empty()) return;
  const auto [message, field, index] = slots[random() % slots.size()];
  const auto* reflection = message->GetReflection();
  const int64_t number = kNumbers[random() % kNumbers.size()];
  const auto set = [&](auto set_single, auto set_repeated, const auto& value) {
    index < 0 ? (reflection->*set_single)(message, field, value)
              : (reflection->*set_repeated)(message, field, index, value);
  };
  using Reflection = google::protobuf::Reflection;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT64: return set(&Reflection::SetInt64, &Reflection::SetRepeatedInt64, number);
    case FieldDescriptor::CPPTYPE_INT32:
      return set(&Reflection::SetInt32, &Reflection::SetRepeatedInt32, static_cast<int32_t>(number));
    case FieldDescriptor::CPPTYPE_ENUM:
      return set(&Reflection::SetEnumValue, &Reflection::SetRepeatedEnumValue, static_cast<int>(random() % 24));
    case FieldDescriptor::CPPTYPE_STRING:
      std::erase_if(slots, [&](const Slot& slot) { return slot.field != field; });
      return set(&Reflection::SetString, &Reflection::SetRepeatedString, slots[random() % slots.size()].text());
    default: return index < 0 ? reflection->ClearField(message, field) : reflection->RemoveLast(message, field);
  }
}

}  // namespace
}  // namespace tfgraft::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  tfgraft::proto::GraphDef graph;
  if (random() % 2 == 0 || size == 0 || data[0] != 'G' || !graph.ParseFromArray(data + 1, static_cast<int>(size - 1)))
    return LLVMFuzzerMutate(data, size, max_size);
  tfgraft::fuzz::change_one_field(graph, random);
  return graph.SerializeToArray(data + 1, static_cast<int>(max_size - 1)) ? 1 + graph.ByteSizeLong() : size;
}
