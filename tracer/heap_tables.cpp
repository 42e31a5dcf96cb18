// The heap's model of dicts and sets.
#include <algorithm>

#include "guards/tensors.h"
#include "tracer/cpython/interrupts.h"
#include "tracer/disturbance.h"
#include "tracer/heap.h"

namespace framejit::tracer {
namespace {

using ir::Op;

// All numbers share one, since a number that varies could turn out to equal any other.
constexpr Py_hash_t kNumberBucket = 1;

constexpr size_t kManyKeySets = 5;

void expect_small(Value table) {
  PyObject* object = table.object;
  if ((PyDict_Check(object) ? PyDict_GET_SIZE(object) : PySet_GET_SIZE(object)) > kLargestTable) {
    throw Decline{"the dict or set is too large"};
  }
}

bool compares_by_identity(Builder& builder, PyObject* object) {
  return is_known(builder.look_up(Py_TYPE(object), intern("__eq__")), "object.__eq__");
}

bool hashes_by_address(Builder& builder, PyObject* object) {
  PyObject* hash = builder.look_up(Py_TYPE(object), intern("__hash__"));
  if (guards::is_tensor(object)) return is_known(hash, "TENSOR_HASH");
  return is_known(hash, "object.__hash__") && compares_by_identity(builder, object);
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
  if (is_enum_member(value.object) && !PyFunction_Check(builder_.look_up(type, intern("__eq__")))) {
    builder_.guard_identity(value);
    return PyRef::borrow(value.object);
  }
  if (type != &PyTuple_Type && !is_exactly(value.object, "torch.Size")) return {};
  for (const Value part : items(value)) {
    if (can_vary(part.object) && builder_.has_many_values(part)) throw Decline{"its key varies"};
    if (!freeze_key(part)) throw Decline{"its key is a tuple that holds objects"};
  }
  return PyRef::borrow(value.object);
}

bool Heap::is_inert_key(Value key) {
  PyTypeObject* type = builder_.guard_type(key);
  if (is_plain_type(type)) return type != &PyFrozenSet_Type;
  if (type == &PyTuple_Type)
    return std::ranges::all_of(items(key), [&](Value part) { return is_inert_key(part); });
  if (PyWeakref_CheckRefExact(key.object))
    return is_inert_key(builder_.query(builder_.known("vars(weakref.ref)['__call__']"), {key}));
  return !guards::is_tensor(key.object) && hashes_by_address(builder_, key.object);
}

Heap::Key Heap::make_key(Value value) {
  if (remembered(value, kIdentified) == value) {
    return {.value = value, .bucket = kNumberBucket, .is_address_of_plain_value = true};
  }
  if (const Value identified = remembered(value, kIdentified)) {
    builder_.guard_distinct(identified);
    return {.value = value, .bucket = kNumberBucket, .identity = identified};
  }
  if (PyLong_CheckExact(value.object) && builder_.keep_varying(value)) {
    return {.value = value, .bucket = kNumberBucket};
  }
  if (PyRef frozen = freeze_key(value)) {
    const Py_hash_t hash = PyObject_Hash(frozen.get());
    if (hash == -1) {
      dismiss_error();
      throw Decline{"its key is not hashable"};
    }
    const bool is_number = PyNumber_Check(frozen.get()) != 0;
    return {
        .value = value, .bucket = is_number ? kNumberBucket : hash, .frozen = std::move(frozen)};
  }
  if (!hashes_by_address(builder_, value.object))
    throw Decline{"its key has a __hash__ of its own"};
  builder_.guard_distinct(value);
  return {.value = value, .identity = value};
}

bool Heap::is_same_key(const Key& a, const Key& b) {
  if (a.bucket != b.bucket) return false;
  if (a.value == b.value) return true;
  if (a.identity && b.identity) return a.identity.object == b.identity.object;
  if ((a.identity && b.is_address_of_plain_value) || (b.identity && a.is_address_of_plain_value))
    return false;
  if (a.frozen && b.frozen)
    return PyObject_RichCompareBool(a.frozen.get(), b.frozen.get(), Py_EQ) > 0;
  if (a.bucket != kNumberBucket) return false;
  const Value equal = builder_.query(builder_.known("operator.eq"), {a.value, b.value});
  builder_.specialize(equal);
  return equal.object == Py_True;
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
    if (is_same_key(entry.key, key)) return &entry;
  }
  return nullptr;
}

// Finds out, under a guard, whether a table that is not wholly known has this key.
Heap::Entry& Heap::load_entry(Value table, const Key& key) {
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
    if (!key.identity || !builder_.is_fresh(key.identity) || builder_.has_escaped(key.identity)) {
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
  read(table, {Place::Kind::kEntry, modelled.bucket});
  const Entry* entry = find_entry(table, modelled);
  if (entry == nullptr && contents_[table.id].has_all_entries) return {};
  if (entry == nullptr || (entry->is_present && !entry->value))
    entry = &load_entry(table, modelled);
  const Value value = entry->is_present ? entry->value : Value{};
  if (!builder_.is_fresh(table) && PyDict_Check(table.object) && PyUnicode_CheckExact(key.object))
    expect_undisturbed(PyDict_GetItem(table.object, key.object) == value.object);
  return value;
}

void Heap::insert(Value table, Value key, Value value) {
  const Key modelled = make_key(key);
  if (contents_[table.id].has_all_entries) read(table, {Place::Kind::kEntry, modelled.bucket});
  if (contents_[table.id].has_all_entries) expect_small(table);
  Entry* entry = find_entry(table, modelled);
  if (!PyDict_Check(table.object)) {
    builder_.mutate(builder_.known("set.add"), {table, key});
  } else {
    const bool is_ordered = PyODict_Check(table.object);
    builder_.mutate(builder_.known(is_ordered ? "OrderedDict.__setitem__" : "dict.__setitem__"),
                    {table, key, value});
  }
  note_store(table, modelled, entry, value);
}

void Heap::note_store(Value table, const Key& key, Entry* entry, Value value) {
  write(table, {Place::Kind::kEntry, key.bucket});
  if (entry == nullptr || !entry->is_present) write(table, {Place::Kind::kAllKeys});
  if (entry == nullptr) entry = &contents_[table.id].entries.emplace_back(Entry{key});
  entry->value = value;
  entry->is_present = true;
}

std::vector<Heap::Key> Heap::keys_of_constant(Value members) {
  expect_small(members);
  std::vector<Key> keys;
  const PyRef items = PyRef::check(PySequence_Tuple(members.object));
  for (PyObject* item : items_of(items.get())) keys.push_back(make_key(builder_.constant(item)));
  return keys;
}

void Heap::merge_into_set(Value set, Value members) {
  const std::vector<Key> added = keys_of_constant(members);
  keys(set);
  for (const Key& key : added) find(set, key.value);  // Any guards come before the store.
  builder_.mutate(builder_.known("set.update"), {set, members});
  for (const Key& key : added) note_store(set, key, find_entry(set, key), key.value);
}

Value Heap::clone_set(Value members) {
  const std::vector<Key> added = keys_of_constant(members);
  const Value set = builder_.allocate(builder_.known("natives.clone_set"), {members});
  mark_blank(set);
  for (const Key& key : added) contents_[set.id].entries.push_back({key, key.value});
  return set;
}

void Heap::erase(Value table, Value key) {
  const Key modelled = make_key(key);
  const char* method = PyODict_Check(table.object) ? "OrderedDict.__delitem__" : "dict.__delitem__";
  builder_.mutate(builder_.known(PyDict_Check(table.object) ? method : "set.remove"), {table, key});
  write(table, {Place::Kind::kEntry, modelled.bucket});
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

bool Heap::has_many_key_sets(Value table) {
  if (contents_[table.id].has_all_entries) return false;
  const PyRef keys =
      PyRef::check(Arguments{table}.pass_to(known_object("natives.keys_of")).release());
  uint64_t digest = 0;
  for (PyObject* key : items_of(keys.get()))
    digest = mix(digest + 1, can_vary(key) ? PyObject_Hash(key) : 0);
  return builder_.count_values(mix(builder_.source(table), static_cast<uint64_t>(Op::kLookup)),
                               static_cast<Py_ssize_t>(digest)) >= kManyKeySets;
}

Values Heap::keys(Value table) {
  read(table, {Place::Kind::kAllKeys});
  Contents& contents = contents_[table.id];
  const bool is_dict = PyDict_Check(table.object);
  if (!contents.has_all_entries) {
    expect_small(table);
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
