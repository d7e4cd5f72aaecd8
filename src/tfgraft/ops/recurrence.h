// A whole LSTM or GRU layer as one node. TensorFlow has no such op, so it is turned back into a loop before it is
// written.
//
//   inputs:   steps [T,B,I], weights [G*H,I], recurrent [G*H,H], bias [G*H], and the states, each [B,H]
//   outputs:  h after each step [T,B,H], and each state after the last one [1,B,H]
#pragma once

#include <cstdint>

namespace tfgraft::recurrence {

constexpr const char* kOp = "TfGraftRecurrence";
enum Input : uint8_t { kSteps, kWeights, kRecurrent, kBias, kFirstState };

// The values of the "cell" attr.

/// States h and c. Gates: forget, input, candidate, output.
constexpr const char* kLstm = "lstm";
/// Gates: update, reset, candidate.
constexpr const char* kGru = "gru";
/// Resets after the product with h. That product's own bias follows the others.
constexpr const char* kGruResetAfter = "gru_reset_after";

}  // namespace tfgraft::recurrence
