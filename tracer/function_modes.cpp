// Torch's functions in Python pop the default device's mode, run, and push it back. Neither step
// ends the graph. See guards/function_modes.h.
#include "tracer/function_modes.h"

#include "guards/function_modes.h"
#include "tracer/backend_capture.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

Value mode_owner(Tracer& t) { return t.values.known("torch._C._pop_torch_function_stack"); }

// The mode that the trace has popped since unknown code last ran, if it has.
Value known_mode(Tracer& t) { return t.heap.remembered(mode_owner(t), kDeviceMode); }

Outcome model_pop_mode(Tracer& t, Value callee, const Arguments& a) {
  a.expect(0);
  t.values.guard_thread_state();
  if (!guards::has_only_device_mode()) throw Decline{"a torch function mode is active"};
  Value mode = known_mode(t);
  if (!mode) {
    mode = t.values.query(t.values.known("torch._C._get_function_stack_at"), {t.values.integer(0)});
    t.heap.remember(mode_owner(t), kDeviceMode, mode);
  }
  t.values.write(callee, a);
  if (has_backend(t)) ++t.part.effects_at_start;  // No operator sees it.
  return mode;
}

Outcome model_push_mode(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  t.values.guard_thread_state();
  if (guards::has_function_modes() || a[0] != known_mode(t))
    throw Decline{"it starts a torch function mode"};
  t.values.write(callee, a);
  if (has_backend(t)) ++t.part.effects_at_start;
  return t.values.none();
}

}  // namespace

Value query_tensor(Tracer& t, Value binding, Value tensor) {
  // It is hoisted, perhaps to before the mode was popped.
  if (!guards::has_function_modes() && !known_mode(t))
    return t.values.query(binding, {tensor}, Builder::Reuse::kNever);
  return t.values.query(t.values.known("natives.call_without_device_mode"), {binding, tensor},
                        Builder::Reuse::kNever);
}

void add_function_mode_models(Rules& rules) {
  rules.add("torch._C._pop_torch_function_stack", model_pop_mode);
  rules.add("torch._C._push_on_torch_function_stack", model_push_mode);
}

}  // namespace framejit::tracer
