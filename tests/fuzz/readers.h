#pragma once

#include <string_view>

namespace tfgraft::fuzz {

/// Gives the bytes after the first to the one of the engine's readers that the first names: see `kReaders`. A refusal
/// is no fault, and does not escape.
void readers(std::string_view bytes);

}  // namespace tfgraft::fuzz
