// Stores programs in format version 3, and reads versions 2 and 3. Version 2 has fewer kinds, keys and types.
#pragma once

#include "program/records.h"

namespace tfgraft::native {

StepRecord to_record(Step step);
/// Throws std::invalid_argument if the kind is unknown, or a field is missing or out of range.
Step from_record(const StepRecord& record);

std::string encode(const Program& program);
/// Throws std::invalid_argument if the program is malformed. Its shapes and types are checked when it is planned.
Program decode(std::string_view bytes);

}  // namespace tfgraft::native
