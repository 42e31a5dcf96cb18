// The heap's model of dicts and sets.
#include <algorithm>

#include "guards/objects.h"
#include "guards/tensors.h"
#include "tracer/heap.h"

namespace framejit::tracer {
namespace {

using ir::Op;

bool hashes_by_address(PyObject* object) {
  if (guards::is_tensor(object)) {
    return is_known(_PyType_Lookup(Py_TYPE(object), intern("__hash__")), "TENSOR_HASH");
  }
  return Py_TYPE(object)->tp_hash == PyBaseObject_Type.tp_hash &&
         is_known(_PyType_Lookup(Py_TYPE(object), intern("__eq__")), "object.__eq__");
}

bool is_enum_member(PyObject* object) {
  return is_known(_PyType_Lookup(Py_TYPE(object), intern("__hash__")), "enum.Enum.__hash__") &&
         is_known(_PyType_Lookup(Py_TYPE(object), intern("__eq__")), "object.__eq__");
}

}  // namespace

Value Heap::new_dict() {
  const Value dict = builder_.allocate(builder_.known("dict"), {});
  mark_blank(dict);
  return dict;
}

Value Heap::new_set() {
  const Value set = builder_.allocate(builder_.known("set"), {});
  mark_blank(set);
  return set;
}

// The key as a constant of the trace, or null if it compares by identity.
PyRef Heap::freeze_key(Value value) {
  if (is_plain(value.object)) {
    builder_.specialize(value);
    return PyRef::borrow(value.object);
  }
  PyTypeObject* type = builder_.guard_type(value);
  if (is_enum_member(value.object)) {
    builder_.guard_identity(value);
    return PyRef::borrow(value.object);
  }
  if (type != &PyTuple_Type && !is_exactly(value.object, "torch.Size")) return {};
  for (const Value part : items(value)) {
    if (!freeze_key(part)) throw Decline{"its key is a tuple that holds objects"};
  }
  return PyRef::borrow(value.object);
}

Heap::Key Heap::make_key(Value value) {
  if (const Value identified = remembered(value, kIdentified)) {
    builder_.guard_distinct(identified);
    return {.value = value, .identity = identified, .is_id = true};
  }
  if (PyRef frozen = freeze_key(value)) {
    const Py_hash_t hash = PyObject_Hash(frozen.get());
    if (hash == -1) {
      PyErr_Clear();
      throw Decline{"its key is not hashable"};
    }
    return {.value = value, .hash = hash, .frozen = std::move(frozen)};
  }
  if (!hashes_by_address(value.object)) throw Decline{"its key has a __hash__ of its own"};
  builder_.guard_distinct(value);
  return {.value = value, .identity = value};
}

Value Heap::lookup_operand(const Key& key) {
  if (!key.frozen) return key.value;
  PyRef frozen = key.frozen;
  if (PyUnicode_CheckExact(frozen.get())) {
    PyObject* text = frozen.release();
    PyUnicode_InternInPlace(&text);
    frozen = PyRef::steal(text);
  }
  return builder_.constant(frozen);
}

Heap::Entry* Heap::find_entry(Value table, const Key& key) {
  for (Entry& entry : contents_[table.id].entries) {
    if (entry.key.hash != key.hash) continue;
    if (!entry.key.frozen || !key.frozen) {
      if (entry.key.is_id != key.is_id || !entry.key.identity || !key.identity) continue;
      if (entry.key.identity.object == key.identity.object) return &entry;
    } else if (PyObject_RichCompareBool(entry.key.frozen.get(), key.frozen.get(), Py_EQ) > 0) {
      return &entry;
    }
  }
  return nullptr;
}

// Finds out, under a guard, whether a table that is not wholly known has this key.
Heap::Entry& Heap::load_entry(Value table, const Key& key) {
  if (key.is_id) throw Decline{"its key is the id of an object"};
  Entry entry{key};
  if (!PyDict_Check(table.object)) {
    const Value answer = builder_.query(builder_.known("set.__contains__"),
                                        {table, lookup_operand(key)}, Builder::Reuse::kNever);
    builder_.specialize(answer);
    entry.is_present = answer.object == Py_True;
    entry.value = key.value;
  } else if (PyObject* observed = PyDict_GetItem(table.object, key.value.object)) {
    entry.value = builder_.load(Op::kLookup, 0, {table, lookup_operand(key)}, observed);
  } else {
    // Nothing that was there before can have a key that has only just been made.
    if (key.frozen || !builder_.is_fresh(key.value) || builder_.has_escaped(key.value)) {
      builder_.guard(Op::kGuardAbsent, 0, {table, lookup_operand(key)});
    }
    entry.is_present = false;
  }
  if (Entry* known = find_entry(table, key)) {
    known->value = entry.value;
    return *known;
  }
  return contents_[table.id].entries.emplace_back(std::move(entry));
}

Value Heap::find(Value table, Value key) {
  const Key modelled = make_key(key);
  read(table, {Place::Kind::kEntry, modelled.hash});
  const Entry* entry = find_entry(table, modelled);
  if (entry == nullptr && contents_[table.id].has_all_entries) {
    // An id could be among keys that are only known as numbers, and the other way round.
    const auto could_match = [&](const Entry& other) {
      const Key& number = modelled.is_id ? other.key : modelled;
      return other.key.is_id != modelled.is_id && number.frozen &&
             PyLong_Check(number.frozen.get());
    };
    if (std::ranges::none_of(contents_[table.id].entries, could_match)) return {};
    throw Decline{"its keys mix numbers and ids"};
  }
  if (entry == nullptr || (entry->is_present && !entry->value))
    entry = &load_entry(table, modelled);
  return entry->is_present ? entry->value : Value{};
}

void Heap::insert(Value table, Value key, Value value) {
  const Key modelled = make_key(key);
  if (contents_[table.id].has_all_entries) {
    read(table, {Place::Kind::kEntry, modelled.hash});
  } else if (modelled.is_id) {
    throw Decline{"its key is the id of an object"};
  }
  if (!PyDict_Check(table.object)) {
    builder_.mutate(builder_.known("set.add"), {table, key});
  } else {
    const bool is_ordered = PyODict_Check(table.object);
    builder_.mutate(builder_.known(is_ordered ? "OrderedDict.__setitem__" : "dict.__setitem__"),
                    {table, key, value});
  }
  write(table, {Place::Kind::kEntry, modelled.hash});
  Entry* entry = find_entry(table, modelled);
  if (entry == nullptr || !entry->is_present) write(table, {Place::Kind::kAllKeys});
  if (entry == nullptr) entry = &contents_[table.id].entries.emplace_back(Entry{modelled});
  entry->value = value;
  entry->is_present = true;
}

void Heap::fill_set(Value set, Value members) {
  std::vector<Entry> entries;
  const PyRef items = PyRef::check(PySequence_Tuple(members.object));
  for (PyObject* item : items_of(items.get())) {
    entries.push_back({make_key(builder_.constant(item)), builder_.constant(item)});
  }
  builder_.mutate(builder_.known("set.update"), {set, members});
  contents_[set.id].entries = std::move(entries);
}

void Heap::erase(Value table, Value key) {
  const Key modelled = make_key(key);
  const char* method = PyODict_Check(table.object) ? "OrderedDict.__delitem__" : "dict.__delitem__";
  builder_.mutate(builder_.known(PyDict_Check(table.object) ? method : "set.remove"), {table, key});
  write(table, {Place::Kind::kEntry, modelled.hash});
  write(table, {Place::Kind::kAllKeys});
  Contents& contents = contents_[table.id];
  Entry* entry = find_entry(table, modelled);
  if (contents.has_all_entries) {
    contents.entries.erase(contents.entries.begin() + (entry - contents.entries.data()));
  } else {
    *entry = {modelled, {}, false};
  }
}

void Heap::move_to_end(Value table, Value key, bool to_the_back) {
  const Key modelled = make_key(key);
  builder_.mutate(builder_.known("OrderedDict.move_to_end"),
                  {table, key, builder_.boolean(to_the_back)});
  write(table, {Place::Kind::kAllKeys});
  std::vector<Entry>& entries = contents_[table.id].entries;
  const auto moved = entries.begin() + (find_entry(table, modelled) - entries.data());
  if (to_the_back) {
    std::rotate(moved, moved + 1, entries.end());
  } else {
    std::rotate(entries.begin(), moved, moved + 1);
  }
}

Values Heap::keys(Value table) {
  read(table, {Place::Kind::kAllKeys});
  Contents& contents = contents_[table.id];
  const bool is_dict = PyDict_Check(table.object);
  if (!contents.has_all_entries) {
    settle_writes(table);
    std::vector<Entry> entries;
    if (is_dict && PyDict_GET_SIZE(table.object) == 0) {
      builder_.guard(Op::kGuardSize, 0, {table});
    } else {
      const Value all =
          builder_.query(builder_.known("natives.keys_of"), {table}, Builder::Reuse::kNever);
      for (const Value key : items(all)) {
        entries.push_back({make_key(key), is_dict ? Value{} : key});
        const Entry* known = find_entry(table, entries.back().key);
        if (known != nullptr && is_dict) entries.back().value = known->value;
      }
    }
    contents.entries = std::move(entries);
    contents.has_all_entries = true;
  }
  Values result;
  for (const Entry& entry : contents.entries) result.push_back(entry.key.value);
  return result;
}

}  // namespace framejit::tracer
