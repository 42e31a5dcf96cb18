#pragma once

#include <map>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "partition/batch.h"
#include "partition/outline.h"

namespace framejit::partition {

// Everything that one run of a graph does, in order. Tensors are named by graph value; the result
// of an in-place call goes by its operand's name.
struct Schedule {
  // Makes a root's tensor, for kernels to fill.
  struct Allocate {
    ir::GraphValue value;
  };
  // Makes a view without the dispatcher, for a call that only reads it and keeps nothing.
  struct Alias {
    ir::GraphValue value;
  };
  struct Dispatch {
    uint32_t node;
    std::vector<ir::GraphValue> operands;
    bool needs_autograd;
  };
  struct BumpVersion {
    ir::GraphValue value;
  };
  struct RunRoutine {
    struct Operand {
      BufferId buffer;
      ir::View view;
    };
    uint32_t node;
    ir::Routine routine;
    std::vector<Operand> operands;
  };
  struct Step {
    std::variant<Batch, RunRoutine, Allocate, Alias, Dispatch, BumpVersion> action;
    bool commits = false;
    std::vector<ir::GraphValue> released;  // afterwards

    // Those that it launches, if any.
    [[nodiscard]] std::span<const FusedKernel> kernels() const {
      const auto* batch = std::get_if<Batch>(&action);
      return batch != nullptr ? batch->kernels : std::span<const FusedKernel>();
    }
    // Those that its kernels or its routine use.
    [[nodiscard]] std::vector<BufferId> buffers() const;
  };
  struct ArenaBuffer {
    BufferId buffer;
    Size offset;  // in bytes
  };
  struct Arena {
    std::vector<ArenaBuffer> buffers;
    Size bytes = 0;
  };

  std::vector<Step> steps;
  std::vector<ir::GraphValue> outputs;
  // A buffer that is in none is the memory of the value with its number.
  std::map<ir::Device, Arena> arenas;

  // The schedule gives eager's results only if these overlap no other input, and these fit.
  std::vector<ir::GraphValue> written_inputs;
  std::vector<ir::NumberRange> number_ranges;
  bool leaves_memory_undefined = false;   // as `empty` does, unless algorithms are deterministic
  bool scatters_in_any_order = false;     // as a GPU does, unless algorithms are deterministic
  std::vector<ir::Condition> conditions;  // on sizes, beyond the graph's facts
};

// Decomposes, fuses and plans memory. Gives nothing if the graph can only be replayed as it is.
std::optional<Schedule> schedule_graph(const ir::Graph& graph, const ir::GraphValues& values,
                                       ir::Premises::Reach reach = ir::Premises::Reach::kNearHints);

// Conditions that pin each symbol which leaves a large kernel's vectors mostly empty, as the 3 of a
// list of points does. Knowing it, a schedule can put another loop innermost.
std::vector<ir::Condition> pins_for_short_loops(const Schedule& schedule);

// One for each step. Those that neither launch nor call have no operators.
std::vector<StepOutline> outline(const Schedule& schedule, const ir::Graph& graph);

}  // namespace framejit::partition
