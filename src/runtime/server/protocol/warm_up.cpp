#include "runtime/server/protocol/warm_up.h"

#include "runtime/server/core/metrics.h"
#include "runtime/server/protocol/messages.h"
#include "tfgraft/formats/checksum.h"
#include "tfgraft/support/files.h"

namespace tfgraft::server {
namespace {

constexpr int kMostWarmUpRequests = 1000;

/// A TFRecord is a length and then the data, each followed by its checksum.
std::string_view take_record(std::string_view& file) {
  const auto take_checked = [&](uint64_t size) {
    const bool is_whole = size <= file.size() && file.size() - size >= sizeof(uint32_t);
    const std::string_view part = file.substr(0, size);
    if (!is_whole || file.substr(size, sizeof(uint32_t)) != raw(Checksum().add(part).masked()))
      refuse(Code::DataLoss, "the file is damaged, or is not an uncompressed TFRecord");
    file.remove_prefix(size + sizeof(uint32_t));
    return part;
  };
  uint64_t length = 0;
  std::memcpy(&length, take_checked(sizeof length).data(), sizeof length);
  return take_checked(length);
}

void replay(Version& version, std::string_view record, Deadline deadline) {
  proto::PredictionLog entry;
  if (!entry.ParseFromArray(record.data(), static_cast<int>(record.size()))) reject("it is not a PredictionLog");
  if (entry.has_predict_log()) {
    predict(version, *entry.mutable_predict_log()->mutable_request(), /*as_content=*/true, deadline);
  } else if (entry.has_classify_log()) {
    classify(version, entry.classify_log().request(), deadline);
  } else if (entry.has_regress_log()) {
    regress(version, entry.regress_log().request(), deadline);
  } else if (entry.has_multi_inference_log()) {
    infer(version, entry.multi_inference_log().request(), deadline);
  } else {
    reject("it is no request to predict, classify or regress");
  }
}

}  // namespace

int warm_up(Version& version, const fs::path& folder, int64_t repeats, Clock::duration longest_call) {
  const fs::path file = folder / "assets.extra/tf_serving_warmup_requests";
  if (!fs::exists(file)) return 0;
  const std::string bytes = read_limited_file(file);
  const Clock::time_point start = Clock::now();
  int count = 0;
  try {
    for (std::string_view rest = bytes; !rest.empty();) {
      if (++count > kMostWarmUpRequests) reject("the limit is {} requests", kMostWarmUpRequests);
      const std::string_view record = take_record(rest);
      for (int64_t i = 0; i < repeats; ++i) replay(version, record, Clock::now() + longest_call);
    }
  } catch (const std::exception& error) {
    metrics().warm_up_latency.record_microseconds_since(start, {folder, info_of(code_of(error)).name});
    refuse(code_of(error), "{}, request {}: {}", file.string(), count, message_of(error));
  }
  metrics().warm_up_latency.record_microseconds_since(start, {folder, info_of(Code::Ok).name});
  return count;
}

}  // namespace tfgraft::server
