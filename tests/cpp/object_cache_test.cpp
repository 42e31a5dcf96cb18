#include "codegen/object_cache.h"

#include <gtest/gtest.h>
#include <llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

namespace framejit::codegen {
namespace {

namespace fs = std::filesystem;

class ObjectCache : public testing::Test {
 protected:
  void SetUp() override {
    llvm::InitializeNativeTarget();
    setenv("FRAMEJIT_CACHE_DIR", root_.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  }

  void TearDown() override { fs::remove_all(root_); }

  // Whether the module of that name had to be compiled.
  bool compiles(const std::string& name, const std::string& processor = "haswell") {
    llvm::LLVMContext context;
    llvm::Module module("test", context);
    module.setSourceFileName(name);
    const auto machine =
        llvm::cantFail(llvm::cantFail(llvm::orc::JITTargetMachineBuilder::detectHost())
                           .setCPU(processor)
                           .createTargetMachine());
    std::string object = "code of " + name + " for " + processor;
    bool is_compiled = false;
    const auto compile = [&] {
      is_compiled = true;
      return object;
    };
    EXPECT_EQ(find_or_emit(module, *machine, compile), object);
    return is_compiled;
  }

  [[nodiscard]] fs::path folder() const { return root_ / "kernels"; }

  [[nodiscard]] std::vector<fs::path> entries() const {
    std::vector<fs::path> found;
    for (const auto& file : fs::directory_iterator(folder())) {
      if (file.path().filename().string().starts_with("llvmcache-")) found.push_back(file);
    }
    return found;
  }

  fs::path root_ = fs::path(testing::TempDir()) / ("framejit-" + std::to_string(getpid()));
};

TEST_F(ObjectCache, KeepsEachModuleForEachProcessor) {
  EXPECT_TRUE(compiles("a"));
  EXPECT_TRUE(compiles("b"));
  EXPECT_TRUE(compiles("a", "znver3"));
  EXPECT_FALSE(compiles("a"));
  EXPECT_FALSE(compiles("a", "znver3"));
  EXPECT_EQ(fs::status(folder()).permissions(), fs::perms::owner_all);
}

TEST_F(ObjectCache, RebuildsAnEntryThatIsCutShortAlteredOrMisplaced) {
  compiles("a");
  const fs::path entry = entries().at(0);
  for (const uintmax_t size : {fs::file_size(entry) - 1, uintmax_t{3}, uintmax_t{0}}) {
    fs::resize_file(entry, size);
    EXPECT_TRUE(compiles("a"));
  }
  std::fstream(entry).seekp(-1, std::ios::end) << '?';
  EXPECT_TRUE(compiles("a"));
  fs::rename(entry, root_ / "a");
  compiles("b");
  fs::rename(root_ / "a", entries().at(0));
  EXPECT_TRUE(compiles("b"));
  EXPECT_FALSE(compiles("b"));
}

TEST_F(ObjectCache, IgnoresAFolderThatOthersMayWriteTo) {
  compiles("a");
  fs::permissions(folder(), fs::perms::others_write, fs::perm_options::add);
  EXPECT_TRUE(compiles("a"));
}

TEST_F(ObjectCache, RebuildsAnEntryThatOthersMayWriteTo) {
  compiles("a");
  const fs::path entry = entries().at(0);
  const fs::perms own = fs::perms::owner_read | fs::perms::owner_write;
  EXPECT_EQ(fs::status(entry).permissions(), own);
  fs::permissions(entry, fs::perms::group_write, fs::perm_options::add);
  EXPECT_TRUE(compiles("a"));
  EXPECT_EQ(fs::status(entry).permissions(), own);
}

TEST_F(ObjectCache, ReadsAFolderThatIsReadOnly) {
  constexpr uid_t kNobody = 65534;
  const uid_t user = geteuid();
  ASSERT_EQ(seteuid(user == 0 ? kNobody : user), 0);  // Root may write anywhere.
  compiles("a");
  fs::remove(folder() / "llvmcache.timestamp");
  fs::permissions(folder(), fs::perms::owner_write, fs::perm_options::remove);
  EXPECT_FALSE(compiles("a"));
  EXPECT_TRUE(compiles("b"));
  EXPECT_TRUE(compiles("b"));
  fs::permissions(folder(), fs::perms::owner_all);
  ASSERT_EQ(seteuid(user), 0);
}

// As on a full disk, writes stop part of the way through an entry.
void limit_size_of_files(void (*on_excess)(int)) {
  const rlimit limit{.rlim_cur = 70, .rlim_max = 70};
  std::signal(SIGXFSZ, on_excess);
  setrlimit(RLIMIT_FSIZE, &limit);
}

TEST_F(ObjectCache, LeavesNothingOnAFullDisk) {
  const auto compile_twice = [&] {
    limit_size_of_files(SIG_IGN);
    _exit(compiles("a") && compiles("a") && !HasFailure() ? 0 : 1);
  };
  EXPECT_EXIT(compile_twice(), testing::ExitedWithCode(0), "");
  EXPECT_TRUE(entries().empty());
}

TEST_F(ObjectCache, IgnoresWhatAKilledWriterLeft) {
  const auto die_while_writing = [&] {
    limit_size_of_files([](int /*signal*/) { std::raise(SIGKILL); });
    compiles("a");
  };
  EXPECT_EXIT(die_while_writing(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(entries().size(), 1);
  EXPECT_TRUE(compiles("a"));
  EXPECT_FALSE(compiles("a"));
}

TEST_F(ObjectCache, CompilesWhenTheFolderCannotBeMade) {
  std::ofstream(root_) << "a file";
  EXPECT_TRUE(compiles("a"));
  EXPECT_TRUE(compiles("a"));
}

TEST_F(ObjectCache, PrunesWhatAKilledWriterLeft) {
  compiles("a");
  const fs::path unfinished = entries().at(0).string() + "-unfinished";
  std::ofstream(unfinished) << "x";
  fs::resize_file(unfinished, uintmax_t{1} << 30U);
  fs::remove(folder() / "llvmcache.timestamp");
  compiles("b");
  EXPECT_FALSE(fs::exists(unfinished));
}

TEST_F(ObjectCache, ServesWritersThatRace) {
  {
    std::vector<std::jthread> writers(4);
    for (std::jthread& writer : writers) {
      writer = std::jthread([&] {
        for (int round = 0; round < 20; ++round) compiles(std::to_string(round));
      });
    }
  }
  EXPECT_EQ(entries().size(), 20);
}

}  // namespace
}  // namespace framejit::codegen
