// libFuzzer's entry for the readers of requests. The first byte chooses one, and the rest is the request.
#include "fake_models.h"
#include "runtime/server/core/text.h"
#include "runtime/server/protocol/rpc_api.h"
#include "runtime/server/rest/rest_api.h"

namespace tfgraft::server {
namespace {

/// Batched, so that odd shapes reach the batcher too.
std::shared_ptr<Version> load_batched(const std::string& name, int64_t number, const fs::path& /*folder*/) {
  static Gate runs(1, 0);
  std::shared_ptr<Version> version = echo_version(name, number);
  version->enable_batching({.most_rows = 8, .allowed_rows = {2, 8}}, runs);
  return version;
}

/// Whatever is sent, the reply must be JSON, and the fault must not be the server's.
void try_rest(const RestApi& api, HttpRequest request) {
  const HttpReply reply = api.answer(std::move(request));
  if (reply.status >= 500 || !is_utf8(reply.body)) std::abort();
  const JsonDocument parsed(reply.body);
}

void try_request(uint8_t reader, const std::string& bytes) {
  static EchoRepository served(load_batched);
  static const RestApi kRest(served.repository, served.gate, "");
  static const RpcApi kRpc(served.repository, served.gate, {});
  if (reader == 'G') return try_rest(kRest, {"GET", bytes});
  if (reader == 'P') return try_rest(kRest, {"POST", "/v1/models/m:predict", bytes});
  if (reader == 'C') return try_rest(kRest, {"POST", "/v1/models/m:classify", bytes});
  if (reader == 'R') return try_rest(kRest, {"POST", "/v1/models/m:regress", bytes});
  try {
    kRpc.answer(static_cast<RpcApi::Method>(reader % std::size(RpcApi::kPaths)), bytes, kNoDeadline,
                [] { return false; });
  } catch (const CodedError& error) {
    if (error.code() == Code::Internal) std::abort();
  }
}

}  // namespace
}  // namespace tfgraft::server

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size > 0) tfgraft::server::try_request(data[0], {data + 1, data + size});
  return 0;
}
