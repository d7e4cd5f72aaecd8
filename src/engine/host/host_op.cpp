#include "engine/host/host_op.h"

#include <map>
#include <ranges>

namespace tfgraft::native {
namespace {

const std::multimap<std::string_view, HostOp>& host_ops_by_name() {
  static const auto kByName = [] {
    std::multimap<std::string_view, HostOp> by_name;
    for (const auto folder : {flow_ops, data_ops, reader_ops, number_ops}) {
      for (const HostOp& entry : folder()) {
        for (const auto name : std::views::split(entry.names, ' '))
          by_name.emplace(std::string_view(name.begin(), name.end()), entry);
      }
    }
    return by_name;
  }();
  return kByName;
}

}  // namespace

bool is_host_op(std::string_view op) { return host_ops_by_name().contains(op); }

PreparedHostOp prepare_host_op(const HostNode& node) {
  std::optional<std::string> first_refusal;
  const auto [begin, end] = host_ops_by_name().equal_range(node.op);
  for (auto entry = begin; entry != end; ++entry) {
    try {
      PreparedHostOp prepared{entry->second.prepare(node)};
      for (int output = 0; output < node.output_count; ++output)
        prepared.sizes_are_data.push_back(entry->second.sizes_are_data(node, output));
      return prepared;
    } catch (const std::invalid_argument& refusal) {
      if (!first_refusal) first_refusal = refusal.what();
    }
  }
  throw std::invalid_argument(first_refusal.value_or("the stored program has the op '" + std::string(node.op) +
                                                     "', which this release lacks; upgrade tfgraft"));
}

}  // namespace tfgraft::native
