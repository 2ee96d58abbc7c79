#include "runtime/index_checks.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "lazyfuse/error.h"

namespace lazyfuse::runtime {
namespace {

constexpr int64_t kWordBytes = sizeof(uint64_t);
constexpr int64_t kPageWords = 512;

// A thread that never reads settles its checks after this many evaluations, to bound their memory.
constexpr size_t kLongestBacklog = 65536;

std::mutex& outcome_mutex() {
  static std::mutex mutex;
  return mutex;
}

std::string describe(const IndexCheck& check, uint64_t word) {
  const std::string index = ir::to_string(word, ir::is_signed(check.dtype) ? int64 : uint64);
  std::string text =
      check.of_classes
          ? absl::StrCat("class ", index, " is out of range for ", check.extent, " classes")
          : absl::StrCat("index ", index, " is out of range for a dim of extent ", check.extent);
  if (check.of_draws) {
    text = "multinomial: a row has a negative, infinite or NaN weight, or too few above 0";
  }
  if (check.where.line() != 0) {
    absl::StrAppend(&text, " (at ", check.where.file_name(), ":", check.where.line(), ")");
  }
  return text;
}

}  // namespace

// Many evaluations share a page of words, so that it takes one call to clear and one to fetch them.
struct IndexChecks::Page {
  Backend* backend;
  std::shared_ptr<Buffer> buffer;
  int64_t size;
  int64_t used = 0;

  std::vector<uint64_t> fetch(int64_t first, int64_t count) const {
    std::vector<uint64_t> words(count);
    runtime::fetch(*buffer, first * kWordBytes, words.data(), count * kWordBytes);
    return words;
  }
};

// A thread's evaluations whose outcome it has not been told.
struct IndexChecks::Backlog {
  std::vector<std::shared_ptr<IndexChecks>> unsettled;
  std::vector<std::shared_ptr<IndexChecks>> failed;

  void settle() {
    const Page* page = nullptr;
    std::vector<uint64_t> words;
    for (const std::shared_ptr<IndexChecks>& checks : unsettled) {
      if (std::exchange(page, checks->page_.get()) != checks->page_.get()) {
        words = page->fetch(0, page->used);
      }
      checks->settle(std::span(words).subspan(checks->first_word_));
    }
    const std::scoped_lock lock(outcome_mutex());
    for (std::shared_ptr<IndexChecks>& checks : std::exchange(unsettled, {})) {
      checks->page_.reset();  // A result may be kept for long.
      if (checks->failure_ != "" && failed.size() < kLongestBacklog) {
        failed.push_back(std::move(checks));
      }
    }
  }
};

IndexChecks::Backlog& IndexChecks::backlog() {
  // A static destructor may read a tensor after the thread's own have run, and then makes another.
  thread_local Backlog* current = nullptr;
  thread_local const absl::Cleanup release = [] { delete std::exchange(current, nullptr); };
  if (current == nullptr) current = new Backlog;
  return *current;
}

std::vector<std::shared_ptr<IndexChecks>>& IndexChecks::captured() {
  static std::vector<std::shared_ptr<IndexChecks>> all;
  return all;
}

std::shared_ptr<IndexChecks> IndexChecks::start(Backend& backend, const Turn& turn,
                                                std::vector<IndexCheck> checks) {
  if (checks.empty()) return nullptr;
  const int64_t count = std::ssize(checks);
  auto started = std::make_shared<IndexChecks>();
  started->checks_ = std::move(checks);
  if (turn.is_captured()) {
    started->page_ =
        std::make_shared<Page>(Page{&backend, turn.lasting_zeros(count * kWordBytes), count});
    const std::scoped_lock lock(outcome_mutex());
    return captured().emplace_back(std::move(started));
  }

  std::vector<std::shared_ptr<IndexChecks>>& unsettled = backlog().unsettled;
  if (unsettled.size() >= kLongestBacklog) backlog().settle();

  const StreamId stream = turn.stream();
  std::shared_ptr<Page> page = unsettled.empty() ? nullptr : unsettled.back()->page_;
  if (!page || page->backend != &backend || page->buffer->stream() != stream ||
      page->used + count > page->size) {
    const int64_t size = std::max(count, kPageWords);
    page = std::make_shared<Page>(
        Page{&backend, backend.allocator.allocate(size * kWordBytes, stream), size});
    backend.clear(page->buffer->address(), size * kWordBytes);
  }
  started->first_word_ = std::exchange(page->used, page->used + count);
  started->page_ = std::move(page);
  return unsettled.emplace_back(std::move(started));
}

Address IndexChecks::address(int64_t check) const {
  return page_->buffer->address() + (first_word_ + check) * kWordBytes;
}

std::string IndexChecks::failure_in(std::span<const uint64_t> words) const {
  for (size_t i = 0; i < checks_.size(); ++i) {
    if (words[i] != 0) return describe(checks_[i], words[i]);
  }
  return "";
}

void IndexChecks::settle(std::span<const uint64_t> words) {
  std::string failure = failure_in(words);
  const std::scoped_lock lock(outcome_mutex());
  failure_ = std::move(failure);
}

void IndexChecks::throw_if_failed(IndexChecks* given) {
  Backlog& own = backlog();
  if (given == nullptr && own.unsettled.empty() && own.failed.empty()) return;
  own.settle();

  std::unique_lock lock(outcome_mutex());
  if (given != nullptr && !given->failure_) {  // Another thread evaluated it.
    const std::shared_ptr<Page> page = given->page_;
    lock.unlock();
    given->settle(page->fetch(given->first_word_, std::ssize(given->checks_)));
    lock.lock();
  }
  const auto throw_once = [](IndexChecks& checks) {
    checks.thrown_ = true;
    throw IndexError(checks.failure_.value_or(""));
  };
  if (given != nullptr && given->failure_ != "") throw_once(*given);
  // The first speaks for all: a fault in a loop is told once.
  for (const std::shared_ptr<IndexChecks>& checks : std::exchange(own.failed, {})) {
    if (!checks->thrown_) throw_once(*checks);
  }
}

void IndexChecks::throw_if_replay_failed() {
  std::unique_lock lock(outcome_mutex());
  const std::vector<std::shared_ptr<IndexChecks>> all = captured();
  lock.unlock();

  std::string failure;
  for (const std::shared_ptr<IndexChecks>& checks : all) {
    const Page& page = *checks->page_;
    const bool is_last_look = page.buffer.use_count() == 1;  // Its graph is gone.
    const std::string own = checks->failure_in(take_words(*page.buffer, page.size));
    if (failure.empty()) failure = own;
    const std::scoped_lock forgetting(outcome_mutex());
    if (is_last_look) std::erase(captured(), checks);
  }
  if (!failure.empty()) throw IndexError(failure);
}

}  // namespace lazyfuse::runtime
