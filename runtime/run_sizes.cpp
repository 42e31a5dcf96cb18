#include "runtime/run_sizes.h"

#include <algorithm>
#include <stdexcept>

#include "ir/layout.h"

namespace framejit::runtime {

void compute_sizes(const ir::SizeProgram& program, const int64_t* symbols, int64_t* sizes) {
  if (!program.run(symbols, sizes)) throw std::overflow_error("framejit: a size is too large");
}

RunShape::RunShape(const ir::Shape& shape, ir::SizeProgram& program) {
  if (std::ranges::all_of(shape, &ir::Size::is_constant)) {
    constants_ = ir::hints_of(shape);
    return;
  }
  for (const ir::Size& size : shape) varying_.emplace_back(size, program);
}

}  // namespace framejit::runtime
