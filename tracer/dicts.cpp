// The methods of dicts, their views and sets that are not written as stand-ins.
#include <algorithm>

#include "tracer/cpython/layout.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

using Step = Iteration::Kind;

// An OrderedDict keeps a second record of its keys, which dict's own methods would bypass.
void expect_own_method(Value callee, Value table) {
  if (PyODict_Check(table.object) != (PyDescr_TYPE(callee.object) == &PyODict_Type)) {
    throw Decline{"it treats an OrderedDict as a dict"};
  }
}

// A key that is new on most calls is better left to the dict itself.
bool has_unsteady_key(Tracer& t, const Arguments& a) {
  return PyUnicode_CheckExact(a[1].object) &&
         ((t.values.is_varying(a[1]) && !t.values.is_fresh(a[0])) ||
          t.values.has_many_values(a[1]));
}

void expect_steady_key(Tracer& t, const Arguments& a) {
  if (has_unsteady_key(t, a)) throw Decline{"its key varies"};
}

Outcome model_getitem(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  const auto needs_real_lookup = [&] {
    return has_unsteady_key(t, a) ||
           (PyWeakref_CheckRefExact(a[1].object) && t.heap.is_inert_key(a[1]));
  };
  if (!t.values.is_fresh(a[0]) && needs_real_lookup() && !find_special(t, a[0], "__missing__")) {
    t.values.guard_type(a[1]);
    t.heap.prepare_query(a[0]);
    return t.values.query(callee, a, Builder::Reuse::kNever);
  }
  expect_steady_key(t, a);
  if (const Value value = t.heap.find(a[0], a[1])) return value;
  if (find_special(t, a[0], "__missing__")) return call_special(t, a[0], "__missing__", {a[1]});
  raise_new(t, PyExc_KeyError, {a[1]});
}

Outcome model_get(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2, 3);
  expect_steady_key(t, a);
  if (const Value value = t.heap.find(a[0], a[1])) return value;
  return a.size() == 3 ? a[2] : t.values.none();
}

Outcome model_contains(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  expect_steady_key(t, a);
  return t.values.boolean(static_cast<bool>(t.heap.find(a[0], a[1])));
}

Outcome model_setitem(Tracer& t, Value callee, const Arguments& a) {
  a.expect(3);
  expect_steady_key(t, a);
  expect_own_method(callee, a[0]);
  t.heap.insert(a[0], a[1], a[2]);
  return t.values.none();
}

Outcome model_setdefault(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2, 3);
  expect_steady_key(t, a);
  expect_own_method(callee, a[0]);
  if (const Value value = t.heap.find(a[0], a[1])) return value;
  const Value value = a.size() == 3 ? a[2] : t.values.none();
  t.heap.insert(a[0], a[1], value);
  return value;
}

// As in `type(x) in IMMUTABLE_TYPES`.
Outcome model_frozen_contains(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  if (const Value answer = fold(t, callee, a)) return answer;
  const auto is_inert = [](PyObject* member) {
    return PyType_CheckExact(member) || is_plain(member);
  };
  if (!PyFrozenSet_CheckExact(a[0].object) ||
      !std::ranges::all_of(items_of(PyRef::check(PySequence_Tuple(a[0].object)).get()), is_inert) ||
      !t.heap.is_inert_key(a[1])) {
    throw Decline{"it may call a __hash__ or __eq__"};
  }
  t.values.guard_identity(a[0]);
  return t.values.query(callee, a);
}

Outcome model_add(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  expect_steady_key(t, a);
  t.heap.insert(a[0], a[1], a[1]);
  return t.values.none();
}

Outcome model_set_update(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1, 2);
  if (is_known(callee.object, "set.__init__") && !t.heap.keys(a[0]).empty()) {
    throw Decline{"it empties the set"};
  }
  if (a.size() == 1) return t.values.none();
  t.values.guard_type(a[1]);
  PyObject* source = a[1].object;
  if (!PyAnySet_Check(source) && !PyDict_CheckExact(source))
    return stand_in(t, "standins.set_update", a);
  // These are merged whole, which sizes the table at once and hashes nothing again.
  PyRef members = freeze(t, PyDict_Check(source) ? t.heap.new_tuple(t.heap.keys(a[1])) : a[1]);
  if (members && PyDict_Check(source))
    members = PyRef::check(PyObject_CallOneArg(known_object("dict.fromkeys"), members.get()));
  if (members) {
    t.heap.merge_into_set(a[0], t.values.constant(members));
    return t.values.none();
  }
  if (PyFrozenSet_Check(source)) throw Decline{"it is passed a frozenset of objects"};
  const Values keys = t.heap.keys(a[1]);
  if (std::ranges::all_of(keys, [](Value key) { return is_deeply_plain(key.object); }))
    throw Decline{"its members vary"};
  // Their order depends on addresses in any case.
  return stand_in(t, "standins.set_update", {a[0], t.heap.new_tuple(keys)});
}

Outcome model_remove(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  expect_steady_key(t, a);
  expect_own_method(callee, a[0]);
  if (!t.heap.find(a[0], a[1])) raise_new(t, PyExc_KeyError, {a[1]});
  t.heap.erase(a[0], a[1]);
  return t.values.none();
}

Outcome model_pop(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2, 3);
  expect_steady_key(t, a);
  expect_own_method(callee, a[0]);
  const Value value = t.heap.find(a[0], a[1]);
  if (!value && a.size() == 2) raise_new(t, PyExc_KeyError, {a[1]});
  if (!value) return a[2];
  t.heap.erase(a[0], a[1]);
  return value;
}

Outcome model_move_to_end(Tracer& t, Value /*callee*/, const Arguments& a) {
  if (a.positional() < 2 || a.size() > 3) throw Decline{"these arguments are not modelled"};
  if (a.size() > a.positional() && utf8(items_of(a.keywords)[0]) != "last")
    throw Decline{"it raises"};
  const bool to_the_back = a.size() == 2 || constant_index(t, a[2]) != 0;
  t.heap.keys(a[0]);
  if (!t.heap.find(a[0], a[1])) raise_new(t, PyExc_KeyError, {a[1]});
  t.heap.move_to_end(a[0], a[1], to_the_back);
  return t.values.none();
}

Outcome model_keys_of(Tracer& t, Value /*callee*/, const Arguments& a) {
  t.values.guard_type(a[0]);
  return t.heap.new_tuple(ordered_keys(t, a[0]));
}

Outcome model_view(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  expect_own_method(callee, a[0]);
  const Value view = t.values.allocate(callee, a);
  t.heap.remember_fixed(view, kViewedDict, a[0]);
  return view;
}

Value viewed_dict(Tracer& t, Value view) {
  const Value dict = t.heap.remembered(view, kViewedDict);
  if (!dict) throw Decline{"the view was not made in this trace"};
  return dict;
}

Outcome model_table_iter(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  PyObject* object = a[0].object;
  const bool is_view = !PyDict_Check(object) && !PySet_Check(object);
  const Value table = is_view ? viewed_dict(t, a[0]) : a[0];
  if (!is_view) expect_own_method(callee, table);
  if (t.heap.has_many_key_sets(table)) return iterator_of_varying_length(t, callee, a);
  Step kind = Step::kKeys;
  if (PyDictValues_Check(object)) kind = Step::kValues;
  if (PyDictItems_Check(object)) kind = Step::kItems;
  Iteration iteration{kind, table, ordered_keys(t, table)};
  if (PyDescr_NAME(callee.object) == intern("__reversed__")) {
    iteration.index = std::ssize(iteration.parts) - 1;
    iteration.step = -1;
  }
  return new_iterator(t, callee, a, std::move(iteration));
}

Outcome model_view_length(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(1);
  return t.heap.length(viewed_dict(t, a[0]));
}

Outcome model_keys_contain(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  return model_contains(t, callee, {viewed_dict(t, a[0]), a[1]});
}

Outcome model_proxy_method(Tracer& t, Value callee, const Arguments& a) {
  const Value mapping = t.heap.fixed_field(a[0], cpython::kProxiedMapping);
  const Value name = t.values.constant(PyDescr_NAME(callee.object));
  return stand_in(t, "standins.call_method", a.without_first().after({mapping, name}));
}

}  // namespace

Values ordered_keys(Tracer& t, Value table) {
  Values keys = t.heap.keys(table);
  if (PyDict_Check(table.object) || keys.size() < 2) return keys;
  // A set's order follows from its history and its keys' hashes, so it repeats if those are values.
  if (!std::ranges::all_of(keys, [&](Value key) { return static_cast<bool>(freeze(t, key)); })) {
    throw Decline{"the set's order depends on addresses"};
  }
  const PyRef real = Arguments{table}.pass_to(known_object("natives.keys_of"));
  if (!real) throw PythonError();
  keys.clear();
  for (PyObject* key : items_of(real.get())) keys.push_back(thaw(t, key));
  return keys;
}

void add_dict_models(Rules& rules) {
  rules.add("dict.__getitem__", model_getitem);
  rules.add("dict.get", model_get);
  rules.add("dict.__contains__, set.__contains__", model_contains);
  rules.add("dict.__setitem__, OrderedDict.__setitem__", model_setitem);
  rules.add("dict.setdefault", model_setdefault);
  rules.add("frozenset.__contains__", model_frozen_contains);
  rules.add("set.add", model_add);
  rules.add("set.__init__, set.update", model_set_update);
  rules.add("dict.__delitem__, OrderedDict.__delitem__, set.remove", model_remove);
  rules.add("dict.pop, OrderedDict.pop", model_pop);
  rules.add("OrderedDict.move_to_end", model_move_to_end);
  rules.add("natives.keys_of", model_keys_of);
  rules.add("DICT_VIEWS", model_view);
  rules.add("TABLE_ITERATION", model_table_iter);
  rules.add("VIEW_LENGTHS", model_view_length);
  rules.add("type({}.keys()).__contains__", model_keys_contain);
  rules.add("PROXY_METHODS", model_proxy_method);
}

}  // namespace framejit::tracer
