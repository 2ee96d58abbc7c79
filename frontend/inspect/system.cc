#include "frontend/inspect/system.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <system_error>

#include "lazyfuse/error.h"

namespace lazyfuse::inspect {
namespace {

using File = std::unique_ptr<FILE, decltype([](FILE* file) { std::fclose(file); })>;

[[noreturn]] void fail(const std::string& what, int error = errno) {
  throw Error(absl::StrCat(what, ": ", std::generic_category().message(error)));
}

std::string read_all(const File& file, const std::string& name, size_t most = SIZE_MAX) {
  const std::string what = "cannot read " + name;
  std::string text;
  std::array<char, 1 << 14> chunk{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    text.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
    if (text.size() > most) throw Error(absl::StrCat(what, ": it is over ", most >> 20, " MiB"));
  }
  if (!file || std::ferror(file.get()) != 0) fail(what);
  return text;
}

void write_all(const File& file, const std::string& text, const std::string& name) {
  if (!file || std::fwrite(text.data(), 1, text.size(), file.get()) != text.size() ||
      std::fflush(file.get()) != 0) {
    fail("cannot write " + name);
  }
}

// Unlike a pipe, it neither fills up nor raises a signal.
File file_in_memory() {
  File file(fdopen(memfd_create("lazyfuse", MFD_CLOEXEC), "w+"));
  if (!file) fail("cannot create a file in memory");
  return file;
}

void to_start(const File& file) {
  if (std::fseek(file.get(), 0, SEEK_SET) != 0 || lseek(fileno(file.get()), 0, SEEK_SET) != 0) {
    fail("cannot rewind a file in memory");
  }
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  return read_all(File(std::fopen(path.c_str(), "re")), path.native(), size_t{64} << 20);
}

void write_file(const std::filesystem::path& path, const std::string& text) {
  write_all(File(std::fopen(path.c_str(), "we")), text, path.native());
}

std::string run_program(std::vector<std::string> command, const std::string& input,
                        int highest_status) {
  const std::array streams{file_in_memory(), file_in_memory(), file_in_memory()};
  write_all(streams[STDIN_FILENO], input, "the input of " + command[0]);
  to_start(streams[STDIN_FILENO]);
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < std::ssize(streams); ++stream) {
    posix_spawn_file_actions_adddup2(&actions, fileno(streams[stream].get()), stream);
  }
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot run " + command[0], error);

  // A host that ignores SIGCHLD leaves no status, though the call still waits.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  const auto printed = [&](int stream) {
    to_start(streams[stream]);
    return read_all(streams[stream], "the output of " + command[0]);
  };
  if (WIFEXITED(status) && WEXITSTATUS(status) <= highest_status) return printed(STDOUT_FILENO);
  throw Error(absl::StrCat(command[0], " failed: ",
                           WIFEXITED(status) ? "" : absl::StrCat("signal ", WTERMSIG(status), " "),
                           absl::StripAsciiWhitespace(printed(STDERR_FILENO))));
}

}  // namespace lazyfuse::inspect
