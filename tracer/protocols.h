// The parts of Python's object model that the evaluator and the models share.
#pragma once

#include <string>

#include "tracer/rules.h"

namespace framejit::tracer {

// descriptors.cpp
// What a class, guarded by the caller, has under a name; or nothing.
Value class_attribute(Tracer& t, PyTypeObject* type, PyObject* name);
// Guards the object's class. Null if that has no such method.
PyObject* find_special(Tracer& t, Value object, const char* name);
// Declines if the object has no such method.
Outcome call_special(Tracer& t, Value object, const char* name, const Arguments& arguments = {});
Value getter_of(Tracer& t, Value descriptor);  // its `__get__`
Outcome bind_descriptor(Tracer& t, Value descriptor, Value instance, Value type);
// An empty value deletes.
Outcome set_through_descriptor(Tracer& t, Value descriptor, Value instance, Value value);

// attributes.cpp
[[noreturn]] void raise_missing_attribute(Tracer& t, Value object, Value name);
// An instance's attribute. `dict`, unless it is empty, takes the place of the instance's own.
Outcome get_attribute_with_dict(Tracer& t, Value object, Value name, Value dict);
// A name that has to be known, interned.
Value constant_name(Tracer& t, Value name);
Outcome get_generic_attribute(Tracer& t, Value callee, const Arguments& arguments);
Outcome set_generic_attribute(Tracer& t, Value callee, const Arguments& arguments);
Outcome get_super_attribute(Tracer& t, Value type, Value self, Value name);

// construction.cpp
Outcome construct(Tracer& t, Value type, const Arguments& arguments);

// folding.cpp
// The value as a constant, copied where it is mutable. Null if any part varies or is an object.
PyRef freeze(Tracer& t, Value value);
// The result of a function of plain values, now or on replay. Nothing if an argument is not plain.
Value fold(Tracer& t, Value callee, const Arguments& arguments);
// `list[int]`, `Optional[T]` or `A | B` as a constant. Declines if a part is an ordinary object.
Value fold_type_expression(Tracer& t, Value callee, const Arguments& arguments);
// A plain value as it is, lists and sets as new ones. Declines others.
Value thaw(Tracer& t, PyObject* object);
// An int that must be known. Declines anything else.
Py_ssize_t constant_index(Tracer& t, Value value);

// exceptions.cpp
// Raises as the interpreter would, so that the exception being handled becomes the context.
[[noreturn]] void raise(Tracer& t, Value exception);
[[noreturn]] void raise_new(Tracer& t, PyObject* type, const Arguments& arguments);
[[noreturn]] void raise_new(Tracer& t, PyObject* type, const std::string& message);
// Goes to the handler. False if the exception leaves the outermost frame.
bool unwind(Tracer& t, Raised raised);

// generators.cpp
Value create_generator(Tracer& t);
void suspend_generator(Tracer& t);
void finish_generator(Tracer& t, const Frame& frame);
// Ends the loop or `yield from` that the top frame is waiting in.
void end_iteration(Tracer& t, Value returned);

// dicts.cpp
// The keys of a dict or set as iteration gives them.
Values ordered_keys(Tracer& t, Value table);

// iterators.cpp
// For a class that steps through the iterators among its arguments, from `first` up to `last`. Each
// item comes from the stand-in `step`, called with `parts`. First turns iterables into iterators.
Outcome wrap_iterators(Tracer& t, Value callee, const Arguments& a, size_t first, size_t last,
                       const char* step, const Values& parts);
Outcome iterate_constant(Tracer& t, Value callee, const Arguments& arguments);
Value new_iterator(Tracer& t, Value callee, const Arguments& arguments, Iteration iteration);
// The trace does not follow it, so a loop over it gets a trace of its body.
Value iterator_of_varying_length(Tracer& t, Value callee, const Arguments& a);
Outcome next_item(Tracer& t, Value iterator);

// size_models.cpp
// The result of an operation on ints, one of which is a size. Nothing for any other call.
Value compute_with_sizes(Tracer& t, Value callee, const Arguments& arguments);
void note_integer_arithmetic(Tracer& t, Value result, Value callee, const Arguments& arguments);
// For a question about a tensor, which gave `answer`. Nothing if no symbol bears on that.
Value answer_with_sizes(Tracer& t, Value callee, const Arguments& arguments, PyObject* answer);
// The arguments are those of `is_contiguous`.
bool decide_contiguity(Tracer& t, const ir::TensorType& type, const Arguments& arguments);

// tensor_calls.cpp
Outcome call_torch(Tracer& t, Kind kind, Value callee, const Arguments& arguments);
// Declines if using the tensor could run Python.
void expect_no_interception(Tracer& t, Value tensor);
Outcome get_tensor_property(Tracer& t, Value descriptor, Value tensor);

inline bool is_number(Value value) {
  return PyLong_CheckExact(value.object) || PyFloat_CheckExact(value.object);
}

inline bool is_list_or_tuple(Value value) {
  return PyList_CheckExact(value.object) || PyTuple_CheckExact(value.object) ||
         is_exactly(value.object, "torch.Size");
}

}  // namespace framejit::tracer
