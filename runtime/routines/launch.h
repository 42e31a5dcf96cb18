#pragma once

#include <vector>

#include "partition/schedule.h"
#include "runtime/cpu_device.h"

namespace framejit::runtime::routines {

// A routine with its operands, which shares its work among torch's threads.
class Launch {
 public:
  Launch(const partition::Schedule::RunRoutine& step, const AddressNumbers& addresses,
         ir::SizeProgram& sizes);

  void run(void* const* addresses, const int64_t* sizes) const;

 private:
  struct Operand {
    uint32_t address;
    RunSize offset;
    RunType type;
  };

  ir::Routine routine_;
  std::vector<Operand> operands_;
};

}  // namespace framejit::runtime::routines
