// What other ops use of the random ones.
#pragma once

#include "frontend/call.h"
#include "lazyfuse/random.h"

namespace lazyfuse::frontend {

// One draw of the elements to keep, which may serve several tensors of that shape.
class Dropout {
 public:
  Dropout(Call& call, const Shape& shape, double p, Generator* generator);

  Expr operator()(const Expr& x) const;  // Of a float32 or float64.

 private:
  Expr keep_;
  double scale_;
};

}  // namespace lazyfuse::frontend
