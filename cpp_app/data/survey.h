// Finds numbers that are valid one by one, and still are not what their column means to say.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/array.h"

namespace elman::detail {

struct Finding {
  std::string text;    // one line, which begins with the file's name
  bool fatal = false;  // no loss or statistic that includes the value means anything
};

class ColumnSurvey {
 public:
  explicit ColumnSurvey(const Array& array) : array_(array), columns_(array.width()) {}

  // Takes in one row. A NaN is a missing value, and is left out.
  void add(int64_t sequence, int64_t step, std::span<const double> row);

  // The first column that holds a fill value, and the first that float32 cannot resolve.
  [[nodiscard]] std::vector<Finding> findings() const;

 private:
  struct Column {
    double count = 0;
    double origin = 0;  // the first value; the sums are taken about it, so that they keep their digits
    double sum = 0;
    double squares = 0;
    double rounding = 0;  // the squared errors of float32, summed
    double extreme = 0;   // the value of the largest magnitude, and where it first occurs
    int64_t sequence = 0;
    int64_t step = 0;
    double runner_up = -1;  // the next largest magnitude; -1 while there is none
  };

  const Array& array_;
  std::vector<Column> columns_;
};

}  // namespace elman::detail
