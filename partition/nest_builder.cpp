#include "partition/nest_builder.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "partition/loop_order.h"

namespace framejit::partition {
namespace {

using ir::NodeId;
using ir::NodeKind;
using ir::Primitive;
using ir::PrimitiveNode;
using Coordinates = std::vector<Index>;

constexpr size_t kMostPiecesOfConsumer = 12;

// Loops, and the position that they give in each dimension of the node being computed.
struct Domain {
  std::vector<Loop> loops;
  Coordinates coordinates;
};

// Why a nest cannot be built as things stand, and what to change before trying again.
struct Obstacle {
  enum class Remedy : uint8_t {
    kStoreNode,
    kSplitLoop,  // into an outer loop and an inner one of size `amount`
    kCutLoop,    // into two nests, the first with `amount` iterations of it
  };
  Remedy remedy;
  NodeId node;
  size_t loop = 0;
  Size amount = 0;
};

Index address_in(const ir::Shape& strides, const Size& offset, const Coordinates& coordinates,
                 size_t loop_count) {
  Index address{.offset = offset, .strides = ir::Shape(loop_count, 0)};
  for (size_t dim = 0; dim < coordinates.size(); ++dim) {
    if (strides[dim] == 0) continue;
    if (coordinates[dim].offset != 0) address.offset += strides[dim] * coordinates[dim].offset;
    for (size_t loop = 0; loop < loop_count; ++loop) {
      const Size& step = coordinates[dim].strides[loop];
      if (step != 0) address.strides[loop] += strides[dim] * step;
    }
  }
  return address;
}

// Takes whole multiples of `radix` out of `rest`, and gives their number. It goes by form, so that
// hints which happen to fit do not tie the nest to them. Any answer is safe.
Size take_digit(Size& rest, const Size& radix) {
  if (rest == 0 || (rest.is_constant() && !radix.is_constant())) return 0;
  if (rest.is_constant()) {
    return std::exchange(rest, rest.hint() % radix.hint()).hint() / radix.hint();
  }
  if (const std::optional<Size> whole = divide_exactly(rest, radix)) {
    rest = 0;
    return *whole;
  }
  const bool is_negative = rest.hint() < 0;
  const Size lead = radix.is_constant() ? radix : Size::sum_of({radix.terms().front()});
  Size digit = 0;
  for (const ir::Term& term : rest.terms())
    digit += divide_exactly(Size::sum_of({term}), lead).value_or(0);
  rest -= digit * radix;
  if (rest.is_constant()) digit += take_digit(rest, radix);
  if (!is_negative && rest.hint() < 0) {
    rest += radix;
    digit -= 1;
  }
  return digit;
}

// Builds one nest. After an obstacle it goes on with meaningless values, and its result is dropped.
class NestBuilder {
 public:
  NestBuilder(const ir::PrimitiveGraph& primitives, const Placement& placement, NodeId root,
              const Domain& domain, ir::Premises& premises)
      : nodes_(primitives.nodes),
        placement_(placement),
        root_(root),
        domain_(domain),
        premises_(premises) {
    stage_.nest.loops = domain.loops;
  }

  [[nodiscard]] const std::optional<Obstacle>& obstacle() const { return obstacle_; }

  Stage build() {
    const PrimitiveNode& node = nodes_[root_];
    const Coordinates& at = domain_.coordinates;
    stage_.origins.insert(node.origin);
    store_ = {
        .combine = node.primitive, .buffer = placement_.buffer_of(root_, node), .tensor = root_};
    if (node.kind == NodeKind::kScatter) {
      store_.kind = node.subscripts.empty() ? StoreKind::kAssign : StoreKind::kScatter;
      store_.index = address(node.operands[0], at);
      add_subscripts(store_.index, node, at);
      store_.value = read(node.operands[1], at);
    } else if (node.kind == NodeKind::kCheck) {
      store_.kind = StoreKind::kCheck;
      store_.index.strides.resize(domain_.loops.size());
      store_.value = read(node.operands[0], at);
    } else {
      ir::Shape strides = node.strides;
      for (size_t dim = 0; dim < strides.size(); ++dim)
        strides[dim] *= node.sizes[dim] != 1 ? 1 : 0;
      store_.index = address_in(strides, 0, at, domain_.loops.size());
      const bool reduces = node.kind == NodeKind::kReduce;
      store_.kind = reduces ? StoreKind::kReduce : StoreKind::kAssign;
      store_.value = reduces ? read(node.operands[0], at) : compute(root_, at);
    }
    if (store_.kind == StoreKind::kAssign) store_.combine = Primitive::kCopy;
    stage_.nest.stores = {store_};
    return std::move(stage_);
  }

 private:
  ValueId stop(Obstacle obstacle) {
    if (!obstacle_) obstacle_ = std::move(obstacle);
    return 0;
  }

  ValueId emit(Instruction instruction) {
    auto& body = stage_.nest.body;
    const auto found = std::ranges::find(body, instruction);
    if (found != body.end()) return static_cast<ValueId>(found - body.begin());
    body.push_back(std::move(instruction));
    return static_cast<ValueId>(body.size() - 1);
  }

  [[nodiscard]] Index address(const ir::View& view, const Coordinates& at) const {
    return address_in(view.strides, view.offset, at, domain_.loops.size());
  }

  [[nodiscard]] std::pair<Size, Size> range_of(const Index& index) const {
    return address_range(index, domain_.loops, premises_);
  }

  ValueId read(const ir::View& view, const Coordinates& at) {
    return element(view.node, address(view, at),
                   reads_in_place(view, nodes_[view.node]) ? &at : nullptr);
  }

  // `known_at` are the element's coordinates, if the caller has them.
  ValueId element(NodeId id, const Index& index, const Coordinates* known_at = nullptr) {
    if (obstacle_) return 0;
    const PrimitiveNode& node = nodes_[id];
    if (node.kind == NodeKind::kConstant || node.kind == NodeKind::kUndefined) {
      return emit({.dtype = node.dtype, .bits = node.bits});
    }
    if (node.kind == NodeKind::kIota) {
      return emit({.primitive = Primitive::kIndex, .dtype = node.dtype, .index = index});
    }
    if (placement_.is_stored(id)) return load(id, index);
    if (const auto known = computed_.find({id, index}); known != computed_.end()) {
      return known->second;
    }
    const Coordinates found_at = known_at != nullptr ? Coordinates() : coordinates_of(id, index);
    if (obstacle_) return 0;
    stage_.origins.insert(node.origin);
    inlining_.push_back(id);
    const ValueId value = compute(id, known_at != nullptr ? *known_at : found_at);
    inlining_.pop_back();
    return computed_[{id, index}] = value;
  }

  // Whether this nest may read at `index` the memory that it is overwriting.
  [[nodiscard]] bool survives_own_store(const Index& index) const {
    const PrimitiveNode& root = nodes_[root_];
    if (store_.kind != StoreKind::kAssign || !index.indirect.empty()) return false;
    if (index == store_.index) return true;
    if (root.kind != NodeKind::kScatter) return false;
    const ir::View& target = root.operands[0];
    const auto [first, last] = range_of(index);
    Size target_last = target.offset;
    for (size_t dim = 0; dim < target.sizes.size(); ++dim) {
      target_last += (target.sizes[dim] - 1) * target.strides[dim];
    }
    return premises_.rely_on(last < target.offset) || premises_.rely_on(first > target_last);
  }

  ValueId load(NodeId id, const Index& index) {
    const NodeId overwriter = placement_.overwritten_by[id];
    if (overwriter < root_ || (overwriter == root_ && !survives_own_store(index))) {
      const auto in_time =
          std::ranges::find_if(inlining_, [&](NodeId n) { return n < overwriter; });
      if (in_time == inlining_.end()) throw std::logic_error("framejit: a read of lost memory");
      return stop({Obstacle::Remedy::kStoreNode, *in_time});
    }
    return emit({.primitive = Primitive::kLoad,
                 .dtype = nodes_[id].dtype,
                 .buffer = placement_.buffer_of(id, nodes_[id]),
                 .index = index});
  }

  ValueId compute(NodeId id, const Coordinates& at) {
    const PrimitiveNode& node = nodes_[id];
    if (node.kind == NodeKind::kConcat) return read_piece(id, at);
    if (node.kind == NodeKind::kGather) {
      Index index = address(node.operands[0], at);
      add_subscripts(index, node, at);
      return element(node.operands[0].node, index);
    }
    Instruction instruction{.primitive = node.primitive, .dtype = node.dtype};
    for (size_t i = 0; i < node.operands.size(); ++i) {
      instruction.operands[i] = read(node.operands[i], at);
    }
    return node.primitive == Primitive::kCopy ? instruction.operands[0] : emit(instruction);
  }

  void add_subscripts(Index& index, const PrimitiveNode& node, const Coordinates& at) {
    const auto number = [&](const Size& value) {
      if (value.is_constant()) return emit({.dtype = ir::DType::kInt64, .bits = value.hint()});
      return emit({.primitive = Primitive::kIndex,
                   .dtype = ir::DType::kInt64,
                   .index = {value, ir::Shape(domain_.loops.size())}});
    };
    const auto apply = [&](Primitive primitive, std::array<ValueId, 3> operands) {
      const ir::DType dtype = info(primitive).gives_bool ? ir::DType::kBool : ir::DType::kInt64;
      return emit({primitive, dtype, operands});
    };
    const size_t first = node.operands.size() - node.subscripts.size();
    for (size_t i = 0; i < node.subscripts.size(); ++i) {
      const auto& [size, stride] = node.subscripts[i];
      ValueId value = read(node.operands[first + i], at);
      value = apply(Primitive::kSelect, {apply(Primitive::kLess, {value, number(0)}),
                                         apply(Primitive::kAdd, {value, number(size)}), value});
      value =
          apply(Primitive::kMin, {apply(Primitive::kMax, {value, number(0)}), number(size - 1)});
      index.indirect.emplace_back(value, stride);
    }
  }

  // Finds the piece of a concat that all iterations fall in.
  ValueId read_piece(NodeId id, Coordinates at) {
    const PrimitiveNode& node = nodes_[id];
    Index& position = at[node.dim];
    auto piece = node.operands.begin();
    while (premises_.rely_on(range_of(position).first >= piece->sizes[node.dim])) {
      position.offset -= (piece++)->sizes[node.dim];
    }
    const Size& end = piece->sizes[node.dim];
    const auto [first, last] = range_of(position);
    if (premises_.rely_on(last < end)) return read(*piece, at);

    const auto loop = static_cast<size_t>(
        std::ranges::max_element(position.strides, {}, &Size::hint) - position.strides.begin());
    const Size& stride = position.strides[loop];
    if (stride.hint() > 0 && !domain_.loops[loop].is_serial) {
      const Size inside = ceil_div(end - first, stride);
      const Size outside = domain_.loops[loop].size - inside;
      if ((last - (stride * outside) < end).hint() && premises_.rely_on(inside > 0) &&
          premises_.rely_on(outside > 0)) {
        return stop({Obstacle::Remedy::kCutLoop, id, loop, inside});
      }
    }
    return stop({Obstacle::Remedy::kStoreNode, id});
  }

  // Undoes a node's layout. Each stride is written in the layout's mixed radix; if no digit can
  // then leave its dimension, the digits are the coordinates.
  Coordinates coordinates_of(NodeId id, Index index) {
    const PrimitiveNode& node = nodes_[id];
    const size_t loop_count = domain_.loops.size();
    std::vector<size_t> dims(node.sizes.size());
    std::iota(dims.begin(), dims.end(), 0);
    std::ranges::sort(dims, std::greater{}, [&](size_t dim) { return node.strides[dim].hint(); });
    Coordinates at(dims.size(), Index{.strides = ir::Shape(loop_count, 0)});
    for (const size_t dim : dims) {
      if (node.sizes[dim] == 1) continue;
      at[dim].offset = take_digit(index.offset, node.strides[dim]);
      for (size_t loop = 0; loop < loop_count; ++loop) {
        if (domain_.loops[loop].size == 1) continue;
        at[dim].strides[loop] = take_digit(index.strides[loop], node.strides[dim]);
      }
      const auto [first, last] = range_of(at[dim]);
      if (!premises_.rely_on(first >= 0) || !premises_.rely_on(last < node.sizes[dim])) {
        stop(remedy_for_carry(id, at[dim], node.sizes[dim]));
        return at;
      }
    }
    if (range_of(index) != std::pair<Size, Size>{0, 0}) {
      stop({Obstacle::Remedy::kStoreNode, id});
    }
    return at;
  }

  [[nodiscard]] Obstacle remedy_for_carry(NodeId id, const Index& coordinate,
                                          const Size& size) const {
    for (size_t loop = 0; loop < domain_.loops.size(); ++loop) {
      if (coordinate.strides[loop].hint() == 0) continue;
      const std::optional<Size> fitting =
          divide_exactly(size, premises_.abs(coordinate.strides[loop]));
      const Size& count = domain_.loops[loop].size;
      if (fitting && fitting->hint() > 1 && fitting->hint() < count.hint() &&
          divide_exactly(count, *fitting)) {
        return {Obstacle::Remedy::kSplitLoop, id, loop, *fitting};
      }
    }
    return {Obstacle::Remedy::kStoreNode, id};
  }

  const std::vector<PrimitiveNode>& nodes_;
  const Placement& placement_;
  NodeId root_;
  const Domain& domain_;
  ir::Premises& premises_;
  Stage stage_;
  Store store_;
  std::map<std::pair<NodeId, Index>, ValueId> computed_;
  std::vector<NodeId> inlining_;  // outermost first
  std::optional<Obstacle> obstacle_;
};

Domain whole_domain(const PrimitiveNode& node) {
  const bool spans_operand = node.kind == NodeKind::kReduce || node.kind == NodeKind::kScatter ||
                             node.kind == NodeKind::kCheck;
  const ir::Shape& sizes = spans_operand ? node.operands[0].sizes : node.sizes;
  Domain domain;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const bool is_serial = (node.kind == NodeKind::kReduce && node.sizes[dim] == 1) ||
                           (node.kind == NodeKind::kScatter && node.operands[0].strides[dim] == 0);
    domain.loops.push_back({sizes[dim], is_serial});
    domain.coordinates.push_back({.strides = ir::Shape(sizes.size(), 0)});
    domain.coordinates.back().strides[dim] = sizes[dim] != 1 ? 1 : 0;
  }
  return domain;
}

void split(Domain& domain, size_t loop, const Size& inner_size) {
  const auto position = static_cast<ptrdiff_t>(loop);
  const Loop outer{*divide_exactly(domain.loops[loop].size, inner_size),
                   domain.loops[loop].is_serial};
  domain.loops[loop].size = inner_size;
  domain.loops.insert(domain.loops.begin() + position, outer);
  for (Index& at : domain.coordinates) {
    at.strides.insert(at.strides.begin() + position, at.strides[loop] * inner_size);
  }
}

// Leaves `domain` the iterations from `count` on, and returns those before.
Domain cut(Domain& domain, size_t loop, const Size& count) {
  Domain head = domain;
  head.loops[loop].size = count;
  domain.loops[loop].size -= count;
  for (Index& at : domain.coordinates) at.offset += at.strides[loop] * count;
  for (Domain* part : {&head, &domain}) {
    for (Index& at : part->coordinates) at.strides[loop] *= part->loops[loop].size != 1 ? 1 : 0;
  }
  return head;
}

std::vector<Stage> stages_of(const ir::PrimitiveGraph& primitives, Placement& placement, NodeId id,
                             ir::Premises& premises) {
  const PrimitiveNode& node = primitives.nodes[id];
  const size_t most_pieces =
      kMostPiecesOfConsumer + (node.kind == NodeKind::kConcat ? node.operands.size() : 0);
  std::vector<Stage> stages;
  std::vector<Domain> pending{whole_domain(node)};
  while (!pending.empty()) {
    NestBuilder builder(primitives, placement, id, pending.back(), premises);
    Stage stage = builder.build();
    const std::optional<Obstacle>& obstacle = builder.obstacle();
    if (!obstacle) {
      order_loops(stage.nest);
      stages.push_back(std::move(stage));
      pending.pop_back();
    } else if (obstacle->remedy == Obstacle::Remedy::kSplitLoop) {
      split(pending.back(), obstacle->loop, obstacle->amount);
    } else if (obstacle->remedy == Obstacle::Remedy::kCutLoop &&
               (obstacle->node == id || stages.size() + pending.size() < most_pieces)) {
      pending.push_back(cut(pending.back(), obstacle->loop, obstacle->amount));
    } else {
      if (placement.is_stored(obstacle->node)) throw std::logic_error("framejit: no loops fit");
      placement.places[obstacle->node] = Place::kTemporary;
      stages.clear();
      pending = {whole_domain(node)};
    }
  }
  return stages;
}

}  // namespace

std::vector<std::vector<Stage>> build_stages(const ir::PrimitiveGraph& primitives,
                                             Placement& placement, ir::Premises& premises) {
  std::vector<std::vector<Stage>> stages(primitives.nodes.size());
  // Readers come first, since they may ask for more of what they read to be stored.
  for (NodeId id = primitives.nodes.size(); id-- > 0;) {
    const NodeKind kind = primitives.nodes[id].kind;
    if (placement.is_stored(id) && kind != NodeKind::kMemory && kind != NodeKind::kCall &&
        kind != NodeKind::kUndefined && kind != NodeKind::kRoutine &&
        kind != NodeKind::kRoutineResult) {
      stages[id] = stages_of(primitives, placement, id, premises);
    }
  }
  return stages;
}

}  // namespace framejit::partition
