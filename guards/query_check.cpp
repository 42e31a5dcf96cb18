// A query and the guards on its answer. C functions are called without Python's call protocol.
#include <array>

#include "guards/merged_check.h"
#include "tracer/cpython/interrupts.h"
#include "tracer/cpython/layout.h"

namespace framejit::guards {
namespace {

using Arguments = std::span<PyObject* const>;

// `call` gives a new reference, or null with an error set.
template <class Call>
class QueryCheck final : public MergedCheck {
 public:
  QueryCheck(const QueryShape& shape, Call call)
      : call_(call), count_(shape.arguments.size()), expectation_(shape.expectation) {
    std::ranges::copy(shape.arguments, constants_.begin());
  }

  int32_t run(int32_t* places, PyObject** registers) const override {
    std::array arguments = constants_;
    const int32_t* place = places;
    for (size_t index = 0; index < count_; ++index) {
      if (arguments[index] == nullptr) arguments[index] = registers[*++place];
    }
    const auto ask = [&] { return PyRef::steal(call_(Arguments(arguments.data(), count_))); };
    PyObject* answer = registers[places[0]] = call_past_signals(ask).release();
    if (answer != nullptr) return expectation_.check(answer);
    dismiss_error();
    return 0;
  }

 private:
  Call call_;
  size_t count_;
  std::array<PyObject*, QueryShape::kMostArguments> constants_{};
  Expectation expectation_;
};

template <class Call>
std::unique_ptr<MergedCheck> calling(const QueryShape& shape, Call call) {
  return std::make_unique<QueryCheck<Call>>(shape, call);
}

PyObject* call_generally(PyObject* callee, Arguments arguments) {
  return PyObject_Vectorcall(callee, arguments.data(), arguments.size(), nullptr);
}

bool is_named(PyObject* slot_wrapper, const char* name) {
  return PyUnicode_CompareWithASCIIString(PyDescr_NAME(slot_wrapper), name) == 0;
}

// The descriptor, if the callee is the `__get__` of an attribute that C computes.
const PyGetSetDescrObject* attribute_read_by(PyObject* callee) {
  const PyRef bound_slot = PyRef::check(PyObject_GetAttrString(Py_None, "__repr__"));
  if (!Py_IS_TYPE(callee, Py_TYPE(bound_slot.get())) ||
      !is_named(field_at(callee, cpython::kSlotWrapperDescriptor), "__get__"))
    return nullptr;
  PyObject* self = field_at(callee, cpython::kSlotWrapperSelf);
  const auto* attribute = reinterpret_cast<PyGetSetDescrObject*>(self);
  return Py_IS_TYPE(self, &PyGetSetDescr_Type) && attribute->d_getset->get != nullptr ? attribute
                                                                                      : nullptr;
}

}  // namespace

std::unique_ptr<MergedCheck> make_check(const QueryShape& shape) {
  PyObject* callee = shape.callee;
  const bool has_one = shape.arguments.size() == 1;
  if (PyCFunction_CheckExact(callee)) {
    PyObject* self = PyCFunction_GET_SELF(callee);
    const PyCFunction function = PyCFunction_GET_FUNCTION(callee);
    if (PyCFunction_GET_FLAGS(callee) == METH_O && has_one)
      return calling(shape, [=](Arguments a) { return function(self, a[0]); });
    if (PyCFunction_GET_FLAGS(callee) == METH_FASTCALL) {
      using Fast = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t);
      const auto fast = reinterpret_cast<Fast>(reinterpret_cast<void*>(function));
      return calling(shape, [=](Arguments a) { return fast(self, a.data(), std::ssize(a)); });
    }
  }
  if (const auto* attribute = attribute_read_by(callee); attribute != nullptr && has_one) {
    return calling(shape, [=](Arguments a) {
      if (PyObject_TypeCheck(a[0], PyDescr_TYPE(attribute)) == 0 || a[0] == Py_None)
        return call_generally(callee, a);
      return attribute->d_getset->get(a[0], attribute->d_getset->closure);
    });
  }
  if (Py_IS_TYPE(callee, &PyWrapperDescr_Type) && is_named(callee, "__len__") && has_one) {
    const auto length =
        reinterpret_cast<lenfunc>(reinterpret_cast<PyWrapperDescrObject*>(callee)->d_wrapped);
    return calling(shape, [=](Arguments a) {
      if (PyObject_TypeCheck(a[0], PyDescr_TYPE(callee)) == 0) return call_generally(callee, a);
      const Py_ssize_t count = length(a[0]);
      return count < 0 ? nullptr : PyLong_FromSsize_t(count);
    });
  }
  return calling(shape, [=](Arguments a) { return call_generally(callee, a); });
}

}  // namespace framejit::guards
