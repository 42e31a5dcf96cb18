#include "codegen/jit.h"

#include <dlfcn.h>
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <pthread.h>
#include <unwind.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <shared_mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "codegen/host_target.h"
#include "codegen/llvm_errors.h"
#include "codegen/object_cache.h"

extern "C" void __gxx_personality_v0();  // NOLINT(bugprone-reserved-identifier,readability-*)

namespace framejit::codegen {
namespace {

namespace orc = llvm::orc;

void check(llvm::Error error) {
  if (error) throw std::runtime_error("framejit: LLVM: " + llvm::toString(std::move(error)));
}

template <typename T>
T checked(llvm::Expected<T> result) {
  check(result.takeError());
  return std::forward<T>(*result);
}

bool has_feature(const orc::JITTargetMachineBuilder& builder, const std::string& name) {
  return llvm::is_contained(builder.getFeatures().getFeatures(), "+" + name);
}

orc::JITTargetMachineBuilder describe_host() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  auto builder = checked(orc::JITTargetMachineBuilder::detectHost());
  const char* capability = std::getenv("ATEN_CPU_CAPABILITY");  // NOLINT(concurrency-mt-unsafe)
  if (capability != nullptr && std::string_view(capability) == "avx2" &&
      has_feature(builder, "avx2")) {
    builder.setCPU("haswell");
    builder.getFeatures() = llvm::SubtargetFeatures("+avx2,+fma,+f16c");
  }
  builder.setRelocationModel(llvm::Reloc::PIC_);
  builder.setCodeModel(llvm::CodeModel::Small);
  return builder;
}

// The process's one linker. Never destroyed, since machine code may be released during exit.
class Linker {
 public:
  static Linker& instance() {
    static auto* const linker = new Linker;
    return *linker;
  }

  [[nodiscard]] const HostTarget& target() const { return target_; }

  std::unique_ptr<llvm::MemoryBuffer> emit_object(llvm::Module& module, OptLevel level) {
    const std::shared_lock no_fork(fork_gate_);
    std::unique_ptr<llvm::TargetMachine> machine = borrow_machine(level);
    module.setTargetTriple(machine->getTargetTriple());
    module.setDataLayout(machine->createDataLayout());
    const auto compile = [&] {
      return emit_or_throw(module, [&] {
        return checked(orc::SimpleCompiler(*machine)(module))->getBuffer().str();
      });
    };
    // Glue is full of this process's addresses.
    const std::string object =
        level == OptLevel::kNone ? compile() : find_or_emit(module, *machine, compile);
    const std::scoped_lock lock(pool_mutex_);
    pool_for(level).push_back(std::move(machine));
    return llvm::MemoryBuffer::getMemBufferCopy(object);
  }

  void define(llvm::StringRef name, void* address) {
    const std::shared_lock no_fork(fork_gate_);
    const orc::ExecutorSymbolDef symbol(orc::ExecutorAddr::fromPtr(address),
                                        llvm::JITSymbolFlags::Exported);
    // It fails only if the name is defined already.
    llvm::consumeError(jit_->getMainJITDylib().define(
        orc::absoluteSymbols({{jit_->mangleAndIntern(name), symbol}})));
  }

  // Each object gets a library of its own, so that modules may use the same names.
  orc::JITDylib& load(std::unique_ptr<llvm::MemoryBuffer> object) {
    const std::shared_lock no_fork(fork_gate_);
    auto& library = jit_->getExecutionSession().createBareJITDylib(std::to_string(++libraries_));
    library.addToLinkOrder(jit_->getMainJITDylib());
    library.addToLinkOrder(*jit_->getProcessSymbolsJITDylib());
    check(jit_->addObjectFile(library, std::move(object)));
    return library;
  }

  void* look_up(orc::JITDylib& library, std::string_view name) {
    const std::shared_lock no_fork(fork_gate_);
    return checked(jit_->lookup(library, name)).toPtr<void*>();
  }

  void unload(orc::JITDylib& library) {
    const std::shared_lock no_fork(fork_gate_);
    llvm::consumeError(jit_->getExecutionSession().removeJITDylib(library));
  }

 private:
  using MachinePool = std::vector<std::unique_ptr<llvm::TargetMachine>>;

  Linker() : host_(describe_host()) {
    jit_ = checked(orc::LLJITBuilder().setJITTargetMachineBuilder(host_).create());
    // Python loads extensions locally, so a process-wide search would miss the C++ runtime.
    define("__gxx_personality_v0", reinterpret_cast<void*>(&__gxx_personality_v0));
    define("_Unwind_Resume", reinterpret_cast<void*>(&_Unwind_Resume));
    const auto has = [&](const char* feature) { return has_feature(host_, feature); };
    target_.can_run_kernels = has("avx2") && has("fma") && has("f16c");
    if (has("avx512bw") && has("avx512dq") && has("avx512vl")) target_.vector_bytes = 64;
    // A fork waits until no thread is inside LLVM. The child cannot unlock what its parent locked.
    pthread_atfork([] { instance().fork_gate_.lock(); }, [] { instance().fork_gate_.unlock(); },
                   [] { new (&instance().fork_gate_) std::shared_mutex; });
  }

  MachinePool& pool_for(OptLevel level) { return idle_machines_[level == OptLevel::kLess ? 1 : 0]; }

  // A target machine serves one thread at a time, and its first use is slow.
  std::unique_ptr<llvm::TargetMachine> borrow_machine(OptLevel level) {
    const std::scoped_lock lock(pool_mutex_);
    MachinePool& pool = pool_for(level);
    if (pool.empty()) {
      host_.setCodeGenOptLevel(level == OptLevel::kLess ? llvm::CodeGenOptLevel::Less
                                                        : llvm::CodeGenOptLevel::None);
      return checked(host_.createTargetMachine());
    }
    auto machine = std::move(pool.back());
    pool.pop_back();
    return machine;
  }

  orc::JITTargetMachineBuilder host_;
  HostTarget target_;
  std::unique_ptr<orc::LLJIT> jit_;
  std::atomic<uint64_t> libraries_ = 0;
  std::shared_mutex fork_gate_;
  std::mutex pool_mutex_;
  std::array<MachinePool, 2> idle_machines_;
};

class LoadedObject final : public MachineCode {
 public:
  explicit LoadedObject(std::unique_ptr<llvm::MemoryBuffer> object)
      : library_(&Linker::instance().load(std::move(object))) {}
  LoadedObject(const LoadedObject&) = delete;
  LoadedObject& operator=(const LoadedObject&) = delete;
  ~LoadedObject() override { Linker::instance().unload(*library_); }

  [[nodiscard]] void* address_of(std::string_view function) const override {
    return Linker::instance().look_up(*library_, function);
  }

 private:
  orc::JITDylib* library_;
};

}  // namespace

bool make_callable(const std::string& function) {
  void* address = dlsym(RTLD_DEFAULT, function.c_str());
  if (address != nullptr) Linker::instance().define(function, address);
  return address != nullptr;
}

const HostTarget& host_target() { return Linker::instance().target(); }

std::shared_ptr<MachineCode> compile_for_host(std::unique_ptr<llvm::LLVMContext> context,
                                              std::unique_ptr<llvm::Module> module,
                                              OptLevel level) {
  // Locals, unlike parameters, are sure to die in this order: the module, then its context.
  const auto owned_context = std::move(context);
  const auto owned_module = std::move(module);
  return std::make_shared<LoadedObject>(Linker::instance().emit_object(*owned_module, level));
}

}  // namespace framejit::codegen
