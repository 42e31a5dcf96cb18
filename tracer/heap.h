#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "tracer/builder.h"

namespace framejit::tracer {

// Pseudo offsets, for what the tracer remembers about an object that it made.
inline constexpr Py_ssize_t kBoundDescriptor = -1;  // of a bound C method
inline constexpr Py_ssize_t kIdentified = -2;  // the object whose `id` an integer is, or itself
inline constexpr Py_ssize_t kViewedDict = -3;
inline constexpr Py_ssize_t kInstanceDict = -4;
inline constexpr Py_ssize_t kContextValue = -5;    // of a ContextVar, or what a token restores
inline constexpr Py_ssize_t kBoundArguments = -6;  // copies of what a `partial` was made with
inline constexpr Py_ssize_t kBoundKeywords = -7;
inline constexpr Py_ssize_t kTokenVariable = -8;
inline constexpr Py_ssize_t kQueuedItems = -9;  // a list that follows a deque
inline constexpr Py_ssize_t kGeneratorFrame = -10;
inline constexpr Py_ssize_t kDeviceMode = -11;  // of the function that pops it

// Larger containers are left to residual calls, as each item costs a guard or an instruction.
inline constexpr Py_ssize_t kLargestSequence = 16'384;
inline constexpr Py_ssize_t kLargestTable = 2'048;

// Where an iterator that the trace made has got to.
struct Iteration {
  enum class Kind : uint8_t {
    kExhausted,
    kConstant,  // its items follow from constants
    kSequence,
    kKeys,
    kValues,
    kItems,
    kComputed,  // by calling `source` with `parts`
  };
  Kind kind = Kind::kExhausted;
  Value source;
  Values parts;  // the keys of a dict or set, or the arguments of `source`
  Py_ssize_t index = 0;
  Py_ssize_t step = 1;
  bool is_stale = false;  // a key has come or gone, and only the real iterator knows what follows
};

// What the trace knows about the contents of objects. Reads are guarded once and then remembered;
// writes are deferred, and forwarded to later reads under a guard that nothing else aliases them.
class Heap {
 public:
  explicit Heap(Builder& builder) : builder_(builder) {}

  // Fields, by byte offset. An empty value is a null.
  Value fixed_field(Value owner, Py_ssize_t offset);
  Values slice_bounds(Value slice);  // start, stop and step
  Value field(Value owner, Py_ssize_t offset);
  void set_field(Value owner, Py_ssize_t offset, Value value);
  Value remembered(Value owner, Py_ssize_t offset);
  void remember_fixed(Value owner, Py_ssize_t offset, Value value);
  void remember(Value owner, Py_ssize_t offset, Value value);
  void forget_fields(Value owner) { contents_[owner.id].fields.clear(); }
  // A write to something that is no field in memory, already made.
  void note_write(Value owner, Py_ssize_t offset, Value value);
  // Guards that no earlier write reached this field through another value.
  void note_read(Value owner, Py_ssize_t offset);

  // For an object just made, with empty slots and no attributes or items.
  void mark_blank(Value owner);

  Value type_of(Value value);
  Value instance_dict(Value owner);
  Value own_attribute(Value owner, Value name);

  // Lists and tuples, subclasses included, whose type is guarded.
  Value new_tuple(const Values& items);
  Value new_list(const Values& items);
  void remember_items(Value sequence, const Values& items);
  Py_ssize_t size(Value sequence);
  Value item(Value sequence, Py_ssize_t index);
  Values items(Value sequence);
  // Whether a shared list that has not been looked at had another size in an earlier recording.
  bool has_unsteady_size(Value list);
  // Likewise, for a list or tuple that has had more sizes than are worth a trace each.
  bool has_many_sizes(Value sequence);
  void append(Value list, Value item);
  // Whether hashing and comparing it is sure to run no Python. Guards what that follows from.
  bool is_inert_key(Value key);
  // Readies a shared list or dict for a query.
  void prepare_query(Value container);
  void replace_items(Value list, Py_ssize_t start, Py_ssize_t stop, const Values& items);

  // Dicts and sets likewise. A set's values are its keys. Keys that need Python code are declined.
  Value new_dict();
  Value new_set();
  Value find(Value table, Value key);
  void insert(Value table, Value key, Value value);
  // Adding the members of a constant set or dict singly could give the set another order.
  void merge_into_set(Value set, Value members);
  // A new set with the members of a constant one, in the same order.
  Value clone_set(Value members);
  void erase(Value table, Value key);
  void move_to_end(Value table, Value key, bool to_the_back);
  Values keys(Value table);
  // Whether any shared dict has had a store under this key since unknown code last ran.
  bool has_written_key(Value key) {
    return written_.contains({Place::Kind::kEntry, make_key(key).bucket});
  }

  // Whether a shared dict or set has had more sets of keys than are worth a trace each.
  bool has_many_key_sets(Value table);

  // Of any of these containers. May be a run-time value, so that growth needs no new trace.
  Value length(Value container);

  // Null unless the trace made the object and unknown code has not seen it.
  Iteration* iteration(Value iterator);
  void start_iteration(Value iterator, Iteration iteration);
  Frame* suspended_frame(Value generator);
  void set_suspended_frame(Value generator, std::optional<Frame> frame);
  bool is_finished(Value generator);
  // Whether it is suspended inside a `try` or `with`.
  bool needs_closing(Value generator);

  // Call before unknown code runs.
  void release_iterators_over_shared_containers();
  void forget_shared_contents();

 private:
  struct Key {
    Value value;
    Py_hash_t bucket = 0;  // keys in different ones are never equal
    Value identity;        // if the key is, or is the `id` of, an object that compares by identity
    PyRef frozen;          // if it is a constant; with neither, it is an int that varies
    bool is_address_of_plain_value = false;
  };
  struct Entry {
    Key key;
    Value value;  // empty until loaded
    bool is_present = true;
  };
  struct Contents {
    std::map<Py_ssize_t, Value> fields;
    bool is_blank = false;
    std::optional<Values> items;  // empty values have yet to be loaded
    std::vector<Entry> entries;
    bool has_all_entries = false;
    uint32_t written_in_segment = 0;
    std::optional<Iteration> iteration;
    std::optional<Frame> suspended_frame;
  };
  // What an access touches. Two places can be the same only if `kind` and `detail` agree.
  struct Place {
    enum class Kind : uint8_t { kField, kList, kEntry, kAllKeys };
    Kind kind = Kind::kField;
    int64_t detail = 0;
    auto operator<=>(const Place&) const = default;
  };

  void read(Value owner, Place place);
  void write(Value owner, Place place);
  void realize_iterators_over(Value container);
  // Makes sure that a hoisted read would see all writes to the object.
  void settle_writes(Value container);
  size_t count_sizes(Value sequence);
  Values& known_items(Value list);
  Key make_key(Value value);
  PyRef freeze_key(Value value);
  bool is_same_key(const Key& a, const Key& b);
  Entry* find_entry(Value table, const Key& key);
  // For a store that has just been made, under the key of `entry` if the table is known to have
  // one.
  void note_store(Value table, const Key& key, Entry* entry, Value value);
  std::vector<Key> keys_of_constant(Value members);
  Entry& load_entry(Value table, const Key& key);
  Value lookup_operand(const Key& key);
  Contents* fresh_contents(Value value);

  Builder& builder_;
  std::unordered_map<ir::ValueId, Contents> contents_;
  std::map<std::pair<ir::ValueId, Py_ssize_t>, Value> fixed_;
  std::unordered_map<ir::ValueId, Py_ssize_t> tuple_sizes_;
  std::map<Place, Values> written_;  // the shared objects written to since unknown code last ran
  Values iterators_;
};

}  // namespace framejit::tracer
