#include "tfgraft/passes/structure.h"

namespace tfgraft {

int freeze_tables(Model& /*model*/, Refusals& /*refusals*/) { return 0; }

}  // namespace tfgraft
