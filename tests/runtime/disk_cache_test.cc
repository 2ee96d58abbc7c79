// One cache in a folder of the test's. tests/package/cache_test.py tries it in whole programs.
#include "runtime/disk_cache.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>

#include "frontend/settings.h"

namespace lazyfuse::runtime {
namespace {

namespace fs = std::filesystem;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr uid_t kNobody = 65534;
const std::string kCode("some\0code", 9);

pid_t start_process(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work() ? 0 : 1);
  return child;
}

bool succeeds(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// Root may write anything, so the tests of permissions give that up.
bool become_plain_user() { return geteuid() != 0 || setuid(kNobody) == 0; }

// Makes writes fail as they do on a full disk.
bool limit_files(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  return signal(SIGXFSZ, SIG_IGN) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &limit) == 0;
}

struct DiskCacheTest : ::testing::Test {
  void SetUp() override {
    ASSERT_NE(mkdtemp(root.data()), nullptr);
    fs::permissions(root, fs::perms{0755});
    cache.folder = root + "/a/b";
  }

  void TearDown() override {
    umask(outer_umask);
    chmod(cache.folder.c_str(), 0755);
    fs::remove_all(root);
  }

  std::vector<fs::path> entries() const {
    std::vector<fs::path> paths;
    for (const fs::directory_entry& file : fs::directory_iterator(cache.folder)) {
      if (file.path().extension() == ".lazyfuse") paths.push_back(file.path());
    }
    return paths;
  }

  const mode_t outer_umask = umask(0);
  std::string root = "/tmp/lazyfuse-XXXXXX";  // Any user can reach it, unlike some $TMPDIR.
  DiskCache cache;
};

TEST_F(DiskCacheTest, IsOffInThisProgram) { EXPECT_EQ(frontend::cache_folder(), ""); }

TEST_F(DiskCacheTest, FindsWhatWasStoredUnderItsKey) {
  EXPECT_EQ(cache.find("key"), std::nullopt);
  cache.store("key", kCode);
  cache.store("../other", "");
  EXPECT_EQ(cache.find("key"), kCode);
  EXPECT_EQ(cache.find("../other"), "");
  EXPECT_EQ(cache.find("ke"), std::nullopt);
}

TEST_F(DiskCacheTest, IsWritableByItsOwnerAloneWhateverTheUmask) {
  cache.store("key", kCode);
  ASSERT_THAT(entries(), SizeIs(1));
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(root)) {
    EXPECT_EQ(file.status().permissions(), fs::perms{file.is_directory() ? 0755u : 0644u}) << file;
  }
}

TEST_F(DiskCacheTest, IgnoresAndReplacesADamagedEntry) {
  cache.store("key", kCode);
  const fs::path file = entries().at(0);
  const auto expect_repair = [&] {
    EXPECT_EQ(cache.find("key"), std::nullopt);
    cache.store("key", kCode);
    EXPECT_EQ(cache.find("key"), kCode);
  };
  const int64_t size = fs::file_size(file);
  for (int64_t at = 0; at < size; ++at) {
    SCOPED_TRACE(at);
    fs::resize_file(file, at);
    expect_repair();
    std::fstream(file).seekp(at).put('!');
    expect_repair();
  }
  for (const int64_t longer : {size + 1, int64_t{1} << 36}) {
    fs::resize_file(file, longer);
    expect_repair();
  }

  fs::remove(file);
  cache.store("other", kCode);
  fs::rename(entries().at(0), file);
  expect_repair();

  fs::rename(file, root + "/elsewhere");
  fs::create_symlink(root + "/elsewhere", file);
  expect_repair();

  fs::remove(file);
  ASSERT_EQ(mkfifo(file.c_str(), 0644), 0);
  expect_repair();
}

TEST_F(DiskCacheTest, LoadsNothingThatOthersCanWrite) {
  cache.store("key", kCode);
  for (const fs::path& path : {fs::path(cache.folder), entries().at(0)}) {
    for (const fs::perms writer : {fs::perms::group_write, fs::perms::others_write}) {
      fs::permissions(path, writer, fs::perm_options::add);
      EXPECT_EQ(cache.find("key"), std::nullopt) << path;
      fs::permissions(path, writer, fs::perm_options::remove);
      EXPECT_EQ(cache.find("key"), kCode);
    }
  }
  fs::permissions(cache.folder, fs::perms::all);
  cache.store("other", kCode);
  EXPECT_THAT(entries(), SizeIs(1));
}

TEST_F(DiskCacheTest, LoadsNothingThatAnotherUserOwns) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can give a file away";
  cache.store("key", kCode);
  for (const fs::path& path : {fs::path(cache.folder), entries().at(0)}) {
    ASSERT_EQ(chown(path.c_str(), kNobody, -1), 0);
    EXPECT_EQ(cache.find("key"), std::nullopt) << path;
    ASSERT_EQ(chown(path.c_str(), 0, -1), 0);
    EXPECT_EQ(cache.find("key"), kCode);
  }
}

// When root runs this, it is also the case of a container image.
TEST_F(DiskCacheTest, UsesAReadOnlyCache) {
  cache.store("key", kCode);
  fs::permissions(cache.folder, fs::perms{0555});
  EXPECT_TRUE(succeeds(start_process([&] {
    if (!become_plain_user()) return false;
    cache.store("other", kCode);
    return cache.find("key") == kCode && !cache.find("other");
  })));
}

TEST_F(DiskCacheTest, DoesWithoutAFolderThatCannotBeMade) {
  std::ofstream(root + "/a") << "a file";
  cache.store("key", kCode);
  EXPECT_EQ(cache.find("key"), std::nullopt);
}

TEST_F(DiskCacheTest, LeavesNothingOnAFullDisk) {
  for (const rlim_t room : {0, 70}) {
    EXPECT_TRUE(succeeds(start_process([&] {
      if (!limit_files(room)) return false;
      cache.store("key", kCode);
      return true;
    })));
    EXPECT_THAT(entries(), IsEmpty());
  }
}

TEST_F(DiskCacheTest, ProcessesSeeWholeEntriesWhileOthersWriteOrAreKilled) {
  const std::string code(200'000, 'c');
  cache.most_bytes = int64_t{1} << 40;
  cache.store("key", code);
  const auto write_and_read = [&] {
    cache.store("key", code);
    return cache.find("key") == code;
  };
  const pid_t victim = start_process([&] {
    while (write_and_read()) continue;
    return false;
  });
  std::vector<pid_t> children(8);
  for (pid_t& child : children) {
    child = start_process([&] {
      bool whole = true;
      for (int i = 0; i < 20; ++i) whole &= write_and_read();
      return whole;
    });
  }
  for (const pid_t child : children) EXPECT_TRUE(succeeds(child));
  ASSERT_GT(victim, 0);
  kill(victim, SIGKILL);
  int status = 0;
  EXPECT_EQ(waitpid(victim, &status, 0), victim);
  EXPECT_TRUE(WIFSIGNALED(status));
  EXPECT_EQ(cache.find("key"), code);
}

TEST_F(DiskCacheTest, StaysInBoundsByDroppingTheOldestInBatches) {
  constexpr int kRoom = 32;
  constexpr int kStores = 100;
  cache.most_bytes = kRoom * 4096;
  fs::create_directory(root + "/own");
  cache.folder = root + "/own";
  fs::permissions(cache.folder, fs::perms{0755});
  const std::string partial = cache.folder + "/7-" + std::string(64, '0') + ".lazyfuse";
  std::ofstream(partial) << "of a killed writer";
  std::ofstream(cache.folder + "/notes.txt") << "the user's";

  int scans = 0;
  for (int i = 0; i < kStores; ++i) {
    // The disk's clock is too coarse to order them.
    const std::vector<fs::path> before = entries();
    for (const fs::path& path : before) {
      fs::last_write_time(path, fs::last_write_time(path) - std::chrono::minutes(1));
    }
    cache.store(std::to_string(i), kCode);
    ASSERT_LE(entries().size(), kRoom);
    if (entries().size() <= before.size()) ++scans;
  }
  EXPECT_LE(scans, kStores / 4);
  const int kept = std::ssize(entries());
  EXPECT_GE(kept, kRoom * 7 / 8);
  for (int i = 0; i < kStores; ++i) {
    EXPECT_EQ(cache.find(std::to_string(i)).has_value(), i >= kStores - kept) << i;
  }
  EXPECT_FALSE(fs::exists(partial));
  EXPECT_TRUE(fs::exists(cache.folder + "/notes.txt"));

  cache.store("huge", std::string(cache.most_bytes, 'c'));
  EXPECT_THAT(entries(), SizeIs(kept));
}

}  // namespace
}  // namespace lazyfuse::runtime
