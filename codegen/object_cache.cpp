// An entry is named by the digest of what it was made from. It holds a digest of that name and of
// its contents, and then the contents.
#include "codegen/object_cache.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/CachePruning.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>
#include <unistd.h>

#include <cstdlib>
#include <initializer_list>
#include <optional>

namespace framejit::codegen {
namespace {

namespace fs = llvm::sys::fs;

// Change it with any option of a target machine, other than its processor and features.
constexpr llvm::StringLiteral kFormat = "1";
constexpr uint64_t kMostBytes = uint64_t{256} << 20U;
constexpr std::chrono::seconds kTimeBetweenPrunings{60};
// LLVM prunes only files that are named so. Unfinished ones are too, in case their writer is
// killed.
constexpr llvm::StringLiteral kPrefix = "/llvmcache-";

std::string digest_of(std::initializer_list<llvm::StringRef> parts) {
  llvm::BLAKE3 hash;
  for (const llvm::StringRef part : parts) {
    hash.update(std::to_string(part.size()) + ":");
    hash.update(part);
  }
  return llvm::toHex(hash.final(), true);
}

// An entry will be run, so nobody else may be able to write to it or to its folder.
bool is_private(const fs::file_status& status) {
  return status.getUser() == geteuid() &&
         (status.permissions() & (fs::group_write | fs::others_write)) == fs::no_perms;
}

std::optional<std::string> private_folder() {
  llvm::SmallString<128> folder;
  const char* chosen = std::getenv("FRAMEJIT_CACHE_DIR");  // NOLINT(concurrency-mt-unsafe)
  if (chosen != nullptr && *chosen != '\0') {
    llvm::sys::path::append(folder, chosen, "kernels");
  } else if (llvm::sys::path::cache_directory(folder)) {
    llvm::sys::path::append(folder, "framejit", "kernels");
  }
  fs::file_status status;
  if (fs::create_directories(folder, true, fs::owner_all) || fs::status(folder, status) ||
      !is_private(status)) {
    return std::nullopt;
  }
  return std::string(folder);
}

std::optional<std::string> read_entry(const std::string& path, const std::string& key) {
  int descriptor = 0;
  if (fs::openFileForRead(path, descriptor)) return std::nullopt;
  const llvm::scope_exit closer([&] { close(descriptor); });
  // The folder may have been swapped since it was checked.
  fs::file_status status;
  if (fs::status(descriptor, status) || !is_private(status) || status.getSize() > kMostBytes)
    return std::nullopt;
  // Volatile, so that it is read: a mapped file that another process cuts short would crash this.
  const auto file =
      llvm::MemoryBuffer::getOpenFile(descriptor, path, status.getSize(), false, true);
  if (!file) return std::nullopt;
  const llvm::StringRef entry = (*file)->getBuffer();
  const llvm::StringRef contents = entry.substr(key.size());
  if (entry.take_front(key.size()) != digest_of({key, contents})) return std::nullopt;
  return contents.str();
}

void write_entry(const std::string& path, const std::string& key, const std::string& contents) {
  int descriptor = 0;
  llvm::SmallString<128> unfinished;
  if (fs::createUniqueFile(path + "-%%%%%%%%", descriptor, unfinished, fs::OF_None,
                           fs::owner_read | fs::owner_write)) {
    return;
  }
  llvm::raw_fd_ostream stream(descriptor, true);
  stream << digest_of({key, contents}) << contents;
  stream.close();
  const bool has_failed = stream.has_error() || fs::rename(unfinished, path);
  stream.clear_error();  // Otherwise its destructor ends the process.
  if (has_failed) std::ignore = fs::remove(unfinished);
}

}  // namespace

std::string find_or_emit(const llvm::Module& module, const llvm::TargetMachine& machine,
                         const std::function<std::string()>& compile) {
  const std::optional<std::string> folder = private_folder();
  if (!folder) return compile();
  std::string bitcode;
  llvm::raw_string_ostream stream(bitcode);
  llvm::WriteBitcodeToFile(module, stream);
  const std::string key = digest_of({kFormat, LLVM_VERSION_STRING, machine.getTargetCPU(),
                                     machine.getTargetFeatureString(), bitcode});
  const std::string path = *folder + kPrefix.str() + key;
  if (std::optional<std::string> found = read_entry(path, key)) return std::move(*found);

  std::string compiled = compile();
  write_entry(path, key, compiled);
  llvm::pruneCache(*folder, {.Interval = kTimeBetweenPrunings,
                             .Expiration = {},
                             .MaxSizePercentageOfAvailableSpace = 0,
                             .MaxSizeBytes = kMostBytes});
  return compiled;
}

}  // namespace framejit::codegen
