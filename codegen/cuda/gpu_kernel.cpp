#include "codegen/cuda/gpu_kernel.h"

#include <llvm/IR/Module.h>

#include <algorithm>
#include <map>

#include "codegen/cuda/gpu_memory.h"
#include "codegen/cuda/gpu_parameters.h"
#include "codegen/cuda/gpu_threads.h"
#include "codegen/cuda/row_flow.h"

namespace framejit::codegen {
namespace {

using ir::DType;
using ir::Primitive;
using llvm::Value;
using partition::Index;
using partition::Instruction;
using partition::LoopNest;
using partition::Store;
using partition::StoreKind;
using Layout = GpuStage::Layout;

constexpr std::array kNames = {"framejit_flat", "framejit_tiles", "framejit_rows",
                               "framejit_columns"};

// What has been computed, by pass and position.
using Memo = std::map<std::pair<size_t, size_t>, LaneValues>;

// A thread's share of an item's iterations in one step. The same turn of each pass covers the same
// positions in the row.
struct Turn {
  Value* start = nullptr;
  int number = 0;
  std::map<size_t, Place> places;  // by pass
  Memo values;
};

struct Item {
  Place place;
  Memo values;  // those that do not vary within it
  Memo totals;
  std::vector<Turn> turns;  // unless they are in a loop
};

// Where code is being emitted. Values are computed when they are first asked for.
struct Scope {
  Item* item;
  Turn* turn;  // null outside the item's own loops
  size_t pass;
};

class KernelEmitter {
 public:
  KernelEmitter(llvm::IRBuilder<>& builder, const GpuStage& stage, const GpuTarget& target,
                GpuParameters parameters)
      : b_(builder),
        stage_(stage),
        flow_(find_row_flow(stage.kernel, stage.is_looped).value()),
        elements_(b_, target),
        memory_(b_, elements_, stage.threads),
        threads_(b_, stage, parameters.block, memory_.thread(), std::move(parameters.sizes)),
        buffers_(std::move(parameters.buffers)),
        is_stored_(buffers_.size()),
        lane_count_(stage.width * stage.height) {
    for (const LoopNest& pass : stage.kernel.passes) {
      for (const partition::Access& access : accesses_of(pass)) {
        if (access.store != nullptr) is_stored_[access.buffer] = true;
      }
      if (pass.has(StoreKind::kCheck) && has_failed_ == nullptr)
        has_failed_ = variable(b_.getFalse());
    }
  }

  void emit() {
    std::vector<Item> items(stage_.repeats);
    for (int repeat = 0; repeat < stage_.repeats; ++repeat) {
      items[repeat].place = threads_.item(repeat);
      for (int number = 0; number < stage_.turns; ++number) {
        items[repeat].turns.push_back({.number = number});
      }
    }
    for (size_t pass = 0; pass < stage_.kernel.passes.size(); ++pass) {
      for (Item& item : items) start_loads({&item, nullptr, pass}, item.turns);
      for (Item& item : items) emit_pass({&item, nullptr, pass});
    }
    if (has_failed_ != nullptr) memory_.assert_not(read(has_failed_));
  }

 private:
  [[nodiscard]] const LoopNest& nest(Scope scope) const { return stage_.kernel.passes[scope.pass]; }
  [[nodiscard]] bool has_turns(Scope scope) const {
    return nest(scope).loops.size() > stage_.kernel.row_depth;
  }
  [[nodiscard]] DType dtype_of(partition::BufferId buffer) const {
    return stage_.kernel.buffers[buffer].dtype;
  }
  [[nodiscard]] LaneValues spread(Value* value) const { return LaneValues(lane_count_, value); }

  // The back end promotes it to a register.
  llvm::AllocaInst* variable(Value* initial) {
    llvm::BasicBlock& entry = b_.GetInsertBlock()->getParent()->getEntryBlock();
    llvm::AllocaInst* place =
        llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(initial->getType());
    b_.CreateStore(initial, place);
    return place;
  }
  Value* read(llvm::AllocaInst* place) { return b_.CreateLoad(place->getAllocatedType(), place); }

  const Place& place_of(Scope scope) {
    if (scope.turn == nullptr) return scope.item->place;
    const auto [entry, is_new] = scope.turn->places.try_emplace(scope.pass);
    if (is_new) {
      entry->second =
          threads_.turn(scope.item->place, nest(scope), scope.turn->start, scope.turn->number);
    }
    return entry->second;
  }

  // The strides of an index from one lane to the next, and from one row of lanes to the next.
  [[nodiscard]] std::pair<ir::Size, ir::Size> lane_strides(Scope scope, const Index& index) const {
    const std::optional<size_t> loop = stage_.vector_loop(nest(scope));
    return {loop ? index.strides[*loop] : 0,
            stage_.layout == Layout::kTiles ? index.strides[*loop - 1] : 0};
  }

  Value* direct_part(const Index& index, const std::vector<Value*>& counters) {
    Value* sum = threads_.value_of(index.offset);
    for (size_t loop = 0; loop < counters.size(); ++loop) {
      sum = threads_.add(sum,
                         threads_.multiply(counters[loop], threads_.value_of(index.strides[loop])));
    }
    return sum;
  }

  // An index in each lane, as a number or as an address. Lanes that agree get the same value.
  LaneValues positions(Scope scope, const Index& index, Value* buffer, llvm::Type* element,
                       bool is_vector) {
    const auto widen = [&](Value* number) { return b_.CreateSExt(number, b_.getInt64Ty()); };
    const auto advance = [&](Value* from, Value* distance) {
      distance = widen(distance);
      if (distance == b_.getInt64(0)) return from;
      return element != nullptr ? b_.CreateGEP(element, from, distance)
                                : b_.CreateAdd(from, distance);
    };
    const auto times = [&](int count, const ir::Size& stride) {
      return threads_.multiply(threads_.value_of(count), threads_.value_of(stride));
    };
    const Place& place = place_of(scope);
    const bool wraps = stage_.wraps_vectors && !is_vector &&
                       std::ranges::count(index.strides, ir::Size(0)) != std::ssize(index.strides);
    Value* first = wraps ? buffer : advance(buffer, direct_part(index, place.counters));
    const auto [along, across] = lane_strides(scope, index);
    LaneValues result;
    std::map<std::tuple<int, int, std::vector<Value*>>, Value*> known;
    for (int lane = 0; lane < lane_count_; ++lane) {
      const int column = along == 0 && !wraps ? 0 : lane % stage_.width;
      const int row = across == 0 ? 0 : lane / stage_.width;
      std::vector<Value*> terms;
      terms.reserve(index.indirect.size());
      for (const auto& term : index.indirect) terms.push_back(value(scope, term.first)[lane]);
      Value*& position = known[{column, row, terms}];
      if (position == nullptr) {
        position = first;
        for (size_t i = 0; i < terms.size(); ++i) {
          position = advance(
              position, b_.CreateMul(terms[i], widen(threads_.value_of(index.indirect[i].second))));
        }
        position =
            advance(position, wraps ? direct_part(index, place.lane_counters[lane])
                                    : threads_.add(times(column, along), times(row, across)));
      }
      result.push_back(position);
    }
    return result;
  }

  // Calls `visit` with the address and the lanes of each access that an index needs. Of lanes with
  // one address it names only the first. Returns the address of each lane.
  template <typename Visit>
  LaneValues for_each_access(Scope scope, const Index& index, Value* buffer, DType dtype,
                             int length, Visit visit) {
    LaneValues addresses =
        positions(scope, index, buffer, elements_.generic().memory_type(dtype), length > 1);
    const int step = lane_strides(scope, index).first == 1 ? 1 : stage_.width;
    llvm::DenseSet<Value*> done;
    for (int first = 0; first < lane_count_; ++first) {
      if (done.contains(addresses[first])) continue;
      llvm::SmallVector<int> lanes;
      for (int i = 0; i < length; ++i) {
        lanes.push_back(first + (i * step));
        done.insert(addresses[lanes.back()]);
      }
      visit(addresses[first], lanes);
    }
    return addresses;
  }

  LaneValues load(Scope scope, size_t position) {
    if (const std::optional<RowFlow::Source>& source = flow_.sources[scope.pass][position]) {
      return source->is_total ? scope.item->totals.at({source->pass, source->position})
                              : value({scope.item, scope.turn, source->pass}, source->position);
    }
    const Instruction& load = nest(scope).body[position];
    if (stage_.buffers[load.buffer].kind == GpuBuffer::Kind::kValue) {
      return spread(elements_.unpack(buffers_[load.buffer], 0, load.dtype));
    }
    const int length = stage_.access_lengths[scope.pass][position];
    LaneValues values(lane_count_);
    const LaneValues addresses =
        for_each_access(scope, load.index, buffers_[load.buffer], load.dtype, length,
                        [&](Value* address, const auto& lanes) {
                          const LaneValues loaded =
                              memory_.load(address, load.dtype, length, !is_stored_[load.buffer]);
                          for (int i = 0; i < length; ++i) values[lanes[i]] = loaded[i];
                        });
    for (int lane = 0; lane < lane_count_; ++lane) {
      values[lane] = values[std::ranges::find(addresses, addresses[lane]) - addresses.begin()];
    }
    return values;
  }

  LaneValues compute(Scope scope, size_t position) {
    const Instruction& instruction = nest(scope).body[position];
    if (instruction.is_load()) return load(scope, position);
    if (instruction.has_index())
      return positions(scope, instruction.index, b_.getInt64(0), nullptr, false);
    if (instruction.primitive == Primitive::kConstant) {
      return spread(elements_.generic().constant(instruction.bits, instruction.dtype));
    }
    std::vector<std::vector<Value*>> operands(lane_count_);  // by lane
    DType dtype = instruction.dtype;
    for_each_operand(instruction, [&](size_t operand) {
      const LaneValues& lanes = value(scope, operand);
      for (int lane = 0; lane < lane_count_; ++lane) operands[lane].push_back(lanes[lane]);
      dtype = nest(scope).body[operand].dtype;
    });
    LaneValues result;
    for (const std::vector<Value*>& own : operands) {
      const size_t same = std::ranges::find(operands, own) - operands.begin();
      result.push_back(same < result.size() ? result[same]
                       : instruction.primitive == Primitive::kCast
                           ? elements_.cast(own[0], dtype, instruction.dtype)
                           : elements_.apply(instruction.primitive, dtype, own));
    }
    return result;
  }

  const LaneValues& value(Scope scope, size_t position) {
    if (!flow_.varies[scope.pass][position]) scope.turn = nullptr;
    Memo& memo = scope.turn != nullptr ? scope.turn->values : scope.item->values;
    const auto known = memo.find({scope.pass, position});
    if (known != memo.end()) return known->second;
    return memo.emplace(std::pair(scope.pass, position), compute(scope, position)).first->second;
  }

  void start_load(Scope scope, size_t position) {
    const Instruction& load = nest(scope).body[position];
    const std::optional<RowFlow::Source>& source = flow_.sources[scope.pass][position];
    if (load.is_load() && !source) value(scope, position);
    // What is computed again has loads of its own.
    if (source && scope.turn != nullptr && scope.turn->start != nullptr) {
      start_operand_loads({scope.item, scope.turn, source->pass}, source->position);
    }
  }

  void start_operand_loads(Scope scope, size_t position) {
    std::vector<bool> is_needed(position + 1);
    is_needed[position] = true;
    for (size_t next = position + 1; next-- > 0;) {
      if (!is_needed[next] || !flow_.varies[scope.pass][next]) continue;
      for_each_operand(nest(scope).body[next], [&](size_t operand) { is_needed[operand] = true; });
      start_load(scope, next);
    }
  }

  // Loads come before the first store, which nothing can be moved across, to be under way together.
  void start_loads(Scope scope, std::vector<Turn>& turns) {
    const bool is_outside_loop = stage_.is_looped && turns.front().start == nullptr;
    for (size_t position = 0; position < nest(scope).body.size(); ++position) {
      if (!flow_.varies[scope.pass][position]) {
        start_load(scope, position);
        continue;
      }
      for (int number = 0; number < threads_.turn_count(nest(scope)) && !is_outside_loop;
           ++number) {
        start_load({scope.item, &turns[number], scope.pass}, position);
      }
    }
  }

  void write(Scope scope, size_t position, const LaneValues& values, Value* condition) {
    const Store& store = nest(scope).stores[position];
    if (stage_.buffers[store.buffer].kind == GpuBuffer::Kind::kRegisters) return;
    const DType dtype = dtype_of(store.buffer);
    Value* buffer = buffers_[store.buffer];
    if (store.kind == StoreKind::kReduce && stage_.parts > 1) {
      buffer = b_.CreateGEP(elements_.generic().memory_type(dtype), buffer, threads_.part_offset());
    }
    const int length = stage_.access_lengths[scope.pass][nest(scope).body.size() + position];
    for_each_access(
        scope, store.index, buffer, dtype, length, [&](Value* address, const auto& lanes) {
          LaneValues stored;
          for (const int lane : lanes) stored.push_back(values[lane]);
          if (store.kind == StoreKind::kScatter && store.combine != Primitive::kCopy) {
            memory_.combine_atomically(condition, address, store.combine, dtype, stored);
          } else {
            memory_.store(condition, address, dtype, stored);
          }
        });
  }

  // Whether the thread may store what its whole team has computed.
  Value* speaks_for_team(const Item& item) {
    if (stage_.team == 1) return item.place.is_active;
    return b_.CreateAnd(item.place.is_active, threads_.leads_team());
  }

  using Totals =
      std::vector<std::vector<llvm::AllocaInst*>>;  // by store, and by lane if they differ

  void accumulate(Scope scope, const Store& store, const std::vector<llvm::AllocaInst*>& totals) {
    const DType dtype = dtype_of(store.buffer);
    const Instruction& term = nest(scope).body[store.value];
    const bool adds_products =
        store.combine == Primitive::kAdd && term.primitive == Primitive::kMul;
    const auto add_lane = [&](Value* total, int lane) {
      if (!adds_products) {
        return elements_.combine(store.combine, dtype, total, value(scope, store.value)[lane]);
      }
      const auto factor = [&](int i) { return value(scope, term.operands[i])[lane]; };
      return elements_.apply(Primitive::kMulAdd, dtype, std::array{factor(0), factor(1), total});
    };
    Value* is_active = place_of(scope).is_active;
    for (size_t lane = 0; lane < totals.size(); ++lane) {
      Value* total = read(totals[lane]);
      Value* updated = nullptr;
      if (std::ssize(totals) == lane_count_) {
        updated = add_lane(total, lane);
      } else {  // A vector is summed first, so that the total takes fewer roundings.
        updated = value(scope, store.value)[0];
        for (int next = 1; next < lane_count_; ++next) updated = add_lane(updated, next);
        updated = elements_.combine(store.combine, dtype, total, updated);
      }
      if (is_active != b_.getTrue()) updated = b_.CreateSelect(is_active, updated, total);
      b_.CreateStore(updated, totals[lane]);
    }
  }

  void emit_stores(Scope scope, const Totals& totals) {
    const std::vector<Store>& stores = nest(scope).stores;
    for (size_t position = 0; position < stores.size(); ++position) {
      const Store& store = stores[position];
      if (store.kind == StoreKind::kReduce) {
        accumulate(scope, store, totals[position]);
        continue;
      }
      const LaneValues& values = value(scope, store.value);
      Value* is_active =
          scope.turn != nullptr ? place_of(scope).is_active : speaks_for_team(*scope.item);
      if (store.kind != StoreKind::kCheck) {
        write(scope, position, values, is_active);
        continue;
      }
      Value* fails = b_.CreateAnd(is_active, b_.CreateOr(values));
      b_.CreateStore(b_.CreateOr(read(has_failed_), fails), has_failed_);
    }
  }

  Totals start_totals(Scope scope) {
    Totals totals;
    for (const Store& store : nest(scope).stores) {
      std::vector<llvm::AllocaInst*>& lanes = totals.emplace_back();
      if (store.kind != StoreKind::kReduce) continue;
      lanes.resize(stage_.layout == Layout::kRows ? 1 : lane_count_);
      for (llvm::AllocaInst*& total : lanes) {
        total = variable(elements_.generic().identity(store.combine, dtype_of(store.buffer)));
      }
    }
    return totals;
  }

  void finish_totals(Scope scope, const Totals& totals) {
    for (size_t position = 0; position < totals.size(); ++position) {
      const Store& store = nest(scope).stores[position];
      if (store.kind != StoreKind::kReduce) continue;
      LaneValues values;
      for (llvm::AllocaInst* total : totals[position]) values.push_back(read(total));
      if (has_turns(scope)) {
        values = memory_.reduce_across_team(store.combine, dtype_of(store.buffer), values,
                                            stage_.team, threads_.team_spacing());
      }
      values.resize(lane_count_, values.front());
      scope.item->totals[{scope.pass, position}] = values;
      write(scope, position, values, speaks_for_team(*scope.item));
    }
  }

  void emit_pass(Scope scope) {
    for (size_t position = 0; position < nest(scope).body.size(); ++position) {
      if (!flow_.varies[scope.pass][position]) value(scope, position);
    }
    const Totals totals = start_totals(scope);
    const auto take_turns = [&](std::vector<Turn>& turns) {
      for (int number = 0; number < threads_.turn_count(nest(scope)); ++number) {
        emit_stores({scope.item, &turns[number], scope.pass}, totals);
      }
    };
    if (!has_turns(scope)) {
      emit_stores(scope, totals);
    } else if (!stage_.is_looped) {
      take_turns(scope.item->turns);
    } else {
      threads_.for_each_round(nest(scope), [&](Value* start) {
        std::vector<Turn> turns = scope.item->turns;
        for (Turn& turn : turns) turn.start = start;
        start_loads(scope, turns);
        take_turns(turns);
      });
    }
    finish_totals(scope, totals);
  }

  llvm::IRBuilder<>& b_;
  const GpuStage& stage_;
  RowFlow flow_;
  GpuElements elements_;
  GpuMemory memory_;
  GpuThreads threads_;
  std::vector<Value*> buffers_;
  std::vector<bool> is_stored_;  // by buffer
  int lane_count_;
  llvm::AllocaInst* has_failed_ = nullptr;
};

}  // namespace

llvm::Function* emit_gpu_kernel(llvm::Module& module, const GpuStage& stage,
                                const GpuTarget& target) {
  llvm::IRBuilder<> b(module.getContext());
  llvm::Function* function =
      declare_kernel(module, kNames[static_cast<size_t>(stage.layout)], stage);
  function->addFnAttr("nvvm.maxntid", std::to_string(stage.threads));
  // Left to itself, ptxas would spill a loop's totals to fit another block on a processor.
  if (stage.is_looped && stage.layout == Layout::kColumns)
    function->addFnAttr("nvvm.minctasm", "1");
  function->setConvergent();
  function->setDoesNotThrow();
  b.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", function));
  KernelEmitter(b, stage, target, read_parameters(b, stage)).emit();
  b.CreateRetVoid();
  return function;
}

}  // namespace framejit::codegen
