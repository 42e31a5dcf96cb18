#pragma once

#include "ir/graph.h"

// What autograd makes of a call.
namespace framejit::ir::autodiff {

bool is_view_call(const Call& call);
// Whether autograd records nothing for it, though some operands may require gradients.
bool is_plain_call(const Call& call);
// Whether it builds an autograd graph that a compiled derivative may stand in for.
bool may_differentiate(const Call& call);
// Makes such calls opaque, as `compile_graph` needs them.
void leave_to_autograd(Graph& graph);
// Makes a call run without autograd.
void strip_autograd(Call& call);
void strip_autograd(Graph::Input& input);

}  // namespace framejit::ir::autodiff
