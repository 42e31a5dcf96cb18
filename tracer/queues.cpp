// A deque that starts out empty in the trace, as `contextlib.ExitStack`'s does, is followed in a
// list.
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

Value queued_items(Tracer& t, Value queue) {
  const Value items = t.heap.remembered(queue, kQueuedItems);
  if (!items) throw Decline{"the deque was not made in this trace, or has escaped"};
  return items;
}

Outcome model_new(Tracer& t, Value callee, const Arguments& a) {
  a.expect(0);
  const Value queue = t.values.allocate(callee, a);
  const Value items = t.heap.new_list({});
  t.values.pin(items);
  t.heap.remember(queue, kQueuedItems, items);
  return queue;
}

Outcome model_append(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  const Value items = queued_items(t, a[0]);
  const Py_ssize_t place =
      is_known(callee.object, "collections.deque.append") ? t.heap.size(items) : 0;
  t.values.mutate(callee, a);
  t.heap.replace_items(items, place, place, {a[1]});
  return t.values.none();
}

Outcome model_pop(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  const Value items = queued_items(t, a[0]);
  const Py_ssize_t place =
      is_known(callee.object, "collections.deque.pop") ? t.heap.size(items) - 1 : 0;
  t.values.mutate(callee, a);  // Declines if it is empty.
  const Value item = t.heap.item(items, place);
  t.heap.replace_items(items, place, place + 1, {});
  return item;
}

Outcome model_length(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(1);
  return t.heap.length(queued_items(t, a[0]));
}

}  // namespace

void add_queue_models(Rules& rules) {
  rules.add("collections.deque", model_new);
  rules.add("collections.deque.append, collections.deque.appendleft", model_append);
  rules.add("collections.deque.pop, collections.deque.popleft", model_pop);
  rules.add("collections.deque.__len__", model_length);
}

}  // namespace framejit::tracer
