#include "kernels/integers.h"
#include "kernels/isa/vector.h"

namespace tfgraft::native::TFGRAFT_ISA {

extern const Kernels kKernels{.isa = TFGRAFT_ISA_NAME,
                              .lanes = kLanes,
                              .panel_columns = kMostPanelVectors * kLanes,
                              .best_panel_columns = kPanelVectors * kLanes,
                              .pack = pack,
                              .multiply = multiply,
                              .multiply_narrow = multiply_narrow,
                              .widen = widen,
                              .multiply_in_registers = multiply_in_registers,
                              .depthwise = depthwise,
                              .max_pool = max_pool,
                              .average_pool = average_pool,
                              .max_pool_bytes = max_pool_bytes,
                              .winograd_input = winograd_input,
                              .winograd_output = winograd_output,
                              .activate = activate,
                              .weigh_scores = weigh_scores,
                              .repeat_along_rows = repeat_along_rows,
                              .step_cell = step_cell,
                              .dot_rows = dot_rows,
                              .reduce_segments = reduce_segments,
                              .find_not_below = find_not_below,
                              .rank_scores = rank_scores,
                              .round_to_int16 = round_to_int16,
                              .multiply_int16 = multiply_int16,
                              .multiply_unrounded = multiply_unrounded,
                              .multiply_integers = multiply_integers,
                              .gains_from_long_sums = kLanes >= 8,
                              .finish_sums = finish_sums,
                              .quantize = quantize,
                              .quantize_row = quantize_row,
                              .dequantize = dequantize,
                              .elementwise = elementwise,
                              .along_rows = along_rows,
                              .along_columns = along_columns,
                              .of_doubles = of_doubles};

}  // namespace tfgraft::native::TFGRAFT_ISA
