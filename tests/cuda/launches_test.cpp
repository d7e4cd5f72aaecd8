// Each kind of launch, against the CPU: at sizes around the kernels' tiles, empty, and with NaN and infinities.
#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <vector>

#include "engines.h"
#include "setting.h"

namespace tfgraft::native {
namespace {

struct InputSpec {
  Sizes sizes;
  Type type = Type::Float32;
  /// Of integers.
  int64_t low = 0;
  int64_t end = 2;
};
using RequestSpec = std::vector<InputSpec>;

InputSpec f32(Sizes sizes) { return {std::move(sizes)}; }

Tensors request_of(const RequestSpec& specs) {
  Tensors request;
  for (const auto& [sizes, type, low, end] : specs)
    request.push_back(type == Type::Float32 ? random_floats(sizes) : random_integers(type, sizes, low, end));
  return request;
}

struct LaunchCase {
  std::string name;
  std::string text;
  std::vector<RequestSpec> requests;
  /// For --real-sizes.
  std::vector<RequestSpec> large_requests;
  std::vector<Type> output_types;
};

void PrintTo(const LaunchCase& example, std::ostream* out) { *out << example.name; }  // NOLINT(*-identifier-naming)

constexpr Type kInt32 = Type::Int32;
constexpr Type kInt64 = Type::Int64;

const LaunchCase kProductCases[] = {
    {"Dense",
     R"(x = input(f32)
        w = random(36,20)
        turned = random(36,20)
        bias = random(20)
        y = Dense(x,w,bias) depth_axes=1 has_bias=1 formula=Relu(0)
        z = Dense(y,turned,x) depth_axes=1 transpose_b=1 has_residual=1 formula=Sigmoid(0);Mul(0,1)
        output(y,z))",
     {{f32({1, 36})}, {f32({3, 11, 36})}, {f32({0, 36})}},
     {{f32({100000, 36})}}},
    {"DenseWithOddSizes",
     R"(x = input(f32)
        w = random(13,125)
        bias = random(125)
        rows = int(0)
        top,bottom = Split(rows,x)
        y = Dense(bottom,w,bias) depth_axes=1 has_bias=1
        output(y))",
     {{f32({2, 13})}, {f32({126, 13})}, {f32({250, 13})}},
     {{f32({8194, 13})}}},
    {"DeepDense",
     R"(x = input(f32)
        w = random(1030,35)
        bias = random(35)
        y = Dense(x,w,bias) depth_axes=1 has_bias=1 formula=Sigmoid(0);Mul(0,1)
        output(y))",
     {{f32({3, 1030})}},
     {{f32({4096, 1030})}}},
    // The first four share a call, whose depth is split. The fifth is one too many, and the last needs its result.
    {"SiblingLayers",
     R"(x = input(f32)
        a = random(520,12)
        b = random(520,12)
        turned = random(12,520)
        bias = random(12)
        q = Dense(x,a,bias) depth_axes=1 has_bias=1
        k = Dense(x,b) depth_axes=1 formula=Relu(0)
        unused = Dense(x,b,bias) depth_axes=1 has_bias=1
        v = Dense(x,turned,bias) depth_axes=1 has_bias=1 transpose_b=1
        fifth = Dense(x,a) depth_axes=1
        sum = Dense(x,b,fifth) depth_axes=1 has_residual=1
        y = Formula(q,k,sum) formula=Mul(0,1);Sub(3,2)
        output(y,v))",
     {{f32({1, 520})}, {f32({37, 520})}, {f32({0, 520})}},
     {{f32({20000, 520})}}},
    {"BatchProducts",
     R"(a = input(f32)
        b = input(f32)
        ab = BatchProduct(a,b) left_order=0,2,1,3 right_order=0,2,3,1 result_order=0,1,2,3 broadcasts=1
        y = BatchProduct(ab,b) left_order=0,1,2,3 right_order=0,2,1,3 result_order=0,2,1,3 broadcasts=1
        output(ab,y))",
     {{f32({2, 5, 3, 8}), f32({2, 34, 3, 8})},
      {f32({2, 33, 2, 5}), f32({1, 7, 2, 5})},
      {f32({1, 2, 2, 520}), f32({1, 3, 2, 520})},
      {f32({1, 4, 2, 0}), f32({1, 3, 2, 0})},
      {f32({1, 4, 2, 4}), f32({1, 0, 2, 4})}},
     {{f32({16, 128, 12, 64}), f32({16, 128, 12, 64})}}},
    {"ProductOfReversedRows",
     R"(a = input(f32)
        axes = ints(0,1)
        backwards = ReverseV2(a,axes)
        y = BatchProduct(backwards,backwards) left_order=0,1,2 right_order=0,2,1 result_order=0,1,2
        output(y))",
     {{f32({2, 9, 8})}}},
    // A scale is stored as its bits. These are 0.25 and 1.
    {"Attention",
     R"(q = input(f32)
        k = input(f32)
        v = input(f32)
        mask = input(f32)
        y = Attention(q,k,v,mask) has_mask=1 scale=1048576000 query_order=0,2,1,3 key_order=0,2,1,3 value_order=0,2,1,3 result_order=0,2,1,3
        plain = Attention(q,k,v) scale=1065353216 query_order=0,2,1,3 key_order=0,2,1,3 value_order=0,2,1,3 result_order=0,1,2,3
        output(y,plain))",
     {{f32({1, 1, 1, 1}), f32({1, 1, 1, 1}), f32({1, 1, 1, 1}), f32({1})},
      {f32({2, 17, 2, 5}), f32({1, 35, 2, 5}), f32({1, 35, 2, 3}), f32({2, 1, 1, 35})},
      {f32({1, 3, 1, 20}), f32({1, 6, 1, 20}), f32({1, 6, 1, 70}), f32({3, 1})},
      {f32({1, 3, 1, 4}), f32({1, 0, 1, 4}), f32({1, 0, 1, 2}), f32({1})}},
     {{f32({16, 128, 12, 64}), f32({16, 128, 12, 64}), f32({16, 128, 12, 64}), f32({16, 1, 128, 128})},
      {f32({4, 1, 8, 64}), f32({4, 2000, 8, 64}), f32({4, 2000, 8, 64}), f32({2000})}}},
    // The first reads thirds of one tensor where they lie. The second is too deep for its keys to be staged.
    {"AttentionOfThirdsAndOfDeepKeys",
     R"(x = input(f32)
        deep = input(f32)
        last = int(-1)
        heads = ints(1,-1,2,8)
        a,b,c = Split(last,x)
        q = Reshape(a,heads)
        k = Reshape(b,heads)
        v = Reshape(c,heads)
        y = Attention(q,k,v) scale=1048576000 query_order=0,2,1,3 key_order=0,2,1,3 value_order=0,2,1,3 result_order=0,2,1,3
        z = Attention(deep,deep,deep) scale=1008981770 query_order=0,1,2 key_order=0,1,2 value_order=0,1,2 result_order=0,1,2
        output(y,z))",
     {{f32({1, 1, 48}), f32({1, 3, 132})}, {f32({1, 170, 48}), f32({2, 35, 132})}},
     {{f32({1, 3000, 48}), f32({2, 500, 132})}}},
    {"Convolutions",
     R"(x = input(f32)
        stem = random(3,3,3,8)
        dilated = random(3,2,8,8)
        grouped = random(2,2,4,6)
        bias = random(8)
        group_bias = random(6)
        a = Convolution(x,stem,bias) strides=1,2,2,1 padding=SAME has_bias=1 formula=Relu6(0)
        b = Convolution(a,dilated,a) strides=1,1,1,1 dilations=1,2,3,1 padding=SAME has_residual=1
        c = Convolution(b,grouped,group_bias) strides=1,2,1,1 padding=EXPLICIT explicit_paddings=0,0,2,0,0,1,0,0 has_bias=1
        output(a,b,c))",
     {{f32({1, 1, 1, 3})}, {f32({2, 13, 10, 3})}, {f32({0, 5, 5, 3})}},
     {{f32({16, 224, 224, 3})}}},
    {"WideConvolution",
     R"(x = input(f32)
        taps = random(3,3,60,64)
        y = Convolution(x,taps) strides=1,2,2,1 padding=VALID
        output(y))",
     {{f32({1, 5, 5, 60})}},
     {{f32({16, 57, 57, 60})}}},
    {"ConvolutionInOneDimension",
     R"(x = input(f32)
        taps = random(5,2,7)
        y = Convolution(x,taps) strides=1,2,1 padding=SAME
        output(y))",
     {{f32({2, 37, 2})}},
     {{f32({8, 16000, 2})}}},
    {"ConvolutionInThreeDimensions",
     R"(x = input(f32)
        taps = random(2,3,2,4,5)
        y = Convolution(x,taps) strides=1,1,2,1,1 dilations=1,2,1,1,1 padding=SAME
        pooled = AvgPool3D(y) ksize=1,2,2,3,1 strides=1,2,1,2,1 padding=SAME
        output(y,pooled))",
     {{f32({2, 3, 5, 4, 4})}},
     {{f32({2, 16, 56, 56, 4})}}},
    {"TransposedConvolutions",
     R"(x = input(f32)
        taps = random(3,5,4,4)
        sparse = random(1,2,4,4)
        bias = random(4)
        sizes = Shape(x) out_type=1
        small = Convolution(x,taps) strides=1,2,3,1 padding=SAME
        a = TransposedConvolution(small,taps,bias,x,sizes) strides=1,2,3,1 padding=SAME has_bias=1 has_residual=1
        b = TransposedConvolution(small,sparse,bias,sizes) strides=1,2,3,1 padding=SAME has_bias=1 formula=Relu(0)
        c = TransposedConvolution(x,taps,sizes) strides=1,1,1,1 dilations=1,2,2,1 padding=SAME
        d = TransposedConvolution(small,taps,sizes) strides=1,2,3,1 dilations=1,2,2,1 padding=SAME
        output(a,b,c,d))",
     {{f32({1, 1, 1, 4})}, {f32({2, 7, 10, 4})}},
     {{f32({4, 256, 256, 4})}}},
};

const LaunchCase kOtherCases[] = {
    {"DepthwiseAndPooling",
     R"(x = input(f32)
        taps = random(3,3,6,1)
        doubling = random(2,3,6,2)
        bias = random(6)
        a = Convolution(x,taps,bias,x) strides=1,1,1,1 padding=SAME depthwise=1 has_bias=1 has_residual=1 formula=Relu6(0)
        b = Convolution(x,doubling) strides=1,2,1,1 dilations=1,1,2,1 padding=SAME depthwise=1 formula=Sigmoid(0);Mul(0,1)
        most = MaxPool(x) ksize=1,3,3,1 strides=1,2,2,1 padding=SAME
        mean = AvgPool(b) ksize=1,2,3,1 strides=1,1,2,1 padding=SAME
        output(a,b,most,mean))",
     {{f32({1, 1, 1, 6})}, {f32({2, 14, 9, 6})}, {f32({0, 3, 3, 6})}},
     {{f32({32, 112, 112, 6})}}},
    {"Patches",
     R"(x = input(f32)
        small = random(3,3,8,1)
        large = random(5,5,8,1)
        bias = random(8)
        margins = ints(0,0,1,2,0,1,0,0)
        a = Convolution(x,small,bias) strides=1,1,1,1 padding=SAME depthwise=1 has_bias=1 formula=Relu6(0)
        b = Convolution(x,large) strides=1,2,2,1 padding=SAME depthwise=1 formula=Sigmoid(0);Mul(0,1)
        most = MaxPool(x) ksize=1,2,2,1 strides=1,2,2,1 padding=SAME
        padded = Pad(x,margins)
        with_zeros = MaxPool(padded) ksize=1,2,2,1 strides=1,2,2,1 padding=VALID
        output(a,b,most,with_zeros))",
     {{f32({1, 1, 1, 8})}, {f32({3, 27, 30, 8})}, {f32({0, 3, 3, 8})}},
     {{f32({32, 111, 112, 8})}}},
    {"Resizes",
     R"(x = input(f32)
        larger = ints(11,14)
        smaller = ints(3,1)
        a = ResizeBilinear(x,larger) half_pixel_centers=1
        b = ResizeBilinear(x,smaller) align_corners=1
        c = ResizeBilinear(x,larger)
        d = ResizeNearestNeighbor(x,larger) align_corners=1
        e = ResizeNearestNeighbor(x,smaller) half_pixel_centers=1
        output(a,b,c,d,e))",
     {{f32({2, 6, 7, 3})}, {f32({1, 1, 1, 1})}},
     {{f32({64, 300, 200, 3})}}},
    {"Movement",
     R"(x = input(f32)
        last = int(-1)
        margins = ints(0,0,1,2,4,0)
        axes = ints(1)
        order = ints(2,0,1)
        filler = random()
        backwards = ReverseV2(x,axes)
        joined = ConcatV2(x,backwards,last)
        zeros = Pad(joined,margins)
        filled = PadV2(x,margins,filler)
        turned = Transpose(x,order)
        output(zeros,filled,turned,x))",
     {{f32({2, 5, 3})}, {f32({3, 40, 8})}, {f32({2, 0, 2})}},
     {{f32({64, 512, 128})}}},
    {"MovementOfBytesAndLongs",
     R"(flags = input(i32)
        longs = input(i32)
        order = ints(1,0)
        last = int(-1)
        turned_flags = Transpose(flags,order)
        joined_flags = ConcatV2(flags,flags,last)
        turned_longs = Transpose(longs,order)
        output(turned_flags,joined_flags,turned_longs))",
     {{{{5, 6}, Type::Bool}, {{3, 7}, kInt64, INT64_MIN, INT64_MAX}}, {{{2, 32}, Type::Bool}, {{1, 1}, kInt64}}},
     {},
     {Type::Bool, Type::Bool, kInt64}},
    {"Lookups",
     R"(x = input(f32)
        ids = input(i32)
        long_ids = input(i32)
        table = random(7,12)
        middle = int(1)
        depth = int(5)
        on = random()
        off = random()
        rows = Gather(table,ids)
        columns = GatherV2(x,long_ids,middle)
        hot = OneHot(ids,depth,on,off) axis=1
        output(rows,columns,hot))",
     {{f32({2, 4, 3}), {{3, 30}, kInt32, 0, 7}, {{5}, kInt64, 0, 4}},
      {f32({2, 4, 2}), {{0, 2}, kInt32}, {{}, kInt64, 0, 4}}},
     {{f32({64, 1000, 64}), {{4096, 26}, kInt32, 0, 7}, {{500}, kInt64, 0, 1000}}}},
    {"Ranges",
     R"(x = input(f32)
        start = int(900)
        limit = int(-7)
        delta = int(-3)
        numbers = Range(start,limit,delta)
        output(numbers))",
     {{f32({})}},
     {},
     {kInt32}},
    {"ReversedSequences",
     R"(x = input(f32)
        lengths = input(i32)
        y = ReverseSequence(x,lengths) batch_dim=1 seq_dim=0
        output(y))",
     {{f32({6, 5, 4}), {{5}, kInt64, 0, 7}},
      {f32({3, 2, 3}), {{2}, kInt64, 0, 4}},
      {f32({0, 2, 3}), {{2}, kInt64, 0, 1}}},
     {{f32({200, 64, 256}), {{64}, kInt64, 0, 201}}}},
    {"Broadcasts",
     R"(a = input(f32)
        b = input(f32)
        c = input(f32)
        y = Formula(a,b,c) formula=Mul(0,1);Add(3,2);Tanh(4)
        output(y))",
     {{f32({}), f32({}), f32({})},
      {f32({1030}), f32({1030}), f32({})},
      {f32({3, 1, 5, 1, 2}), f32({4, 1, 7, 1}), f32({2})},
      {f32({70, 3, 12}), f32({12}), f32({70, 1, 1})},
      {f32({0, 3}), f32({3}), f32({1})}},
     {{f32({64, 56, 56, 64}), f32({64}), f32({64, 1, 1, 64})}}},
    {"FormulasAlongRows",
     R"(x = input(f32)
        scale = input(f32)
        norm = Formula(x,scale) formula=Mean(0);Sub(0,2);Square(3);Mean(4);Exp(5);Rsqrt(6);Mul(3,7);Mul(8,1)
        shares = Formula(x,scale) formula=Add(0,1);Softmax(2);LogSoftmax(0);Mul(3,4)
        spread = Formula(x,scale) formula=Max(0);Min(0);Sub(2,3);Sum(4);Prod(1);Add(5,6)
        output(norm,shares,spread))",
     {{f32({3, 1}), f32({1})},
      {f32({2, 50, 5}), f32({50, 1})},
      {f32({9, 100}), f32({100})},
      {f32({5, 1100}), f32({5, 1})},
      {f32({2, 4100}), f32({4100})},
      {f32({2, 1027}), f32({1})},
      {f32({4, 0}), f32({1})}},
     {{f32({8192, 768}), f32({768})}, {f32({8, 50000}), f32({1})}}},
    {"Reductions",
     R"(x = input(f32)
        middle = ints(1)
        ends = ints(0,2)
        first = ints(0)
        axis = int(1)
        sum = Sum(x,middle)
        mean = Mean(x,ends)
        most = Max(x,middle)
        least = Min(x,ends)
        product = Prod(x,first)
        running = Cumsum(x,axis)
        remaining = Cumsum(x,axis) exclusive=1 reverse=1
        output(sum,mean,most,least,product,running,remaining))",
     {{f32({3, 7, 5})}, {f32({2, 300, 1})}, {f32({2, 30, 70})}, {f32({2, 0, 3})}, {f32({0, 2, 3})}},
     {{f32({64, 49, 2048})}}},
    {"LongReductions",
     R"(x = input(f32)
        middle = ints(1)
        positive = Formula(x) formula=Abs(0)
        mean = Mean(positive,middle)
        most = Max(x,middle)
        output(mean,most))",
     {{f32({1, 20001, 1})}, {f32({2, 4099, 3})}},
     {{f32({1, 30000000, 1})}, {f32({4, 200000, 64})}}},
    {"ReductionsOfIntegersAndBools",
     R"(x = input(i32)
        longs = input(i32)
        flags = input(i32)
        last = ints(-1)
        axis = int(-1)
        sum = Sum(x,last)
        most = Max(x,last)
        product = Prod(longs,last)
        least = Min(longs,last)
        running = Cumsum(longs,axis)
        any = Any(flags,last)
        all = All(flags,last)
        output(sum,most,product,least,running,any,all))",
     {{{{3, 200}, kInt32, INT32_MIN, INT32_MAX}, {{2, 40}, kInt64, INT64_MIN, INT64_MAX}, {{40, 2}, Type::Bool}},
      {{{3, 0}, kInt32}, {{2, 0}, kInt64}, {{2, 0}, Type::Bool}}},
     {},
     {kInt32, kInt32, kInt64, kInt64, kInt64, Type::Bool, Type::Bool}},
    {"Extremes",
     R"(x = input(f32)
        ties = input(i32)
        middle = int(1)
        largest = ArgMax(x,middle) output_type=2
        smallest = ArgMin(x,middle) output_type=1
        first = ArgMax(ties,middle) output_type=1
        output(largest,smallest,first))",
     {{f32({3, 1}), {{2, 700}, kInt64, 0, 20}}, {f32({2, 45, 6}), {{2, 50, 3}, kInt64, 0, 3}}},
     {{f32({64, 50000}), {{64, 50000}, kInt64, 0, 9000}}},
     {kInt64, kInt32, kInt32}},
    {"Segments",
     R"(x = input(f32)
        ids = input(i32)
        rows = input(i32)
        scales = input(f32)
        count = int(9)
        sums = UnsortedSegmentSum(x,ids,count,rows,scales) has_rows=1 has_scales=1
        most = UnsortedSegmentMax(x,ids,count,rows) has_rows=1
        least = UnsortedSegmentMin(scales,ids,count)
        product = UnsortedSegmentProd(scales,ids,count)
        output(sums,most,least,product))",
     {{f32({4, 3}), {{70}, kInt32, -1, 8}, {{70}, kInt64, 0, 4}, f32({70, 1})},
      {f32({2, 133}), {{5}, kInt32, 0, 9}, {{5}, kInt64, 0, 2}, f32({5, 1})},
      {f32({2, 4}), {{0}, kInt32}, {{0}, kInt64}, f32({0, 1})}},
     {{f32({10000, 256}), {{100000}, kInt32, 0, 9}, {{100000}, kInt64, 0, 10000}, f32({100000, 1})}}},
    {"Lstm",
     R"(x = input(f32)
        h = input(f32)
        c = input(f32)
        live = input(i32)
        w = random(40,5)
        recurrent = random(40,10)
        bias = random(40)
        all,last_h,last_c = TfGraftMaskedRecurrence(x,w,recurrent,bias,h,c,live) cell=lstm
        output(all,last_h,last_c))",
     {{f32({4, 1, 5}), f32({1, 10}), f32({1, 10}), {{4, 1}, Type::Bool}},
      {f32({3, 14, 5}), f32({14, 10}), f32({14, 10}), {{3, 14}, Type::Bool}}},
     {{f32({128, 300, 5}), f32({300, 10}), f32({300, 10}), {{128, 300}, Type::Bool}}}},
    {"GruOverATable",
     R"(ids = input(i32)
        h = input(f32)
        table = random(9,4)
        w = random(21,4)
        recurrent = random(21,7)
        bias = random(21)
        both_biases = random(28)
        all,last = TfGraftRecurrence(ids,w,recurrent,bias,h,table) cell=gru has_table=1
        after,last_after = TfGraftRecurrence(ids,w,recurrent,both_biases,h,table) cell=gru_reset_after has_table=1
        output(all,last,after,last_after))",
     {{{{5, 3}, kInt32, 0, 9}, f32({3, 7})}},
     {{{{128, 256}, kInt32, 0, 9}, f32({256, 7})}}},
    {"GruWithManyUnits",
     R"(x = input(f32)
        h = input(f32)
        live = input(i32)
        w = random(393,3)
        recurrent = random(393,131)
        bias = random(393)
        all,last = TfGraftMaskedRecurrence(x,w,recurrent,bias,h,live) cell=gru
        output(all,last))",
     {{f32({2, 5, 3}), f32({5, 131}), {{2, 5}, Type::Bool}}},
     {{f32({12, 64, 3}), f32({64, 131}), {{12, 64}, Type::Bool}}}},
    {"LstmWithTooManyUnitsForACluster",
     R"(x = input(f32)
        h = input(f32)
        w = random(1040,3)
        recurrent = random(1040,260)
        bias = random(1040)
        all,last_h,last_c = TfGraftRecurrence(x,w,recurrent,bias,h,h) cell=lstm
        output(all,last_h,last_c))",
     {{f32({2, 1, 3}), f32({1, 260})}, {f32({2, 5, 3}), f32({5, 260})}},
     {{f32({4, 64, 3}), f32({64, 260})}}},
    {"LstmWithAHundredUnits",
     R"(x = input(f32)
        h = input(f32)
        w = random(400,3)
        recurrent = random(400,100)
        bias = random(400)
        all,last_h,last_c = TfGraftRecurrence(x,w,recurrent,bias,h,h) cell=lstm
        output(all,last_h,last_c))",
     {{f32({5, 1, 3}), f32({1, 100})}, {f32({4, 7, 3}), f32({7, 100})}},
     {{f32({6, 300, 3}), f32({300, 100})}}},
    {"BlockLstms",
     R"(length = input(i32)
        x = input(f32)
        state = input(f32)
        limit = input(f32)
        w = random(9,24)
        first = random(6)
        second = random(6)
        third = random(6)
        bias = random(24)
        forget = random()
        i,c,f,o,ci,co,h = BlockLSTM(length,x,state,state,w,first,second,third,bias,forget,limit) use_peephole=1
        i2,c2,f2,o2,ci2,co2,h2 = BlockLSTMV2(length,x,state,state,w,first,second,third,bias,forget,forget)
        output(i,c,f,o,ci,co,h,c2,h2))",
     {{{{}, kInt64, 3, 4}, f32({4, 2, 3}), f32({2, 6}), f32({})},
      {{{}, kInt64, 2, 3}, f32({2, 3, 3}), f32({3, 6}), f32({})},
      {{{}, kInt64, 0, 1}, f32({2, 1, 3}), f32({1, 6}), f32({})}},
     {{{{}, kInt64, 90, 91}, f32({100, 256, 3}), f32({256, 6}), f32({})}}},
};

void expect_agreement_on_all_requests(const LaunchCase& example, const GpuChoices& choices) {
  Engines engines(program_for(example.text, request_of(example.requests.front()), example.output_types), choices);
  std::vector<RequestSpec> requests = example.requests;
  if (setting.has_real_sizes)
    requests.insert(requests.end(), example.large_requests.begin(), example.large_requests.end());
  for (const RequestSpec& specs : requests) {
    const Tensors request = request_of(specs);
    engines.expect_agreement(request);
    SCOPED_TRACE("with NaN and infinities");
    engines.expect_agreement(with_nan_and_infinities(request));
  }
}

class CudaLaunch : public ::testing::TestWithParam<LaunchCase> {};
class CudaProduct : public CudaLaunch {};

TEST_P(CudaLaunch, AgreesWithTheCpu) { expect_agreement_on_all_requests(GetParam(), {}); }
TEST_P(CudaLaunch, AgreesOnASmallTuring) { expect_agreement_on_all_requests(GetParam(), {1, cuda::kTuring}); }
TEST_P(CudaProduct, AgreesWithTheCpu) { expect_agreement_on_all_requests(GetParam(), {}); }
TEST_P(CudaProduct, AgreesInLargeTiles) { expect_agreement_on_all_requests(GetParam(), {.multiprocessors = 1}); }
TEST_P(CudaProduct, AgreesOnAmpere) {
  for (const int64_t multiprocessors : {0, 1})
    expect_agreement_on_all_requests(GetParam(), {multiprocessors, cuda::kAmpere});
}
TEST_P(CudaProduct, AgreesOnTuring) { expect_agreement_on_all_requests(GetParam(), {4, cuda::kTuring}); }

constexpr auto kNameOfCase = [](const auto& each) { return each.param.name; };
INSTANTIATE_TEST_SUITE_P(Each, CudaLaunch, ::testing::ValuesIn(kOtherCases), kNameOfCase);
INSTANTIATE_TEST_SUITE_P(Each, CudaProduct, ::testing::ValuesIn(kProductCases), kNameOfCase);

}  // namespace
}  // namespace tfgraft::native
