// Computes with plain values: once, while recording, unless one of them varies.
#include <algorithm>

#include "tracer/cpython/interrupts.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

constexpr int kDeepestNesting = 16;

PyRef freeze_nested(Tracer& t, Value value, int depth) {
  PyObject* object = value.object;
  if (is_plain(object)) return t.values.keep_varying(value) ? PyRef{} : PyRef::borrow(object);
  if (is_enum_member(object) && (PyLong_Check(object) || PyUnicode_Check(object))) {
    t.values.guard_type(value);
    t.values.guard_identity(value);
    return PyRef::borrow(object);
  }
  if (depth > kDeepestNesting) return {};
  const bool is_set = PySet_CheckExact(object);
  if (!is_list_or_tuple(value) && !is_set && !PySlice_Check(object)) return {};
  t.values.guard_type(value);
  Values parts;
  if (PySlice_Check(object)) {
    parts = t.heap.slice_bounds(value);
  } else {
    parts = is_set ? t.heap.keys(value) : t.heap.items(value);
  }
  PyRef copies = PyRef::check(PyList_New(0));
  bool is_immutable = true;
  for (const Value part : parts) {
    const PyRef frozen = freeze_nested(t, part, depth + 1);
    if (!frozen) return {};
    is_immutable = is_immutable && frozen.get() == part.object;
    if (PyList_Append(copies.get(), frozen.get()) < 0) throw PythonError();
  }
  if (PyList_Check(object)) return copies;
  if (is_set) return PyRef::check(PyObject_CallOneArg(known_object("natives.clone_set"), object));
  if (is_immutable) return PyRef::borrow(object);
  return PyTuple_CheckExact(object) ? PyRef::check(PyList_AsTuple(copies.get())) : PyRef{};
}

void guard_type_expression(Tracer& t, Value value, int depth) {
  if (is_plain(value.object)) return t.values.specialize(value);
  if (is_list_or_tuple(value) && depth < kDeepestNesting) {
    t.values.guard_type(value);
    for (const Value item : t.heap.items(value)) guard_type_expression(t, item, depth + 1);
    return;
  }
  const auto is_instance = [&](PyObject* type) {
    return PyObject_TypeCheck(value.object, as_type(type));
  };
  if (std::ranges::none_of(items_of(known_object("TYPE_EXPRESSIONS")), is_instance)) {
    throw Decline{"it is passed " + label_of(value.object)};
  }
  t.values.guard_identity(value);
}

// A test that is repeated on the same values is decided once, so a loop does not seem to branch on
// data when it only asks about a setting. Any other result is a new object each time.
Builder::Reuse reuse_of(Value callee, const Arguments& arguments) {
  const PyRef result = arguments.ask(callee.object);
  dismiss_error();
  return result && PyBool_Check(result.get()) ? Builder::Reuse::kUntilSettingsChange
                                              : Builder::Reuse::kNever;
}

}  // namespace

PyRef freeze(Tracer& t, Value value) { return freeze_nested(t, value, 0); }

Value thaw(Tracer& t, PyObject* object) {
  if (is_deeply_plain(object)) return t.values.constant(object);
  if (PySet_CheckExact(object)) return t.heap.clone_set(t.values.constant(object));
  if (!PyList_CheckExact(object) && !PyTuple_CheckExact(object)) {
    throw Decline{"its result is not a plain value"};
  }
  Values items;
  for (PyObject* item : items_of(object)) items.push_back(thaw(t, item));
  return PyList_Check(object) ? t.heap.new_list(items) : t.heap.new_tuple(items);
}

Value fold(Tracer& t, Value callee, const Arguments& arguments) {
  std::vector<PyRef> copies;
  Arguments frozen = arguments;
  bool varies = false;
  for (Value& argument : frozen.values) {
    if (is_plain(argument.object) && t.values.keep_varying(argument)) {
      varies = true;
      continue;
    }
    copies.push_back(freeze(t, argument));
    if (!copies.back()) return {};
    argument = {ir::kNoValue, copies.back().get()};
  }
  if (varies) {
    if (const Value size = compute_with_sizes(t, callee, arguments)) return size;
    for (Value& argument : frozen.values) {
      if (argument.id == ir::kNoValue) argument = t.values.constant(argument.object);
    }
    const Value result = t.values.query(callee, frozen, reuse_of(callee, frozen));
    t.values.mark_derived(result, frozen.values);
    note_integer_arithmetic(t, result, callee, frozen);
    return result;
  }
  if (const PyRef result = frozen.ask(callee.object)) {
    // `str(text) is text`, whichever equal object `text` is in another run.
    const bool is_first = arguments.size() > 0 && result.get() == arguments[0].object;
    return is_first && is_plain(result.get()) ? arguments[0] : thaw(t, result.get());
  }
  dismiss_error();
  return run_residual(t, {callee, arguments, Reach::kNothing, "it raises"});
}

Value fold_type_expression(Tracer& t, Value callee, const Arguments& arguments) {
  for (const Value argument : arguments.values) guard_type_expression(t, argument, 0);
  return t.values.constant(arguments.pass_or_decline(callee.object));
}

Py_ssize_t constant_index(Tracer& t, Value value) {
  if (!PyLong_CheckExact(value.object) && !PyBool_Check(value.object)) {
    throw Decline{"its index is not an int"};
  }
  t.values.specialize(value);
  return PyNumber_AsSsize_t(value.object, nullptr);
}

}  // namespace framejit::tracer
