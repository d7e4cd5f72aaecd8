#include "runtime/profiling.h"

#include <algorithm>
#include <sstream>

#include "engine/run/profile.h"
#include "engine/system/machine.h"
#include "program/device_kind.h"

namespace tfgraft::native {
namespace {

/// A line for each step and shape, with tabs between its columns.
std::string table_of(std::vector<StepTotal> totals) {
  std::ostringstream table;
  table.precision(17);
  for (StepTotal& total : totals) {
    std::ranges::replace_if(total.node, [](char letter) { return letter == '\t' || letter == '\n'; }, ' ');
    table << total.node << '\t' << total.kind << '\t';
    for (size_t i = 0; i < total.sizes.size(); ++i) table << (i > 0 ? "x" : "") << total.sizes[i];
    table << '\t' << total.nanoseconds << '\t' << total.multiply_adds << '\t' << total.bytes << '\t'
          << name_of(total.is_on_gpu ? DeviceKind::Cuda : DeviceKind::Cpu) << '\n';
  }
  return table.str();
}

}  // namespace
}  // namespace tfgraft::native

void tfgraft_start_profile() { tfgraft::native::start_profile(); }

const char* tfgraft_finish_profile() {
  thread_local std::string table;
  table = tfgraft::native::table_of(tfgraft::native::finish_profile());
  return table.c_str();
}

int64_t tfgraft_peak_multiply_adds() {
  try {
    return static_cast<int64_t>(tfgraft::native::measure_peak_multiply_adds(tfgraft::native::best_kernels()));
  } catch (const std::invalid_argument&) {
    return 0;
  }
}
