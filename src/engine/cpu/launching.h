// A function for each kind of launch, which picks an algorithm and adds the actions that run it.
#pragma once

#include "engine/cpu/builder.h"

namespace tfgraft::native {

// movement/
void add_actions(const launch::Copy& copy, Builder& builder);
void add_actions(const launch::Pad& pad, Builder& builder);
void add_actions(const launch::Gather& gather, Builder& builder);
void add_actions(const launch::Iota& iota, Builder& builder);
void add_actions(const launch::ScatterScalar& scatter, Builder& builder);
void add_actions(const launch::ReverseSteps& reverse, Builder& builder);
void add_actions(const launch::Resize& resize, Builder& builder);

// elementwise/
void add_actions(const launch::Map& map, Builder& builder);
void add_actions(const launch::Requantize& requantize, Builder& builder);
void add_actions(const launch::Reduce& reduce, Builder& builder);
void add_actions(const launch::FindExtreme& find, Builder& builder);
void add_actions(const launch::Scan& scan, Builder& builder);
void add_actions(const launch::ReduceSegments& reduce, Builder& builder);
void add_actions(const launch::CombineBags& bags, Builder& builder);

// products/
void add_actions(const launch::Product& product, Builder& builder);
void add_actions(const launch::BatchProduct& product, Builder& builder);
void add_actions(const launch::Attend& attend, Builder& builder);

// selection/
void add_actions(const launch::SelectTop& select, Builder& builder);

// convolution/
void add_actions(const launch::Convolve& convolution, Builder& builder);
void add_actions(const launch::ConvolveTransposed& convolution, Builder& builder);
void add_actions(const launch::Pool& pool, Builder& builder);

// recurrent/
void add_actions(const launch::Recur& layer, Builder& builder);
void add_actions(const launch::BlockLstm& layer, Builder& builder);

}  // namespace tfgraft::native
