// What Python keeps for each thread: context variables, thread-locals and the handled exception.
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

// The variable's value, or the empty marker. It is always read before it is first written.
Value context_value(Tracer& t, Value variable) {
  t.heap.note_read(variable, kContextValue);
  Value value = t.heap.remembered(variable, kContextValue);
  if (!value) {
    value = t.values.query(t.values.known("ContextVar.get"), {variable, t.values.or_empty({})});
    t.heap.remember(variable, kContextValue, value);
  }
  return value;
}

Outcome model_context_get(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1, 2);
  const Value value = context_value(t, a[0]);
  if (!t.values.is_same_object(value, t.values.or_empty({}))) return value;
  if (a.size() == 2) return a[1];
  return t.values.query(t.values.known("RUN_IN_EMPTY_CONTEXT"), {callee, a[0]});
}

Outcome model_context_set(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  const Value previous = context_value(t, a[0]);
  const Value token = t.values.write(callee, a);
  t.heap.remember(token, kContextValue, previous);
  t.heap.remember(token, kTokenVariable, a[0]);
  t.heap.note_write(a[0], kContextValue, a[1]);
  return token;
}

Outcome model_context_reset(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  if (!t.values.is_fresh(a[1]) || t.heap.remembered(a[1], kTokenVariable) != a[0]) {
    throw Decline{"the token was not made in this trace, or has escaped"};
  }
  t.values.write(callee, a);
  t.heap.note_write(a[0], kContextValue, t.heap.remembered(a[1], kContextValue));
  return t.values.none();
}

// This thread's attributes.
Value thread_local_dict(Tracer& t, Value local) {
  if (!is_known(find_special(t, local, "__init__"), "object.__init__"))
    throw Decline{"a thread's first use of it runs __init__"};
  const Value dict = t.values.query(t.values.known("threading.local.__getattribute__"),
                                    {local, t.values.constant(intern("__dict__"))});
  t.values.guard_type(dict);
  return dict;
}

Outcome model_thread_local_get(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  const Value name = constant_name(t, a[1]);
  const Value dict = thread_local_dict(t, a[0]);
  return name.object == intern("__dict__") ? dict : get_attribute_with_dict(t, a[0], name, dict);
}

Outcome model_thread_local_set(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(3);
  const Value name = constant_name(t, a[1]);
  const Value inherited = class_attribute(t, a[0].type(), name.object);
  if (name.object == intern("__dict__") ||
      (inherited && t.values.guard_type(inherited)->tp_descr_set != nullptr)) {
    throw Decline{"a descriptor sets it"};
  }
  t.heap.insert(thread_local_dict(t, a[0]), name, a[2]);
  return t.values.none();
}

// `sys.exception` and `sys.exc_info`.
Outcome model_handled_exception(Tracer& t, Value callee, const Arguments& a) {
  a.expect(0);
  const Value handled = t.frames.handled();
  if (!handled) return t.values.query(callee, a);
  if (is_known(callee.object, "sys.exception")) return handled;
  const Value type = t.heap.type_of(handled);
  return t.heap.new_tuple(
      {type, handled, t.values.read_late(t.values.known("natives.traceback_of"), {handled})});
}

}  // namespace

void add_thread_state_models(Rules& rules) {
  rules.add("ContextVar.get", model_context_get);
  rules.add("ContextVar.set", model_context_set);
  rules.add("ContextVar.reset", model_context_reset);
  rules.add("threading.local.__getattribute__", model_thread_local_get);
  rules.add("threading.local.__setattr__", model_thread_local_set);
  rules.add("sys.exception, sys.exc_info", model_handled_exception);
}

}  // namespace framejit::tracer
