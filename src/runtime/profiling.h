// The functions that profile the engine, which every host's library exports. docs/reference/plugin.md describes them.
#pragma once

#include <cstdint>

extern "C" {
[[gnu::visibility("default")]] void tfgraft_start_profile();
[[gnu::visibility("default")]] const char* tfgraft_finish_profile();
[[gnu::visibility("default")]] int64_t tfgraft_peak_multiply_adds();
}
