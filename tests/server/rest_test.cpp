#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "fake_models.h"
#include "runtime/server/core/text.h"
#include "runtime/server/rest/rest_api.h"

namespace tfgraft::server {
namespace {

using testing::HasSubstr;

class Rest : public testing::Test {
 protected:
  /// "200 {...}"
  std::string send(const std::string& method, const std::string& target, const std::string& body = "") {
    const HttpReply reply = api.answer({method, target, body});
    return std::to_string(reply.status) + ' ' + reply.body.substr(0, reply.body.size() - 1);
  }

  std::string predict(const std::string& signature, const std::string& rest) {
    return send("POST", "/v1/models/m:predict", fmt::format(R"({{"signature_name": "{}", {}}})", signature, rest));
  }

  void expect_echo(const std::string& signature, const std::string& given, const std::string& written) {
    EXPECT_EQ(predict(signature, R"("inputs": )" + given), R"(200 {"outputs":)" + written + '}');
  }

  void expect_refusal(const std::string& signature, const std::string& rest, const std::string& cause) {
    EXPECT_THAT(predict(signature, rest), AllOf(testing::StartsWith("400 "), HasSubstr(cause))) << rest;
  }

  EchoRepository served;
  RestApi api{served.repository, served.gate, "/metrics"};
};

TEST_F(Rest, SpellsFloatsAsServingDoes) {
  expect_echo("float32", "[7000000, 123456, 0.25, 0.0007, 0.00007, 333337.5, 0.1, 16777217]",
              "[7e+06,123456.0,0.25,0.0007,7e-05,333337.5,0.1,16777216.0]");
  expect_echo("float32", "[NaN, Infinity, -Infinity, 1e300, -1e-300, -0.0, 1e-45, 1e-99999999999]",
              "[NaN,Infinity,-Infinity,Infinity,-0.0,-0.0,1.4013e-45,0.0]");
  expect_echo("float64", "[0.1, 0.30000000000000004, 5e-324, 100000000000000000000]",
              "[0.1,0.30000000000000004,4.94066e-324,1e+20]");
}

TEST_F(Rest, KeepsIntegersExactAndInRange) {
  expect_echo("int64", "[-9223372036854775808, 9007199254740993]", "[-9223372036854775808,9007199254740993]");
  expect_echo("uint64", "18446744073709551615", "18446744073709551615");
  expect_echo("int8", "[-128, 127]", "[-128,127]");
  expect_echo("bool", "[true, false]", "[true,false]");
  for (const auto& [type, value] : {std::pair{"int64", "9223372036854775808"},
                                    {"int32", "1.0"},
                                    {"int32", "\"1\""},
                                    {"uint8", "256"},
                                    {"uint32", "-1"},
                                    {"bool", "1"},
                                    {"float32", "null"},
                                    {"string", "1"}})
    expect_refusal(type, fmt::format(R"("inputs": [{}])", value), fmt::format("that is no {}", type));
  expect_refusal("float16", R"("inputs": [1])", "use gRPC");
}

TEST_F(Rest, WritesBytesAsBase64WhereTheKeyOrTheBytesAskForIt) {
  expect_echo("string", R"(["a\"\n\u0000é", {"b64": "aGk="}, {"b64": "/w=="}])",
              R"(["a\"\n\u0000é","hi",{"b64":"/w=="}])");
  expect_echo("binary", R"({"b64": "aGk="})", R"({"b64":"aGk="})");
  expect_refusal("string", R"("inputs": {"b64": "*"})", "not base64");
}

TEST_F(Rest, ReadsRowsAndColumns) {
  EXPECT_EQ(predict("", R"("instances": [[1, 2], [3, 4]], "other": 1)"),
            R"(200 {"predictions":[[1.0,2.0],[3.0,4.0]]})");
  EXPECT_EQ(predict("", R"("instances": [{"x": []}, {"x": []}])"), R"(200 {"predictions":[[],[]]})");
  EXPECT_EQ(predict("pair", R"("instances": [{"id": [1], "text": "a"}, {"text": "b", "id": [2]}])"),
            R"(200 {"predictions":[{"id":[1],"text":"a"},{"id":[2],"text":"b"}]})");
  expect_echo("pair", R"({"id": 1, "text": [["a"], ["b"]], "other": 1})", R"({"id":1,"text":[["a"],["b"]]})");
  EXPECT_EQ(send("POST", "/v1/models/m:predict", "\xEF\xBB\xBF{\"inputs\": 1}\r\n"), R"(200 {"outputs":1.0})");
}

TEST_F(Rest, NamesTheFaultOfABody) {
  for (const char* ragged : {"[[1], [1, 2]]", "[1, [1]]", "[[1], 1]", "[[], [1]]", "[[[1]], [[]]]"})
    expect_refusal("", fmt::format(R"("instances": {})", ragged), "'x' is ragged");
  expect_refusal("", R"("instances": [])", "not empty");
  expect_refusal("", R"("instances": [1], "inputs": [1])", "either");
  expect_refusal("", R"("instances": [{"z": 1}])", "no input 'z'; it has x");
  expect_refusal("", R"("instances": [{"x": 1}, 1])", "the same keys");
  expect_refusal("", R"("instances": [{"x": 1, "x": 2}])", "twice");
  expect_refusal("", R"("inputs": NInf)", "malformed");
  expect_refusal("", R"("inputs": )" + std::string(100'000, '['), "nested more than 64 deep");
  expect_refusal("pair", R"("instances": [1])", "has 2 inputs");
  expect_refusal("pair", R"("inputs": {"id": 1})", "lacks the input 'text'");
  expect_refusal("none", R"("inputs": 1)", "no signature 'none'");
}

TEST_F(Rest, EncodesExamplesByTheirSpelling) {
  using namespace std::string_literals;
  const JsonDocument body(R"({"context": {"f": 1.0}, "examples": [{"i": [1, true]}, {"s": ["", "a"]}, {}]})");
  const Examples examples = examples_in(body.root());
  EXPECT_EQ(examples.context, "\n\x0f\n\x0d\n\1f\x12\x08\x12\6\n\4\0\0\x80\x3f"s);
  EXPECT_THAT(examples.list, testing::ElementsAre("\n\x0d\n\x0b\n\1i\x12\6\x1a\4\n\2\1\1"s,
                                                  "\n\x0e\n\x0c\n\1s\x12\7\n\5\n\0\n\1a"s, ""));
  const auto measure = [&](const std::string& method, const std::string& list) {
    return send("POST", "/v1/models/m:" + method, R"({"signature_name": "measure", "examples": )" + list + '}');
  };
  EXPECT_EQ(measure("regress", R"([{"f": 1.0}, {}])"), R"(200 {"results":[17.0,0.0]})");
  EXPECT_EQ(measure("classify", R"([{"f": 1.0}])"), R"(200 {"results":[[["",17.0]]]})");
  EXPECT_THAT(measure("regress", R"([{"f": [1.0, 1]}])"), HasSubstr("'f' mixes"));
  EXPECT_THAT(measure("regress", "[]"), HasSubstr("no examples"));
}

TEST_F(Rest, RefusesAContextThatWouldFillTheMemory) {
  const Examples examples{std::vector<std::string>(1024), std::string(1 << 20, 'x')};
  EXPECT_THAT([&] { served.repository.find({"m"})->regress("measure", examples, kNoDeadline); },
              testing::ThrowsMessage<CodedError>(HasSubstr("limit of 256 MiB")));
}

TEST_F(Rest, FollowsServingsRoutes) {
  const auto status_of = [&](const char* method, const char* target) {
    return std::stoi(send(method, target, R"({"inputs": 1})"));
  };
  for (const char* target :
       {"/v1/models/%6d:predict", "/v1/models/m/versions/01:predict", "/v1/models/m/labels/a%20b:predict"})
    EXPECT_EQ(status_of("POST", target), 200) << target;
  for (const char* target :
       {"/v1/models/m", "/v1/models/m:predict?x", "/v1/models/m/versions/-1:predict", "/v1/models/m/labels/z:predict",
        "/v1/models/m/versions/99999999999999999999:predict", "/v1/models/:predict"})
    EXPECT_EQ(status_of("POST", target), 400) << target;
  for (const char* target : {"/", "/v1/models/other", "/v1/models/m/versions/2", "/v1/models/m%", "/v1/models/m%f"})
    EXPECT_EQ(status_of("GET", target), 404) << target;
  EXPECT_EQ(status_of("GET", "/health"), 200);
  EXPECT_EQ(
      send("GET", "/v1/models/m?x=1"),
      R"(200 {"model_version_status":[{"version":"1","state":"AVAILABLE","status":{"error_code":"OK","error_message":""}}]})");
}

TEST_F(Rest, KeepsAClientsTextAsText) {
  EXPECT_EQ(send("GET", "/v1/models/%22%0a%1b%ff%c3%a9"), R"(404 {"error":"there is no model '\"\\x0a\\x1b\\xffé'"})");
  EXPECT_LT(send("GET", "/v1/models/" + std::string(10'000, 'x')).size(), 1100);
  EXPECT_THAT(send("GET", "/metrics"),
              AllOf(HasSubstr(R"(request_count{model_name="",status="NOT_FOUND"})"), Not(HasSubstr("xxx"))));
}

TEST(ServerMetric, IsWrittenForPrometheus) {
  Metric metric("time", {"name"}, {10, 2, 2});
  for (const double value : {10, 11, 50}) metric.record({"a\"\\"}, value);
  EXPECT_EQ(metric.text(), R"(# TYPE :tensorflow:serving:time histogram
:tensorflow:serving:time_bucket{name="a\"\\",le="10"} 1
:tensorflow:serving:time_bucket{name="a\"\\",le="20"} 2
:tensorflow:serving:time_bucket{name="a\"\\",le="+Inf"} 3
:tensorflow:serving:time_sum{name="a\"\\"} 71
:tensorflow:serving:time_count{name="a\"\\"} 3
)");
}

}  // namespace
}  // namespace tfgraft::server
