#include "runtime/hook/chain.h"

#include <dlfcn.h>

#include <string_view>

namespace framejit::runtime::hook {

bool Chain::is_dynamos(FjEvaluator evaluator) {
  Dl_info library{};
  if (dynamos_ == nullptr && dladdr(reinterpret_cast<void*>(evaluator), &library) != 0 &&
      std::string_view(library.dli_fname).ends_with("libtorch_python.so")) {
    dynamos_ = evaluator;
  }
  return evaluator == dynamos_;
}

}  // namespace framejit::runtime::hook
