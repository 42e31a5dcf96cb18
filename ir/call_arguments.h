#pragma once

#include <string_view>
#include <vector>

#include "ir/call.h"
#include "ir/unsupported.h"

namespace framejit::ir {

using DimSet = std::vector<bool>;
enum class LossReduction : uint8_t { kNone, kMean, kSum };  // as torch numbers them
inline constexpr size_t kAbsent = 64;                       // a position that no overload has

// Reads a call's arguments by schema position, for rules of every kind. Asking for one in a form
// that it does not have, such as a run-time number as a constant, throws Unsupported.
class CallArguments {
 public:
  explicit CallArguments(const Call& call) : call_(&call) {}

  [[nodiscard]] const Call& recorded() const { return *call_; }
  [[nodiscard]] const TensorType& result_type() const;  // of the first

  [[nodiscard]] const Argument& argument(size_t position) const;
  // Null if it is absent or has another form.
  template <typename Form>
  [[nodiscard]] const Form* get_if(size_t position) const {
    return position < call_->arguments.size() ? std::get_if<Form>(&argument(position).value)
                                              : nullptr;
  }

  [[nodiscard]] bool has(size_t position) const;  // present and not None
  [[nodiscard]] bool is_list(size_t position) const;
  [[nodiscard]] bool is_size(size_t position) const;  // an integer that is not constant
  [[nodiscard]] bool is_constant(size_t position, double value) const;

  [[nodiscard]] bool flag(size_t position) const { return has(position) && integer(position) != 0; }
  [[nodiscard]] int64_t integer(size_t position) const;
  [[nodiscard]] Size size(size_t position) const;  // any integer
  [[nodiscard]] double real(size_t position) const;
  [[nodiscard]] std::string_view string(size_t position) const;

  [[nodiscard]] const Argument::List& items(size_t position) const;
  [[nodiscard]] Shape integers(size_t position) const;  // a list, one integer, or None
  [[nodiscard]] std::vector<double> reals(size_t position) const;
  [[nodiscard]] size_t dim(size_t position, size_t rank) const;
  [[nodiscard]] DimSet dims(size_t position, size_t rank) const;  // all, if none is named

 private:
  const Call* call_;
};

// Counts from the end if it is negative.
size_t wrap_dim(const Size& named, size_t rank);
// How many elements a reduction combines into one.
Size reduced_count(const Shape& sizes, const DimSet& dims);

}  // namespace framejit::ir
