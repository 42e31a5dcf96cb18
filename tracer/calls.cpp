// Decides how each call is traced.
#include "guards/function_modes.h"
#include "guards/tensors.h"
#include "tracer/cpython/layout.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

// Models call one another without entering a frame, and objects can send them round in a circle.
class Nesting {
 public:
  explicit Nesting(int& depth) : depth_(depth) {
    if (depth_ == kDeepest) throw Decline{"it forwards the call too many times"};
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  static constexpr int kDeepest = 64;
  int& depth_;
};

Outcome apply_rule(Tracer& t, const Rule& rule, Value callee, const Arguments& arguments) {
  const auto residual = [&](Reach reach, const char* reason, bool shows_locals = false) {
    return run_residual(t, {callee, arguments, reach, reason, shows_locals});
  };
  switch (rule.kind) {
    case Kind::kModelled:
      return rule.model(t, callee, arguments);
    case Kind::kStandIn:
      return inline_call(t, t.values.constant(rule.stand_in), arguments);
    case Kind::kPure:
      if (const Value result = fold(t, callee, arguments)) return result;
      throw Decline{"its arguments are not plain values"};
    case Kind::kQuery:
      return t.values.query(callee, arguments);
    case Kind::kThreadConstant:
      t.values.guard_thread_state();
      if (const Value result = fold(t, callee, arguments)) return result;
      throw Decline{"its arguments are not plain values"};
    case Kind::kHarmless:
      if (arguments.size() > 0 && guards::is_tensor(arguments[0].object))
        expect_no_interception(t, arguments[0]);
      return residual(Reach::kNothing, "its result is only known at run time");
    case Kind::kSetting:
      return residual(Reach::kSettings, "it changes the thread's settings");
    case Kind::kOpaque:
      return residual(Reach::kAnything, "it is not traced into");
    case Kind::kShowsLocals:
      return residual(Reach::kAnything, "it inspects the call stack", true);
    case Kind::kSeesLifetimes:
      // A trace holds on to what it has seen. The next one starts with only what the frames hold.
      if (t.steps > 1 && !t.values.has_instruction_acted()) {
        t.frames.top() = t.frames.top_before_instruction();
        throw Jump{};
      }
      return residual(Reach::kAnything, "it looks for objects that are no longer in use");
    case Kind::kNeedsFrame:
      throw GiveUp{label_of(callee.object) + "() needs a real frame"};
    default:
      return call_torch(t, rule.kind, callee, arguments);
  }
}

bool is_torch_operator(PyObject* function) {
  PyObject* module = reinterpret_cast<PyCFunctionObject*>(function)->m_module;
  return module != nullptr && PyUnicode_Check(module) && utf8(module).starts_with("torch._ops");
}

// What `torch.compiler.disable` or `torch.compile` made of a function. `functools.wraps` copies the
// mark to further wrappers, and those with which torch keeps Dynamo out of itself wrap nothing.
bool is_dynamo_wrapper(PyObject* function) {
  PyObject* attributes = reinterpret_cast<PyFunctionObject*>(function)->func_dict;
  if (attributes == nullptr || PyDict_GetItem(attributes, intern("__wrapped__")) == nullptr)
    return false;
  PyObject* mark = PyDict_GetItem(attributes, intern("_torchdynamo_wrapper_id"));
  return mark != nullptr && PyLong_CheckExact(mark) && PyLong_AsVoidPtr(mark) == function;
}

// A C method, unbound.
Outcome call_descriptor(Tracer& t, Value callee, const Arguments& arguments) {
  t.values.guard_identity(callee);
  PyTypeObject* owner = PyDescr_TYPE(callee.object);
  if (arguments.positional() == 0 ||
      PyType_IsSubtype(t.values.guard_type(arguments[0]), owner) == 0) {
    throw Decline{"it is called on the wrong type"};
  }
  if (const Rule* rule = Rules::instance().find(callee.object)) {
    return apply_rule(t, *rule, callee, arguments);
  }
  PyObject* name = PyDescr_NAME(callee.object);
  if (Py_IS_TYPE(callee.object, &PyWrapperDescr_Type)) {
    const void* slot = reinterpret_cast<PyWrapperDescrObject*>(callee.object)->d_wrapped;
    if (slot == reinterpret_cast<void*>(PyObject_GenericGetAttr)) {
      return get_generic_attribute(t, callee, arguments);
    }
    if (slot == reinterpret_cast<void*>(PyObject_GenericSetAttr)) {
      arguments.expect(name == intern("__setattr__") ? 3 : 2);
      return set_generic_attribute(t, callee, arguments);
    }
  }
  if (is_plain_type(owner) && (name == intern("__iter__") || name == intern("__reversed__"))) {
    return iterate_constant(t, callee, arguments);
  }
  if (is_plain_type(owner)) return apply_rule(t, {Kind::kPure}, callee, arguments);
  throw Decline{"it is written in C"};
}

Outcome call_builtin(Tracer& t, Value callee, const Arguments& arguments) {
  if (const Rule* rule = Rules::instance().find(callee.object)) {
    t.values.guard_identity(callee);
    return apply_rule(t, *rule, callee, arguments);
  }
  if (is_torch_operator(callee.object)) {
    t.values.guard_identity(callee);
    t.values.guard_thread_state();
    // A mode calls it again from Python, which may go round the dispatcher.
    if (guards::has_function_modes()) throw Decline{"a torch function mode is active"};
    return call_torch(t, Kind::kTensorOperation, callee, arguments);
  }
  Value descriptor = t.heap.remembered(callee, kBoundDescriptor);
  if (!descriptor) {
    const Value descriptor_of = t.values.known("natives.descriptor_of");
    if (Arguments{callee}.pass_to(descriptor_of.object).get() == Py_None) {
      throw Decline{"it is written in C"};
    }
    t.values.guard_type(callee);
    descriptor = t.values.query(descriptor_of, {callee});
  }
  return call(t, descriptor, arguments.after({t.heap.fixed_field(callee, cpython::kBuiltinSelf)}));
}

Outcome call_bound(Tracer& t, Value callee, const Arguments& arguments, Py_ssize_t function_offset,
                   Py_ssize_t self_offset) {
  t.values.guard_type(callee);
  const Value function = t.heap.fixed_field(callee, function_offset);
  return call(t, function, arguments.after({t.heap.fixed_field(callee, self_offset)}));
}

Outcome trace_call(Tracer& t, Value callee, const Arguments& arguments) {
  PyObject* object = callee.object;
  if (PyMethod_Check(object)) {
    return call_bound(t, callee, arguments, cpython::kMethodFunction, cpython::kMethodSelf);
  }
  if (is_exactly(object, "types.MethodWrapperType")) {
    return call_bound(t, callee, arguments, cpython::kSlotWrapperDescriptor,
                      cpython::kSlotWrapperSelf);
  }
  if (Py_IS_TYPE(object, &PyMethodDescr_Type) || Py_IS_TYPE(object, &PyWrapperDescr_Type)) {
    return call_descriptor(t, callee, arguments);
  }
  if (PyCFunction_Check(object)) return call_builtin(t, callee, arguments);
  if (const Rule* rule = Rules::instance().find(object)) {
    t.values.guard_identity(callee);
    return apply_rule(t, *rule, callee, arguments);
  }
  if (PyFunction_Check(object)) {
    if (is_dynamo_wrapper(object))
      throw Decline{"torch.compiler.disable or torch.compile wraps it"};
    return inline_call(t, callee, arguments);
  }
  if (is_exactly(object, "Disabled")) throw Decline{"framejit.disable wraps it"};
  PyObject* method = find_special(t, callee, "__call__");
  if (method == nullptr ||
      (Py_IS_TYPE(method, &PyWrapperDescr_Type) && Rules::instance().find(method) == nullptr)) {
    throw Decline{"it is written in C"};
  }
  if (is_known(method, "TYPE_CALL")) return construct(t, callee, arguments);
  return call_special(t, callee, "__call__", arguments);
}

}  // namespace

Outcome call(Tracer& t, Value callee, const Arguments& arguments) {
  std::string reason;
  try {
    const Nesting nesting(t.call_depth);
    return trace_call(t, callee, arguments);
  } catch (Decline& declined) {
    reason = std::move(declined.reason);
  }
  return run_residual(t, {callee, arguments, Reach::kAnything, std::move(reason)});
}

}  // namespace framejit::tracer
