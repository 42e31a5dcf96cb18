#include "guards/sizes.h"

#include <c10/util/SmallVector.h>

namespace framejit::guards {

std::optional<int64_t> SizeCheck::evaluate(const int64_t* symbols) const {
  c10::SmallVector<int64_t, 64> slots;
  slots.resize_for_overwrite(program_.slot_count());
  if (!program_.run(symbols, slots.data())) return std::nullopt;
  return slots[slot_];
}

bool SizeCheck::holds(const SizeCheck* check, const int64_t* symbols) {
  const std::optional<int64_t> value = check->evaluate(symbols);
  return value && check->condition_.holds_for(*value);
}

PyObject* SizeCheck::box(const SizeCheck* check, const int64_t* symbols) {
  const std::optional<int64_t> value = check->evaluate(symbols);
  return value ? PyLong_FromLongLong(*value) : nullptr;
}

bool bind_symbol(PyObject* number, int64_t sign, int64_t least, int64_t* symbol) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
  return overflow == 0 && !__builtin_mul_overflow(value, sign, symbol) && *symbol >= least;
}

}  // namespace framejit::guards
