#include "tracer/arguments.h"

#include "tracer/cpython/interrupts.h"

namespace framejit::tracer {

Arguments Arguments::after(const Values& leading) const {
  Arguments result = *this;
  result.values.insert(result.values.begin(), leading.begin(), leading.end());
  return result;
}

Arguments Arguments::without_first() const {
  return Arguments(Values(values.begin() + 1, values.end()), keywords);
}

void Arguments::expect(size_t least, size_t most) const {
  if (positional() != size() || size() < least || size() > most) {
    throw Decline{"these arguments are not modelled"};
  }
}

PyRef Arguments::pass_to(PyObject* callee) const {
  std::vector<PyObject*> objects;
  objects.reserve(size());
  for (const Value value : values) objects.push_back(value.object);
  return PyRef::steal(PyObject_Vectorcall(callee, objects.data(), positional(), keywords));
}

PyRef Arguments::ask(PyObject* callee) const {
  return call_past_signals([&] { return pass_to(callee); });
}

PyRef Arguments::pass_or_decline(PyObject* callee) const {
  if (PyRef result = pass_to(callee)) return result;
  dismiss_error();
  throw Decline{"it raises"};
}

}  // namespace framejit::tracer
