#pragma once

#include <map>
#include <string>
#include <string_view>

namespace tfgraft::fuzz {

/// Gives bytes to one of our readers. It may accept them or refuse them; any other exception is a fault.
using Target = void (*)(std::string_view bytes);

const std::map<std::string, Target>& targets();

}  // namespace tfgraft::fuzz
