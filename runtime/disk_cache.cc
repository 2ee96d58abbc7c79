// An entry is a file named after the hash of its key. It holds a checksum and then the code.
#include "runtime/disk_cache.h"

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <llvm/Support/BLAKE3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "ir/shape.h"

// The linker puts this at the library's own ELF header.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];

namespace lazyfuse::runtime {
namespace {

constexpr size_t kHashDigits = 2 * LLVM_BLAKE3_OUT_LEN;
constexpr int64_t kDiskBlock = 4096;
constexpr const char* kExtension = ".lazyfuse";

// Grows by a byte for each block that any process stores, and so tells when to look for old
// entries.
constexpr const char* kTally = "lazyfuse.tally";

// The library's ELF notes, one of which is the linker's hash of the whole library.
std::string build_notes() {
  const auto& elf = *reinterpret_cast<const Elf64_Ehdr*>(__ehdr_start);
  const auto* segments = reinterpret_cast<const Elf64_Phdr*>(__ehdr_start + elf.e_phoff);
  std::string notes;
  for (const Elf64_Phdr& segment : std::span(segments, elf.e_phnum)) {
    if (segment.p_type == PT_NOTE) notes.append(__ehdr_start + segment.p_vaddr, segment.p_memsz);
  }
  return notes;
}

std::string hash(const std::string& text) {
  llvm::BLAKE3 hasher;
  hasher.update(text);
  const auto bytes = hasher.final();
  return absl::BytesToHexString(std::string(bytes.begin(), bytes.end()));
}

std::string name_of(const std::string& key) { return hash(build_notes() + key) + kExtension; }

// It covers the name, so that one entry cannot pass for another.
std::string checksum(const std::string& name, const std::string& code) { return hash(name + code); }

// An open file or folder. Checks are made on it and not on its path, which could change meanwhile.
class File {
 public:
  // Opening a pipe must not wait.
  File(int folder, const std::string& name, int flags)
      : descriptor_(openat(folder, name.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0644)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }

  // Whether it is open, and none but this user and root can write it.
  bool is_trusted() const {
    struct stat status{};
    return fstat(descriptor_, &status) == 0 && (status.st_uid == geteuid() || status.st_uid == 0) &&
           (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  }

  int64_t size() const {
    struct stat status{};
    return fstat(descriptor_, &status) == 0 ? status.st_size : 0;
  }

  // A file on disk takes or gives less than it is asked only when something is wrong.
  bool read(std::string& bytes) const {
    return ::read(descriptor_, bytes.data(), bytes.size()) == std::ssize(bytes);
  }
  bool write(const std::string& bytes) const {
    return ::write(descriptor_, bytes.data(), bytes.size()) == std::ssize(bytes);
  }

 private:
  int descriptor_;
};

// The standard library's would let the umask decide who may write them.
void create_folders(const std::filesystem::path& folder) {
  std::filesystem::path start;
  for (const std::filesystem::path& part : folder) mkdir((start /= part).c_str(), 0755);
}

struct Entry {
  std::pair<int64_t, int64_t> written;
  int64_t bytes;
  std::string name;
};

// What a killed writer has left counts as an entry, and goes in its turn. Other files stay.
std::vector<Entry> entries_of(const File& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(
      fdopendir(openat(folder.descriptor(), ".", O_RDONLY | O_CLOEXEC)), closedir);
  if (listing == nullptr) return {};
  std::vector<Entry> entries;
  while (const dirent* file = readdir(listing.get())) {
    const std::string name = file->d_name;
    struct stat status{};
    if (name.size() > kHashDigits && absl::EndsWith(name, kExtension) &&
        fstatat(folder.descriptor(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) {
      entries.push_back({.written = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                         .bytes = ir::round_up(status.st_size, kDiskBlock),
                         .name = name});
    }
  }
  return entries;
}

void remove_oldest(const File& folder, int64_t bytes_to_keep) {
  std::vector<Entry> entries = entries_of(folder);
  std::ranges::sort(entries, std::greater(), &Entry::written);
  for (const Entry& entry : entries) {
    bytes_to_keep -= entry.bytes;
    if (bytes_to_keep < 0) unlinkat(folder.descriptor(), entry.name.c_str(), 0);
  }
}

// Each scan frees an eighth of the cache, and the next is due when that much has been stored.
bool make_room(const File& folder, int64_t bytes, int64_t most_bytes) {
  const int64_t slack = most_bytes / 8;
  const int64_t blocks = ir::ceil_div(bytes, kDiskBlock);
  if (blocks * kDiskBlock > slack) return false;
  const File tally(folder.descriptor(), kTally, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW);
  if ((tally.size() + blocks) * kDiskBlock > slack) {
    if (ftruncate(tally.descriptor(), 0) != 0) return false;
    remove_oldest(folder, most_bytes - slack);
  }
  return tally.write(std::string(blocks, '.'));
}

}  // namespace

std::optional<std::string> DiskCache::find(const std::string& key) const {
  const File home(AT_FDCWD, folder, O_PATH | O_DIRECTORY);
  if (!home.is_trusted()) return std::nullopt;
  const std::string name = name_of(key);
  const File file(home.descriptor(), name, O_RDONLY | O_NOFOLLOW);
  const int64_t code_bytes = file.size() - int64_t{kHashDigits};
  if (!file.is_trusted() || code_bytes < 0 || code_bytes > most_bytes) return std::nullopt;

  std::string sum(kHashDigits, '\0');
  std::string code(code_bytes, '\0');
  if (!file.read(sum) || !file.read(code) || sum != checksum(name, code)) return std::nullopt;
  return code;
}

void DiskCache::store(const std::string& key, const std::string& code) const {
  create_folders(folder);
  const File home(AT_FDCWD, folder, O_PATH | O_DIRECTORY);
  const std::string name = name_of(key);
  const std::string contents = checksum(name, code) + code;
  if (!home.is_trusted() || !make_room(home, std::ssize(contents), most_bytes)) return;

  // No flush is needed: the checksum catches what a power cut leaves.
  const std::string partial = absl::StrCat(std::random_device()(), "-", name);
  const File file(home.descriptor(), partial, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.write(contents) ||
      renameat(home.descriptor(), partial.c_str(), home.descriptor(), name.c_str()) != 0) {
    unlinkat(home.descriptor(), partial.c_str(), 0);
  }
}

DiskCache::Usage DiskCache::usage() const {
  const File home(AT_FDCWD, folder, O_PATH | O_DIRECTORY);
  Usage usage{.exists = home.descriptor() >= 0, .is_trusted = home.is_trusted()};
  for (const Entry& entry : entries_of(home)) {
    ++usage.entries;
    usage.bytes += entry.bytes;
  }
  return usage;
}

}  // namespace lazyfuse::runtime
