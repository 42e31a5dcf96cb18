// Fields, sequences and the state of iterators. Dicts and sets are in heap_tables.cpp.
#include "tracer/heap.h"

#include <algorithm>

#include "guards/tensors.h"
#include "tracer/cpython/internals.h"
#include "tracer/cpython/layout.h"
#include "tracer/disturbance.h"

namespace framejit::tracer {

using ir::Op;

void Heap::read(Value owner, Place place) {
  const auto writers = written_.find(place);
  if (writers == written_.end() || builder_.is_fresh(owner)) return;
  for (const Value other : writers->second) {
    if (other != owner) builder_.guard(Op::kGuardIsNot, 0, {owner, other});
  }
}

void Heap::write(Value owner, Place place) {
  contents_[owner.id].written_in_segment = builder_.segment();
  if (place.kind == Place::Kind::kList || place.kind == Place::Kind::kAllKeys)
    realize_iterators_over(owner);
  if (builder_.is_fresh(owner)) return;
  Values& writers = written_[place];
  if (std::ranges::find(writers, owner) == writers.end()) writers.push_back(owner);
}

// An exit would otherwise make the iterator anew, from what the container has become by then.
void Heap::realize_iterators_over(Value container) {
  std::erase_if(iterators_, [&](Value iterator) {
    Iteration* state = iteration(iterator);
    if (state == nullptr || !builder_.is_alive(iterator) || !builder_.is_alive(state->source) ||
        PyTuple_Check(state->source.object) || state->kind == Iteration::Kind::kConstant ||
        state->kind == Iteration::Kind::kComputed || !builder_.is_in_use(iterator)) {
      return true;
    }
    const bool may_be_same = state->source == container ||
                             (!builder_.is_fresh(state->source) && !builder_.is_fresh(container) &&
                              PyList_Check(state->source.object) == PyList_Check(container.object));
    if (may_be_same && !builder_.has_escaped(iterator)) builder_.make_real(iterator);
    if (state->source != container) return false;
    state->is_stale = !PyList_Check(container.object);
    return true;
  });
}

void Heap::settle_writes(Value container) {
  if (contents_[container.id].written_in_segment == builder_.segment()) builder_.flush();
}

Value Heap::fixed_field(Value owner, Py_ssize_t offset) {
  if (const auto found = fixed_.find({owner.id, offset}); found != fixed_.end()) {
    return found->second;
  }
  const bool is_constant = builder_.is_constant(owner) && PySlice_Check(owner.object);
  return fixed_[{owner.id, offset}] = is_constant
                                          ? builder_.constant(field_at(owner.object, offset))
                                          : builder_.load_field(owner, offset);
}

Values Heap::slice_bounds(Value slice) {
  return {fixed_field(slice, cpython::kSliceStart), fixed_field(slice, cpython::kSliceStop),
          fixed_field(slice, cpython::kSliceStep)};
}

Value Heap::field(Value owner, Py_ssize_t offset) {
  note_read(owner, offset);
  Contents& contents = contents_[owner.id];
  if (const auto found = contents.fields.find(offset); found != contents.fields.end()) {
    if (!builder_.is_fresh(owner))
      expect_undisturbed(field_at(owner.object, offset) == found->second.object);
    return found->second;
  }
  if (contents.is_blank) return {};
  return contents.fields[offset] = builder_.load_field(owner, offset);
}

void Heap::set_field(Value owner, Py_ssize_t offset, Value value) {
  builder_.mutate(builder_.known("natives.set_field"),
                  {owner, builder_.integer(offset), builder_.or_empty(value)});
  note_write(owner, offset, value);
}

void Heap::note_read(Value owner, Py_ssize_t offset) { read(owner, {Place::Kind::kField, offset}); }

void Heap::note_write(Value owner, Py_ssize_t offset, Value value) {
  write(owner, {Place::Kind::kField, offset});
  remember(owner, offset, value);
}

Value Heap::remembered(Value owner, Py_ssize_t offset) {
  if (const auto found = fixed_.find({owner.id, offset}); found != fixed_.end()) {
    return found->second;
  }
  const auto contents = contents_.find(owner.id);
  if (contents == contents_.end()) return {};
  const auto found = contents->second.fields.find(offset);
  return found == contents->second.fields.end() ? Value{} : found->second;
}

void Heap::remember_fixed(Value owner, Py_ssize_t offset, Value value) {
  fixed_[{owner.id, offset}] = value;
}

void Heap::remember(Value owner, Py_ssize_t offset, Value value) {
  contents_[owner.id].fields[offset] = value;
}

void Heap::mark_blank(Value owner) {
  Contents& contents = contents_[owner.id];
  contents.is_blank = true;
  contents.has_all_entries = true;
  contents.items.emplace();
}

Value Heap::type_of(Value value) {
  PyObject* type = as_object(builder_.guard_type(value));
  if (builder_.is_fresh(value) && builder_.known_type(value)) return builder_.known_type(value);
  if (builder_.is_fresh(value) || is_immutable(value.type())) {
    return builder_.constant(type);
  }
  return builder_.class_attribute(type);  // The guard on its version keeps it alive likewise.
}

Value Heap::instance_dict(Value owner) {
  if (const Value dict = remembered(owner, kInstanceDict)) return dict;
  PyObject* observed = fj_instance_dict(owner.object, 1);
  if (observed == nullptr) throw PythonError();
  Value dict;
  if (builder_.is_fresh(owner) && !guards::is_tensor(owner.object) &&
      PyDict_GET_SIZE(observed) == 0) {
    dict = builder_.allocate(Op::kNewDict, {owner}, PyRef::borrow(observed));
    mark_blank(dict);
  } else {
    dict = builder_.load(Op::kLoadDict, 0, {owner}, observed);
  }
  remember(owner, kInstanceDict, dict);
  return dict;
}

Value Heap::own_attribute(Value owner, Value name) {
  PyTypeObject* type = owner.type();
  if (type->tp_dictoffset == 0 && PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT) == 0) return {};
  // Most tensors have no dict, and loading it would make one on every call.
  if (guards::is_tensor(owner.object) && !remembered(owner, kInstanceDict)) {
    if (builder_.is_fresh(owner)) return {};
    const Key key = make_key(name);
    PyObject* dict = fj_instance_dict(owner.object, 0);
    if ((dict == nullptr || PyDict_GetItem(dict, name.object) == nullptr) &&
        !has_written_key(name)) {
      builder_.guard(Op::kGuardNoAttribute, 0, {owner, lookup_operand(key)});
      return {};
    }
  }
  return find(instance_dict(owner), name);
}

Value Heap::new_tuple(const Values& items) {
  std::vector<PyObject*> objects;
  for (const Value value : items) objects.push_back(value.object);
  if (items.empty()) return builder_.constant(tuple_of({}));
  const Value tuple = builder_.allocate(Op::kNewTuple, items, tuple_of(objects));
  remember_items(tuple, items);
  return tuple;
}

Value Heap::new_list(const Values& items) {
  PyRef made = PyRef::check(PyList_New(std::ssize(items)));
  for (Py_ssize_t index = 0; index < std::ssize(items); ++index) {
    PyList_SET_ITEM(made.get(), index, Py_NewRef(items[index].object));
  }
  const Value list = builder_.allocate(Op::kNewList, items, std::move(made));
  remember_items(list, items);
  return list;
}

void Heap::remember_items(Value sequence, const Values& items) {
  if (PyList_Check(sequence.object)) {
    contents_[sequence.id].items = items;
    return;
  }
  tuple_sizes_[sequence.id] = std::ssize(items);
  for (Py_ssize_t index = 0; index < std::ssize(items); ++index) {
    remember_fixed(sequence, cpython::tuple_item(index), items[index]);
  }
}

Values& Heap::known_items(Value list) {
  read(list, {Place::Kind::kList});
  std::optional<Values>& items = contents_[list.id].items;
  if (items) {
    expect_undisturbed(std::ssize(*items) == Py_SIZE(list.object));
    return *items;
  }
  settle_writes(list);
  builder_.guard(Op::kGuardSize, Py_SIZE(list.object), {list});
  return items.emplace(Py_SIZE(list.object));
}

Py_ssize_t Heap::size(Value sequence) {
  if (PyList_Check(sequence.object)) return std::ssize(known_items(sequence));
  const Py_ssize_t count = Py_SIZE(sequence.object);
  if (!builder_.is_constant(sequence) && tuple_sizes_.try_emplace(sequence.id, count).second) {
    builder_.guard(Op::kGuardSize, count, {sequence});
  }
  return count;
}

Value Heap::item(Value sequence, Py_ssize_t index) {
  if (PyList_Check(sequence.object)) {
    Value& known = known_items(sequence)[index];
    PyObject* observed = items_of(sequence.object)[index];
    if (!known) known = builder_.load(Op::kLoadItem, index, {sequence}, observed);
    expect_undisturbed(known.object == observed);
    return known;
  }
  PyObject* observed = items_of(sequence.object)[index];
  if (builder_.is_constant(sequence)) return builder_.constant(observed);
  size(sequence);
  const Py_ssize_t offset = cpython::tuple_item(index);
  if (const Value known = remembered(sequence, offset)) return known;
  return fixed_[{sequence.id, offset}] =
             builder_.load(Op::kLoadPointer, offset, {sequence}, observed);
}

Values Heap::items(Value sequence) {
  if (Py_SIZE(sequence.object) > kLargestSequence) throw Decline{"the sequence is too long"};
  Values all(size(sequence));
  for (Py_ssize_t index = 0; index < std::ssize(all); ++index) all[index] = item(sequence, index);
  return all;
}

size_t Heap::count_sizes(Value sequence) {
  const bool is_known = PyList_Check(sequence.object)
                            ? contents_[sequence.id].items.has_value()
                            : builder_.is_constant(sequence) || tuple_sizes_.contains(sequence.id);
  return is_known ? 1
                  : builder_.count_values(
                        mix(builder_.source(sequence), static_cast<uint64_t>(Op::kGuardSize)),
                        Py_SIZE(sequence.object));
}

bool Heap::has_unsteady_size(Value list) {
  return PyList_Check(list.object) && count_sizes(list) > 1;
}

bool Heap::has_many_sizes(Value sequence) { return count_sizes(sequence) > 2; }

void Heap::prepare_query(Value container) {
  settle_writes(container);
  if (!PyDict_Check(container.object)) return read(container, {Place::Kind::kList});
  for (const auto& [place, writers] : written_) {
    if (place.kind == Place::Kind::kEntry) read(container, place);
  }
}

void Heap::append(Value list, Value item) {
  builder_.mutate(builder_.known("list.append"), {list, item});
  write(list, {Place::Kind::kList});
  if (std::optional<Values>& known = contents_[list.id].items) known->push_back(item);
}

void Heap::replace_items(Value list, Py_ssize_t start, Py_ssize_t stop, const Values& items) {
  // Items that move can no longer be loaded by their index.
  if (std::ssize(items) != stop - start) {
    for (Py_ssize_t index = stop; index < size(list); ++index) item(list, index);
  }
  Values& known = known_items(list);
  builder_.mutate(builder_.known("natives.replace_items"),
                  Arguments(items).after({list, builder_.integer(start), builder_.integer(stop)}));
  write(list, {Place::Kind::kList});
  known.insert(known.erase(known.begin() + start, known.begin() + stop), items.begin(),
               items.end());
}

Value Heap::length(Value container) {
  PyObject* object = container.object;
  if (PyTuple_Check(object)) {
    return has_many_sizes(container) ? builder_.query(builder_.known("tuple.__len__"), {container})
                                     : builder_.integer(size(container));
  }
  const bool is_list = PyList_Check(object);
  const Contents& contents = contents_[container.id];
  const bool is_known = is_list ? contents.items.has_value() : contents.has_all_entries;
  if (is_known || (PyDict_Check(object) && PyDict_GET_SIZE(object) == 0)) {
    return builder_.integer(is_list ? size(container) : std::ssize(keys(container)));
  }
  settle_writes(container);
  read(container, {is_list ? Place::Kind::kList : Place::Kind::kAllKeys});
  const char* method = PyDict_Check(object) ? "dict.__len__" : "set.__len__";
  return builder_.query(builder_.known(is_list ? "list.__len__" : method), {container},
                        Builder::Reuse::kNever);
}

Heap::Contents* Heap::fresh_contents(Value value) {
  return builder_.is_fresh(value) ? &contents_[value.id] : nullptr;
}

Iteration* Heap::iteration(Value iterator) {
  Contents* contents = fresh_contents(iterator);
  return contents != nullptr && contents->iteration ? &*contents->iteration : nullptr;
}

void Heap::start_iteration(Value iterator, Iteration iteration) {
  contents_[iterator.id].iteration = std::move(iteration);
  iterators_.push_back(iterator);
}

Frame* Heap::suspended_frame(Value generator) {
  std::optional<Frame>& frame = contents_[generator.id].suspended_frame;
  return frame ? &*frame : nullptr;
}

void Heap::set_suspended_frame(Value generator, std::optional<Frame> frame) {
  contents_[generator.id].suspended_frame = std::move(frame);
}

bool Heap::is_finished(Value generator) {
  return builder_.is_fresh(generator) && fj_is_generator_finished(generator.object) != 0;
}

bool Heap::needs_closing(Value generator) {
  const Frame* frame = suspended_frame(generator);
  return frame != nullptr && cpython::is_protected(frame->code.object, frame->offset);
}

// Such an iterator has to see the container change, so it must be there when that happens.
void Heap::release_iterators_over_shared_containers() {
  std::erase_if(iterators_, [&](Value iterator) {
    const Iteration* state = iteration(iterator);
    if (state == nullptr || state->kind == Iteration::Kind::kExhausted ||
        state->kind == Iteration::Kind::kConstant || state->kind == Iteration::Kind::kComputed ||
        !builder_.is_alive(iterator) || PyTuple_Check(state->source.object)) {
      return true;
    }
    if (builder_.is_fresh(state->source) && !builder_.has_escaped(state->source)) return false;
    builder_.make_real(iterator);
    return true;
  });
}

void Heap::forget_shared_contents() {
  std::erase_if(contents_, [&](const auto& entry) { return !builder_.is_fresh({entry.first}); });
  written_.clear();
}

}  // namespace framejit::tracer
