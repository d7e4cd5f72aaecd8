// One query of attention, with the keys and values of its batch.
#pragma once

#include "operations.cuh"
#include "product_arguments.h"

namespace tfgraft::native::cuda {

template <class Stored, int kBatchAxes>
class AttentionRow {
 public:
  TFGRAFT_INLINE AttentionRow(const AttentionArguments& attention, const CoordinatesIn<kBatchAxes>& batch, int row)
      : attention_(attention),
        query_(row_of<Stored>(attention.query, batch, row)),
        keys_(row_of<Stored>(attention.key, batch, 0)),
        values_(row_of<Stored>(attention.value, batch, 0)),
        mask_(attention.mask.data ? row_of<float>(attention.mask, batch, row) : nullptr) {}

  TFGRAFT_INLINE const Stored* query() const { return query_; }
  TFGRAFT_INLINE const Stored* key(int position) const { return keys_ + (position * attention_.key.row_stride); }
  TFGRAFT_INLINE const Stored* value(int position) const { return values_ + (position * attention_.value.row_stride); }
  TFGRAFT_INLINE float mask(int position) const { return mask_[position * attention_.mask_column_stride]; }

  TFGRAFT_INLINE float plain_highest() const {
    float highest = -infinity();
    for (int i = 0; i < attention_.length; ++i) highest = op::Maximum(highest, plain_score(i));
    return highest;
  }

  /// One result as the separate ops make it, in ordinary float32.
  TFGRAFT_INLINE float plain_result(int column, float highest) const {
    // Then every share is a NaN. A row that is all masked ends here.
    if (!is_finite(highest)) return highest - highest;
    float total = 0;
    for (int i = 0; i < attention_.length; ++i) total += expf(plain_score(i) - highest);
    float sum = 0;
    for (int i = 0; i < attention_.length; ++i)
      sum = fmaf(op::Softmax(plain_score(i), highest, total), widened(value(i)[column]), sum);
    return sum;
  }

 private:
  template <class T>
  static TFGRAFT_INLINE const T* row_of(const Matrices& matrices, const CoordinatesIn<kBatchAxes>& batch, int row) {
    return static_cast<const T*>(matrices.data) + (batch.offset(matrices.batch_strides) + (row * matrices.row_stride));
  }

  TFGRAFT_INLINE float plain_score(int position) const {
    float product = 0;
    for (int k = 0; k < attention_.depth; ++k) product = fmaf(widened(query_[k]), widened(key(position)[k]), product);
    const float scaled = product * attention_.scale;
    return mask_ ? scaled + mask(position) : scaled;
  }

  const AttentionArguments& attention_;
  const Stored* query_;
  const Stored* keys_;
  const Stored* values_;
  const float* mask_;
};

}  // namespace tfgraft::native::cuda
