// Shows the compiler the values inside a program, even those in loops and branches. No stored program has this op.
#pragma once

#include "engine/host/host_op.h"

namespace tfgraft::native {

/// A host op with one input and no output. The attr holds a number that tells the observer which value it is shown.
constexpr const char* kObserveOp = "TfGraftObserve";
constexpr const char* kObservedAttr = "value";

/// While it lives, it is called each time that this thread runs such an op.
class Observer {
 public:
  using Take = std::function<void(int64_t number, const HostTensor& value)>;

  explicit Observer(Take take);
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  ~Observer();

 private:
  Take take_;
};

}  // namespace tfgraft::native
