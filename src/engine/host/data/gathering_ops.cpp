// Ops that read rows at positions that are data.

#include <cstring>

#include "engine/host/data/families.h"
#include "engine/host/tensors.h"

namespace tfgraft::native {
namespace {

HostTensors gather_nd(HostCall& call) {
  constexpr int64_t kDeepestIndex = 7;
  const HostTensor& table = call.input(0);
  const HostTensor& indices = call.input(1);
  require(table.rank() >= 1 && indices.rank() >= 1, "the inputs of GatherNd must have at least one axis");
  const int64_t depth = indices.sizes.back();
  require(depth <= std::min<int64_t>(table.rank(), kDeepestIndex), "an index has too many coordinates");
  const Sizes batch = part_of(indices.sizes, 0, indices.rank() - 1);
  require(count_of(batch) == 0 || table.count() > 0, "GatherNd cannot read from an empty tensor");
  const Sizes positions = flat_positions(indices.ints(), count_of(batch), part_of(table.sizes, 0, depth));
  return {gathered(table, positions, joined({batch, sizes_from(table, depth)}), call.threads)};
}

/// The table is [batches, blocks, length, row], the indices are [batches, picks], and the result is
/// [batches, blocks, picks, row].
HostTensors gather_in_batches(HostCall& call, int64_t batch_dims) {
  const HostTensor& table = call.input(0);
  const HostTensor& indices = call.input(1);
  const int axis = axis_of(scalar_integer(call.input(2), "axis"), table.rank());
  require(batch_dims >= -indices.rank() && batch_dims <= indices.rank(), "batch_dims is out of range");
  if (batch_dims < 0) batch_dims += indices.rank();
  require(batch_dims <= axis, "batch_dims must not be more than axis");
  require(part_of(table.sizes, 0, batch_dims) == part_of(indices.sizes, 0, batch_dims),
          "the table and the indices must have the same batch sizes");
  const Sizes sizes =
      joined({part_of(table.sizes, 0, axis), sizes_from(indices, batch_dims), sizes_from(table, axis + 1)});
  if (count_of(sizes) == 0) return {HostTensor::allocate(table.type, sizes)};

  const Sizes picked = indices.ints();
  const int64_t length = table.sizes[axis];
  for (const int64_t index : picked) require_within(index, length, "index");
  const int64_t picks = row_length_from(indices, batch_dims);
  const int64_t blocks = count_of(part_of(table.sizes, batch_dims, axis));
  Sizes positions(std::ssize(picked) * blocks);
  for (int64_t block = 0; block * picks < std::ssize(positions); ++block) {
    const int64_t* own = &picked[block / blocks * picks];
    for (int64_t i = 0; i < picks; ++i) positions[(block * picks) + i] = (block * length) + own[i];
  }
  return {gathered(table, positions, sizes, call.threads)};
}

HostKernel prepare_gather_nd(const HostNode& node) {
  require_types(node, Elements::Any, "Tparams");
  return gather_nd;
}

HostKernel prepare_gather(const HostNode& node) {
  require_types(node, Elements::Any, "Tparams");
  return [batch_dims = node.attributes.integer("batch_dims")](HostCall& call) {
    return gather_in_batches(call, batch_dims);
  };
}

/// The condition is one flag, one for each row, or one for each element.
HostTensors select_rows(HostCall& call) {
  const HostTensor& condition = call.input(0);
  const HostTensor& chosen = call.input(1);
  require(condition.type == Type::Bool && chosen.type == call.input(2).type, "an input has the wrong type");
  require(chosen.sizes == call.input(2).sizes, "the two choices of Select must have one shape");
  if (condition.rank() == 0) return {call.input(*condition.data != 0 ? 1 : 2)};
  const bool picks_rows = condition.rank() == 1 && chosen.rank() > 1;
  require(picks_rows ? condition.sizes[0] == chosen.sizes[0] : condition.sizes == chosen.sizes,
          "the condition of Select must have the shape of its choices, or their first size");
  Sizes positions(condition.count());
  for (int64_t i = 0; i < std::ssize(positions); ++i) positions[i] = condition.data[i] != 0 ? i : -1;
  HostTensor result = writable(call.input(2));
  gather_rows(chosen, positions, result, call.threads);
  return {result};
}

HostTensors partition_rows(HostCall& call, int part_count) {
  const HostTensor& data = call.input(0);
  const HostTensor& partitions = call.input(1);
  require(partitions.rank() <= data.rank() && part_of(data.sizes, 0, partitions.rank()) == partitions.sizes,
          "the shape of the data must start with that of the partitions");
  std::vector<Sizes> rows(part_count);
  for (int64_t row = 0; const int64_t part : partitions.ints()) {
    require_within(part, part_count, "partition");
    rows[part].push_back(row++);
  }
  HostTensors parts;
  for (const Sizes& own : rows)
    parts.push_back(
        gathered(data, own, joined({{std::ssize(own)}, sizes_from(data, partitions.rank())}), call.threads));
  return parts;
}

HostKernel prepare_partition(const HostNode& node) {
  require_types(node, Elements::Any);
  return [part_count = node.output_count](HostCall& call) { return partition_rows(call, part_count); };
}

HostTensor rolled(const HostTensor& input, int axis, int64_t shift) {
  const int64_t length = input.sizes[axis];
  const int64_t block_bytes = row_length_from(input, axis) * input.width();
  const int64_t wrapped = ((shift % length) + length) % length * (block_bytes / length);
  HostTensor result = HostTensor::allocate(input.type, input.sizes);
  for (int64_t start = 0, end = input.bytes(); start < end; start += block_bytes) {
    std::memcpy(result.data + start + wrapped, input.data + start, block_bytes - wrapped);
    std::memcpy(result.data + start, input.data + start + block_bytes - wrapped, wrapped);
  }
  return result;
}

HostTensors roll(HostCall& call) {
  HostTensor result = call.input(0);
  require(result.rank() >= 1, "the input of Roll must have at least one axis");
  require(call.input(1).rank() <= 1 && call.input(1).sizes == call.input(2).sizes,
          "shift and axis must be scalars, or vectors of one length");
  const Sizes shifts = call.input(1).ints();
  Sizes totals(result.rank());
  for (size_t i = 0; const int64_t given : call.input(2).ints()) {
    const int axis = axis_of(given, result.rank());
    totals[axis] += shifts[i++] % std::max<int64_t>(result.sizes[axis], 1);
  }
  for (int axis = 0; axis < result.rank() && result.count() > 0; ++axis) {
    if (totals[axis] != 0) result = rolled(result, axis, totals[axis]);
  }
  return {result};
}

}  // namespace

std::vector<HostOp> gathering_ops() {
  return {
      {"GatherNd", prepare_gather_nd},
      {"GatherV2", prepare_gather},
      {"Select", taking<Elements::Any, select_rows>},
      {"DynamicPartition", prepare_partition, for_every_output},
      {"Roll", taking<Elements::Any, roll>},
  };
}

}  // namespace tfgraft::native
