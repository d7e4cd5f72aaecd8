#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>

namespace tfgraft {

/// Checks a property with a fixed seed, unless RC_PARAMS asks for another.
template <class Property>
void expect_property(Property&& property) {
  setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  EXPECT_TRUE(rc::check(std::forward<Property>(property)));
}

inline int pick(size_t count) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, static_cast<int>(count)));
}

}  // namespace tfgraft
