// The methods of lists and tuples that are not written as stand-ins.
#include <algorithm>

#include "tracer/cpython/layout.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

struct Range {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 1;
  Py_ssize_t count = 0;
};

Range constant_range(Tracer& t, Value slice, Value sequence) {
  t.values.guard_type(slice);
  const Values bounds = t.heap.slice_bounds(slice);
  for (const Value& bound : bounds) {
    if (bound.object == Py_None) {
      t.values.specialize(bound);
    } else if (PyLong_CheckExact(bound.object) && t.values.has_many_values(bound)) {
      throw Decline{"its slice varies"};
    } else if (constant_index(t, bound) == 0 && &bound == &bounds.back()) {
      throw Decline{"it raises"};
    }
  }
  Range range;
  if (PySlice_Unpack(slice.object, &range.start, &range.stop, &range.step) < 0) throw PythonError();
  range.count = PySlice_AdjustIndices(t.heap.size(sequence), &range.start, &range.stop, range.step);
  return range;
}

std::optional<Py_ssize_t> position_in(Tracer& t, Value sequence, Value index) {
  const Py_ssize_t written = constant_index(t, index);
  const Py_ssize_t size = t.heap.size(sequence);
  if (written < -size || written >= size) return std::nullopt;
  return written < 0 ? written + size : written;
}

Py_ssize_t existing_position(Tracer& t, Value sequence, Value index) {
  if (const auto position = position_in(t, sequence, index)) return *position;
  throw Decline{"it raises"};
}

Value new_like(Tracer& t, Value sequence, const Values& items) {
  return PyList_Check(sequence.object) ? t.heap.new_list(items) : t.heap.new_tuple(items);
}

Outcome model_getitem(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  if (PyLong_CheckExact(a[1].object) && !t.values.is_fresh(a[0]) &&
      (t.heap.has_unsteady_size(a[0]) || t.values.keep_varying(a[1]))) {
    t.values.guard_type(a[1]);
    t.heap.prepare_query(a[0]);
    const Value item = t.values.query(callee, a, Builder::Reuse::kNever);
    if (t.values.is_varying(a[0]) || (t.values.is_varying(a[1]) && is_number(item)))
      t.values.mark_varying(item);
    return item;
  }
  if (PyLong_CheckExact(a[1].object) && t.values.has_many_values(a[1]))
    throw Decline{"its index varies"};
  if (PySlice_Check(a[1].object) && t.heap.has_many_sizes(a[0])) throw Decline{"its length varies"};
  if (!PySlice_Check(a[1].object)) {
    if (const auto position = position_in(t, a[0], a[1])) return t.heap.item(a[0], *position);
    raise_new(t, PyExc_IndexError,
              std::string(PyList_Check(a[0].object) ? "list" : "tuple") + " index out of range");
  }
  const Range range = constant_range(t, a[1], a[0]);
  if (PyTuple_CheckExact(a[0].object) && range.step == 1 && range.count == Py_SIZE(a[0].object)) {
    return a[0];
  }
  Values items;
  for (Py_ssize_t taken = 0; taken < range.count; ++taken) {
    items.push_back(t.heap.item(a[0], range.start + (taken * range.step)));
  }
  return new_like(t, a[0], items);
}

// Sets, or with two arguments deletes, an item or a slice.
Outcome model_setitem(Tracer& t, Value callee, const Arguments& a) {
  const bool is_set = is_known(callee.object, "list.__setitem__");
  a.expect(is_set ? 3 : 2);
  if (!PySlice_Check(a[1].object)) {
    const Py_ssize_t position = existing_position(t, a[0], a[1]);
    t.heap.replace_items(a[0], position, position + 1, is_set ? Values{a[2]} : Values{});
    return t.values.none();
  }
  const Range range = constant_range(t, a[1], a[0]);
  if (is_set) t.values.guard_type(a[2]);
  if (range.step != 1 || (is_set && !is_list_or_tuple(a[2]))) throw Decline{"the slice is unusual"};
  t.heap.replace_items(a[0], range.start, range.start + range.count,
                       is_set ? t.heap.items(a[2]) : Values{});
  return t.values.none();
}

Outcome model_length(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(1);
  return t.heap.length(a[0]);
}

Outcome model_append(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  t.heap.append(a[0], a[1]);
  return t.values.none();
}

Outcome model_extend(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  t.values.guard_type(a[1]);
  if (!is_list_or_tuple(a[1])) {
    const auto runs_python = [&](const char* name) {
      PyObject* method = find_special(t, a[1], name);
      return method != nullptr && !is_listed(as_object(Py_TYPE(method)), "C_DESCRIPTOR_TYPES");
    };
    const bool shows_hint = runs_python("__len__") || runs_python("__length_hint__");
    return stand_in(t, shows_hint ? "standins.extend_after_hint" : "standins.extend", a);
  }
  if (t.heap.has_many_sizes(a[1])) throw Decline{"the length varies"};
  for (const Value item : t.heap.items(a[1])) t.heap.append(a[0], item);
  return t.values.none();
}

Outcome model_insert(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(3);
  const Py_ssize_t size = t.heap.size(a[0]);
  const Py_ssize_t written = constant_index(t, a[1]);
  if (written == PY_SSIZE_T_MAX || written == PY_SSIZE_T_MIN) throw Decline{"it may raise"};
  const Py_ssize_t position =
      std::clamp<Py_ssize_t>(written < 0 ? written + size : written, 0, size);
  t.heap.replace_items(a[0], position, position, {a[2]});
  return t.values.none();
}

Outcome model_pop(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(1, 2);
  if (t.heap.has_unsteady_size(a[0])) throw Decline{"the list's size varies"};
  const Py_ssize_t position =
      existing_position(t, a[0], a.size() == 2 ? a[1] : t.values.integer(-1));
  const Value item = t.heap.item(a[0], position);
  t.heap.replace_items(a[0], position, position + 1, {});
  return item;
}

Outcome model_concatenate(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  t.values.guard_type(a[1]);
  if (PyList_Check(a[0].object) ? !PyList_Check(a[1].object) : !PyTuple_Check(a[1].object)) {
    throw Decline{"it raises"};
  }
  return new_like(t, a[0], Arguments(t.heap.items(a[1])).after(t.heap.items(a[0])).values);
}

Outcome model_repeat(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  if (t.values.is_varying(a[1])) throw Decline{"its count varies"};
  const Py_ssize_t count = constant_index(t, a[1]);
  if (count == 1 && PyTuple_CheckExact(a[0].object)) return a[0];
  const Values once = t.heap.items(a[0]);
  if (count > kLargestSequence / std::max<Py_ssize_t>(1, std::ssize(once)))
    throw Decline{"it is long"};
  Values items;
  for (Py_ssize_t done = 0; done < count; ++done)
    items.insert(items.end(), once.begin(), once.end());
  return new_like(t, a[0], items);
}

// Methods that compare items: folded if all are plain, and otherwise spelt out in Python.
Outcome model_search(Tracer& t, Value callee, const Arguments& a) {
  if (const Value result = fold(t, callee, a)) return result;
  a.expect(2);
  PyObject* function = PyDict_GetItem(known_object("SEARCHES"), PyDescr_NAME(callee.object));
  const Value base = t.values.constant(as_object(PyDescr_TYPE(callee.object)));
  return inline_call(t, t.values.constant(function), a.after({base}));
}

}  // namespace

void add_sequence_models(Rules& rules) {
  rules.add("list.__getitem__, tuple.__getitem__", model_getitem);
  rules.add("list.__setitem__, list.__delitem__", model_setitem);
  rules.add("list.__len__, tuple.__len__, dict.__len__, set.__len__", model_length);
  rules.add("list.append", model_append);
  rules.add("list.extend", model_extend);
  rules.add("list.insert", model_insert);
  rules.add("list.pop", model_pop);
  rules.add("list.__add__, tuple.__add__", model_concatenate);
  rules.add("list.__mul__, list.__rmul__, tuple.__mul__, tuple.__rmul__", model_repeat);
  rules.add("tuple(vars(base)[name] for base in (list, tuple) for name in SEARCHES)", model_search);
}

}  // namespace framejit::tracer
