#include "ir/decompose.h"

#include <algorithm>
#include <set>

#include "ir/layout.h"
#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

bool is_computable(const TensorType& type) {
  return (type.device.kind == DeviceKind::kCpu || type.device.is_cuda()) && is_known(type.dtype);
}

bool has_same_geometry(const TensorType& first, const TensorType& second) {
  return first.sizes == second.sizes && first.strides == second.strides;
}

bool gives_only_views(const Call& call) {
  const auto is_view = [](const Result& result) { return result.alias && result.type; };
  return call.writes.empty() && !call.results.empty() && std::ranges::all_of(call.results, is_view);
}

// Whether every tensor stays where its recorded type and alias say, relative to its root.
bool has_fixed_geometry(const Graph::Node& node, const GraphValues& values, Premises& premises) {
  const Call& call = node.call;
  if (call.name.starts_with("aten::set_") || call.name.starts_with("aten::resize_") ||
      call.name == "aten::as_strided_") {
    return false;
  }
  for (const Result& result : call.results) {
    if (!result.alias) continue;
    const ValueFacts& base = values[node.operands[result.alias->operand]];
    if (!result.type) return false;
    if (result.alias->is_same_tensor && !has_same_geometry(*result.type, *base.type)) return false;
    if (call.name == "aten::as_strided") {
      // It may name an absolute offset, or reach what its operand does not cover.
      const TensorType& root = *values[base.root].type;
      const Size end = base.offset + span_of(result.type->sizes, result.type->strides);
      if (!std::holds_alternative<std::monostate>(call.arguments.back().value) ||
          !is_dense(root.sizes, root.strides, premises) ||
          !premises.rely_on(end <= element_count(root.sizes))) {
        return false;
      }
    }
  }
  const auto is_number = [&](GraphValue operand) { return values[operand].type == nullptr; };
  return !gives_only_views(call) || std::ranges::none_of(node.operands, is_number);
}

class Decomposer {
 public:
  Decomposer(const Graph& graph, const GraphValues& values, Premises& premises)
      : graph_(graph),
        values_(values),
        premises_(premises),
        contents_(values.size()),
        is_shared_(values.size()) {}

  PrimitiveGraph run() && {
    for (GraphValue input = 0; input < graph_.inputs.size(); ++input) add_input(input);
    for (uint32_t index = 0; index < graph_.nodes.size(); ++index) add_node(index);
    for (const GraphValue output : graph_.outputs) {
      result_.final_contents.push_back(contents_[values_[output].root]);
    }
    for (const GraphValue root : pending_writes_) result_.final_contents.push_back(contents_[root]);
    result_.number_ranges.assign(number_ranges_.begin(), number_ranges_.end());
    return std::move(result_);
  }

 private:
  void add_input(GraphValue input) {
    add_memory(input, {});
    is_shared_[input] = true;
    if (const auto* kind = std::get_if<NumberKind>(&graph_.inputs[input])) {
      result_.nodes.back().dtype = *kind == NumberKind::kInt ? DType::kInt64 : DType::kFloat64;
    }
  }

  void add_memory(GraphValue root, std::vector<View> call) {
    PrimitiveNode node{.kind = NodeKind::kMemory, .operands = std::move(call), .storage = root};
    const TensorType* type = values_[root].type;
    builder_.set_device(type != nullptr ? type->device : Device{});
    if (type != nullptr) {
      node.dtype = type->dtype;
      node.sizes = type->sizes;
      node.strides = type->strides;
    }
    contents_[root] = builder_.append(std::move(node)).view().node;
  }

  void add_node(uint32_t index) {
    const Graph::Node& node = graph_.nodes[index];
    const Call& call = node.call;
    builder_.set_origin(index);
    // A view of one tensor reads no data, so it cannot raise. Another operand that only lends its
    // sizes can be stood in for, but only where kernels run.
    const bool can_wait =
        node.operands.size() == 1 || (!call.may_raise && has_readable_operands(node));
    if (gives_only_views(call) && can_wait && !call.is_opaque && !call.is_random) {
      builder_.append({.kind = NodeKind::kViewCall});
    } else if (!try_rule(node, values_.first_result(index))) {
      add_call(node, values_.first_result(index));
    }
    is_committed_ |= values_.is_irreversible(node);
  }

  void add_call(const Graph::Node& node, GraphValue first_result) {
    PrimitiveNode call{.kind = NodeKind::kCall};
    for (const GraphValue operand : node.operands) {
      call.operands.push_back({contents_[values_[operand].root]});
    }
    // If it raises or looks around, earlier writes must have happened.
    if (node.call.is_opaque || node.call.may_raise) {
      for (const GraphValue root : pending_writes_) call.operands.push_back({contents_[root]});
      pending_writes_.clear();
    }
    if (node.call.is_opaque) {
      for (const GraphValue operand : node.operands) is_shared_[values_[operand].root] = true;
      std::fill_n(is_shared_.begin() + first_result, node.call.results.size(), true);
    }
    const View made = builder_.append(std::move(call)).view();
    for (const uint32_t position : node.call.writes) {
      add_memory(values_[node.operands[position]].root, {made});
    }
    for (size_t i = 0; i < node.call.results.size(); ++i) {
      if (!node.call.results[i].alias) add_memory(first_result + i, {made});
    }
  }

  [[nodiscard]] bool has_readable_operands(const Graph::Node& node) const {
    return std::ranges::all_of(node.operands, [&](GraphValue operand) {
      const ValueFacts& facts = values_[operand];
      return facts.type == nullptr || (is_computable(*facts.type) && !facts.is_reinterpreted);
    });
  }

  // Eager's result depends on its loop order if a write meets other elements that it reads.
  [[nodiscard]] bool is_plain_write(const Graph::Node& node) const {
    const Call& call = node.call;
    const auto* self = std::get_if<Operand>(&call.arguments.front().value);
    if (call.writes.size() != 1 || self == nullptr || self->position != call.writes[0] ||
        call.results.size() != 1) {
      return false;
    }
    const ValueFacts& target = values_[node.operands[self->position]];
    const Size target_end = target.offset + span_of(target.type->sizes, target.type->strides);
    return std::ranges::all_of(node.operands, [&](GraphValue operand) {
      const ValueFacts& other = values_[operand];
      return other.root != target.root ||
             (other.offset == target.offset && has_same_geometry(*other.type, *target.type)) ||
             premises_.rely_on(other.offset >= target_end) ||
             premises_.rely_on(other.offset + span_of(other.type->sizes, other.type->strides) <=
                               target.offset);
    });
  }

  // Eager's CUDA operators take a CPU tensor of no dimensions as a number. Copies are another
  // matter: one from pinned memory reads it only when the stream gets there.
  [[nodiscard]] bool stays_on_device(const Graph::Node& node, Device device) const {
    bool has_own_operand = false;
    bool has_scalar = false;
    for (const GraphValue operand : node.operands) {
      const TensorType* type = values_[operand].type;
      if (type == nullptr) continue;
      if (type->device != device && (type->device.is_cuda() || !type->sizes.empty())) return false;
      (type->device == device ? has_own_operand : has_scalar) = true;
    }
    return !has_scalar || (has_own_operand && node.call.name != "aten::copy_");
  }

  [[nodiscard]] bool may_use_rule(const Graph::Node& node) const {
    const Call& call = node.call;
    const bool writes = !call.writes.empty();
    const auto is_plain = [&](const Result& result) {
      return result.type && is_computable(*result.type) && element_count(result.type->sizes) != 0 &&
             has_distinct_elements(result.type->sizes, result.type->strides, premises_) &&
             (writes ? result.alias && result.alias->is_same_tensor
                     : !result.alias && !result.type->requires_grad);
    };
    return !call.is_opaque && !call.is_random && !call.may_use_tf32 && !call.results.empty() &&
           std::ranges::all_of(call.results, is_plain) && has_readable_operands(node) &&
           stays_on_device(node, call.results.front().type->device) &&
           (!writes || is_plain_write(node));
  }

  Expr read(GraphValue value) {
    const ValueFacts& facts = values_[value];
    if (facts.type == nullptr) return builder_.whole(contents_[value]);
    return {builder_,
            {contents_[facts.root], facts.type->sizes, facts.type->strides, facts.offset}};
  }

  bool try_rule(const Graph::Node& node, GraphValue first_result) {
    const Rule* rule = find_rule(node.call.name);
    if (rule == nullptr || !may_use_rule(node)) return false;
    std::vector<RuleCall::Source> operands;
    for (const GraphValue operand : node.operands) {
      const bool is_number = values_[operand].type == nullptr;
      operands.push_back({read(operand), is_number ? std::optional(operand) : std::nullopt});
    }
    builder_.set_device(values_[first_result].type->device);
    RuleCall operation(builder_, node.call, std::move(operands), first_result);
    first_new_node_ = builder_.next_id();
    std::vector<Expr> results;
    try {
      results = (*rule)(operation).values;
      require(results.size() == node.call.results.size());
      // A failed check cannot give eager's error, so eager must be able to start again. On a GPU
      // it stops the device, as eager does.
      require(operation.failures().empty() || operation.is_on_cuda() ||
              !(is_committed_ || values_.is_irreversible(node)));
      for (size_t i = 0; i < results.size(); ++i) {
        if (!is_new_scatter(results[i])) {
          results[i] = conform(results[i], *values_[first_result + i].type);
        }
      }
    } catch (const Unsupported&) {
      return false;
    }
    for (const Expr& failure : operation.failures()) add_check(failure);
    number_ranges_.insert(operation.number_ranges().begin(), operation.number_ranges().end());
    for (size_t i = 0; i < results.size(); ++i) store(first_result + i, results[i]);
    if (!node.call.writes.empty()) {
      builder_.append({.kind = NodeKind::kVersionBump});
      if (const GraphValue root = values_[first_result].root; is_shared_[root])
        pending_writes_.insert(root);
    }
    return true;
  }

  static Expr conform(const Expr& result, const TensorType& type) {
    const Expr converted = result.to(type.dtype);
    return element_count(result.sizes()).hint() == element_count(type.sizes).hint()
               ? converted.reshape(type.sizes)
               : converted.expand(type.sizes);
  }

  void add_check(const Expr& failure) {
    View view = failure.view();
    for (size_t dim = 0; dim < view.sizes.size(); ++dim) {
      if (view.strides[dim] == 0) view.sizes[dim] = 1;
    }
    builder_.shared({.kind = NodeKind::kCheck, .dtype = DType::kBool, .operands = {view}});
  }

  [[nodiscard]] bool is_new_scatter(const Expr& result) const {
    const NodeId id = result.view().node;
    return id >= first_new_node_ && builder_.node(id).kind == NodeKind::kScatter;
  }

  // Whether it is all of what a routine has just made, and has the layout that is wanted.
  [[nodiscard]] bool is_routine_result(const Expr& result, const TensorType& type) const {
    const PrimitiveNode& node = builder_.node(result.view().node);
    return node.kind == NodeKind::kRoutineResult && !node.storage &&
           element_count(node.sizes) == element_count(type.sizes) &&
           result.has_strides(type.strides);
  }

  // Makes `result` the contents of `value`.
  void store(GraphValue value, const Expr& result) {
    const ValueFacts& facts = values_[value];
    const TensorType& type = *facts.type;
    const TensorType& root = *values_[facts.root].type;
    const bool covers_root =
        facts.offset == 0 && (has_same_geometry(type, root) ||
                              (is_dense(type.sizes, type.strides, premises_) &&
                               element_count(type.sizes) == span_of(root.sizes, root.strides)));
    NodeId id = result.view().node;
    if (is_new_scatter(result) ||
        (facts.root == value && (is_routine_result(result, type) || adopt(result, type)))) {
      builder_.node(id).storage = facts.root;
    } else if (covers_root) {
      // The copy in between can be kept apart, should the values read what they replace.
      const Expr source = facts.root == value ? result : copy_of(result);
      id = builder_
               .append({.dtype = type.dtype,
                        .sizes = type.sizes,
                        .strides = type.strides,
                        .operands = {source.view()},
                        .storage = facts.root})
               .view()
               .node;
    } else {
      id = scatter(Primitive::kCopy, read(value), {}, result).view().node;
    }
    contents_[facts.root] = id;
  }

  // Lets a node that nothing else reads, and that is never shared, take the result's layout.
  bool adopt(const Expr& result, const TensorType& type) {
    const View& view = result.view();
    PrimitiveNode& node = builder_.node(view.node);
    const bool is_unshared = node.kind == NodeKind::kReduce || node.kind == NodeKind::kConcat ||
                             node.kind == NodeKind::kUndefined;
    if (!is_unshared || view.node < first_new_node_ || view.node + 1 != builder_.next_id() ||
        view.offset != 0 || element_count(node.sizes) != element_count(type.sizes)) {
      return false;
    }
    Shape strides = node.strides;
    size_t from = 0;
    for (size_t dim = 0; dim < node.sizes.size(); ++dim) {
      if (node.sizes[dim] == 1) continue;
      while (view.sizes[from] == 1) ++from;
      if (view.sizes[from] != node.sizes[dim] || view.strides[from] != node.strides[dim])
        return false;
      strides[dim] = type.strides[from++];
    }
    node.strides = std::move(strides);
    return true;
  }

  const Graph& graph_;
  const GraphValues& values_;
  Premises& premises_;
  PrimitiveGraph result_;
  ExprBuilder builder_{result_, premises_};
  std::vector<NodeId> contents_;  // by root
  // By root: others can see it. It is an input, or autograd or another library may have kept it.
  std::vector<bool> is_shared_;
  std::set<GraphValue> pending_writes_;  // to shared roots, that no call has made happen yet
  std::set<NumberRange> number_ranges_;
  NodeId first_new_node_ = 0;  // of the rule at work
  bool is_committed_ = false;
};

}  // namespace

std::optional<PrimitiveGraph> decompose(const Graph& graph, const GraphValues& values,
                                        Premises& premises) {
  for (const Graph::Node& node : graph.nodes) {
    if (!has_fixed_geometry(node, values, premises)) return std::nullopt;
  }
  return Decomposer(graph, values, premises).run();
}

}  // namespace framejit::ir
