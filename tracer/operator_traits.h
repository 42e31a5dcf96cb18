// What a trace must know about an operator beyond its schema and tags.
#pragma once

#include <string_view>

namespace framejit::tracer {

// Each takes an ATen name without namespace, overload or in-place underscore: "add".

// Cannot fail on some data once it has worked with these sizes and dtypes, and its results'
// metadata follows from its operands'. Pointwise operators are so too, but for `divides`.
bool is_total(std::string_view name);
// Raises on an integer zero.
bool divides(std::string_view name);
// A matrix product that a kernel may take over from BLAS.
bool is_product(std::string_view name);
// Reads integer tensors only as indices or masks, never as sizes.
bool only_indexes(std::string_view name);
// Gives sizes that depend on data, although it has no tag that says so.
bool has_untagged_dynamic_shape(std::string_view name);
// Besides pointwise operators: its numbers are values, never sizes or switches.
bool takes_varying_numbers(std::string_view name);
// Refuses a number only if its floating dtype cannot hold it.
bool accepts_any_finite_number(std::string_view name);
// Whether an int parameter picks dimensions, and so may not vary.
bool names_dimension(std::string_view name, std::string_view parameter);
// A composite operator in which autocast casts nothing, unless the result's dtype shows it.
bool shows_autocast_in_result(std::string_view name);
// One in which it casts nothing, whatever the dtypes.
bool reaches_no_autocast(std::string_view name);
// Changes more than its schema says, in ways that a graph cannot hold.
bool has_hidden_effects(std::string_view name);

}  // namespace framejit::tracer
