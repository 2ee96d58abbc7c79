#include "frontend/files/atomic_file.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>
#include <system_error>
#include <vector>

#include "frontend/eval/host_data.h"
#include "lazyfuse/files.h"

namespace lazyfuse::frontend {

AtomicFile::AtomicFile(const Call& call, const std::filesystem::path& path)
    : call_(call), given_(path), target_(path) {
  struct stat old{};
  const bool replaces = stat(path.c_str(), &old) == 0;
  check(replaces || (errno == ENOENT && !path.empty()));
  if (replaces) {
    // A rename would replace a device or a read-only file as readily as any other.
    if (!S_ISREG(old.st_mode)) fail(S_ISDIR(old.st_mode) ? "it is a folder" : "not a regular file");
    check(faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0);
  }
  for (std::error_code error; is_symlink(target_, error);) {
    target_ = target_.parent_path() / read_symlink(target_, error);
  }
  partial_ = target_.parent_path() / absl::StrCat(".lazyfuse-", std::random_device()(), ".partial");
  const mode_t mode = replaces ? old.st_mode & 0777 : 0666;
  descriptor_ = open(partial_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  check(descriptor_ >= 0);
  if (replaces) fchmod(descriptor_, mode);  // Undoes the umask, where the file system has modes.
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!partial_.empty()) unlink(partial_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    check(written >= 0);
    bytes.remove_prefix(written);
  }
}

void AtomicFile::write(const Expr& x) {
  const std::vector<std::byte> bytes = download(x.node);
  write({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

void AtomicFile::commit() {
  check(fsync(descriptor_) == 0);  // Or a power cut could leave the new name without the data.
  check(rename(partial_.c_str(), target_.c_str()) == 0);
  partial_.clear();
}

void AtomicFile::fail(std::string_view cause) const {
  call_.fail<FileError>('"', given_.string(), "\" cannot be written: ", cause);
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) fail(std::strerror(errno));
}

}  // namespace lazyfuse::frontend
