#include "tfgraft/ops/families.h"

namespace tfgraft {

OpFamily text_ops() { return {}; }

}  // namespace tfgraft
