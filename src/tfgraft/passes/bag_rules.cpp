#include "tfgraft/passes/rules.h"

namespace tfgraft {

Rules bag_rules() { return {}; }

}  // namespace tfgraft
