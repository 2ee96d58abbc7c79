// NumPy's .npz format: a zip archive with one .npy file for each array.
#include <absl/strings/str_cat.h>
#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <memory>
#include <sstream>

#include "frontend/eval/evaluate.h"
#include "frontend/eval/host_data.h"
#include "frontend/files/atomic_file.h"
#include "frontend/files/reader.h"
#include "lazyfuse/files.h"
#include "lazyfuse/runtime.h"

namespace lazyfuse {

using namespace frontend;

namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr size_t kLongestName = 65535;
constexpr int64_t kChunkBytes = 1 << 20;

using Archive = std::unique_ptr<void, int (*)(void*)>;

class NpzReader {
 public:
  explicit NpzReader(const std::filesystem::path& path) : path_(path), file_("load_npz", path) {
    if (!file_.start(2).starts_with("PK")) file_.fail_as_foreign(".npz");
    archive_.reset(unzOpen64(path.c_str()));
    constexpr int64_t kBytesOfEmptyArchive = 22;  // Which minizip does not open.
    if (!archive_ && file_.size() != kBytesOfEmptyArchive) {
      file_.fail("is truncated or damaged: it lacks the list of its arrays");
    }
  }

  std::map<std::string, Tensor> read(Device device) {
    std::map<std::string, Tensor> tensors;
    if (!archive_) return tensors;
    int status = unzGoToFirstFile(archive_.get());
    for (; status == UNZ_OK; status = unzGoToNextFile(archive_.get())) {
      unz_file_info64 entry{};
      std::string name(kLongestName, '\0');
      unzGetCurrentFileInfo64(archive_.get(), &entry, name.data(), name.size(), nullptr, 0, nullptr,
                              0);
      name.resize(entry.size_filename);
      if (!name.ends_with(kSuffix)) {
        file_.fail("holds " + quote(name) + ", which is no .npy file" +
                   (name.ends_with(".pkl") ? ": it is PyTorch's pickled checkpoint" : ""));
      }
      Reader array("load_npz", path_.string() + ": " + name,
                   std::make_unique<std::istringstream>(inflated(entry, quote(name))));
      name.resize(name.size() - kSuffix.size());
      if (!tensors.emplace(name, read_npy(array, device)).second) {
        file_.fail("holds " + quote(name) + " twice");
      }
    }
    if (status != UNZ_END_OF_LIST_OF_FILE) file_.fail("has a damaged list of its arrays");
    return tensors;
  }

 private:
  // Memory grows with the bytes that do arrive. Deflate gives at most about a thousand for one, and
  // entries may not share theirs.
  std::string inflated(const unz_file_info64& entry, const std::string& what) {
    if (entry.compressed_size > static_cast<uint64_t>(file_.size() - taken_)) {
      file_.fail("is inconsistent: its entries claim more bytes than it has");
    }
    taken_ += static_cast<int64_t>(entry.compressed_size);
    if ((entry.flag & 1) != 0) file_.fail("holds " + what + " encrypted");
    if (entry.compression_method != 0 && entry.compression_method != Z_DEFLATED) {
      file_.fail("holds " + what + " in another compression than deflate");
    }
    std::string bytes;
    int count = unzOpenCurrentFile(archive_.get());
    for (bool has_more = count == UNZ_OK; has_more; has_more = count > 0) {
      const size_t size = bytes.size();
      try {
        bytes.resize(size + kChunkBytes);
      } catch (const std::bad_alloc&) {
        Call("load_npz").fail<OutOfMemory>("the host has no room for ", what, " of ", path_);
      }
      count = unzReadCurrentFile(archive_.get(), bytes.data() + size, kChunkBytes);
      bytes.resize(size + std::max(count, 0));
    }
    const bool has_checksum = unzCloseCurrentFile(archive_.get()) == UNZ_OK;
    if (count < 0 || !has_checksum || bytes.size() != entry.uncompressed_size) {
      file_.fail("is damaged: " + what + " does not match its size or its checksum");
    }
    return bytes;
  }

  std::filesystem::path path_;
  Reader file_;
  Archive archive_{nullptr, unzClose};
  int64_t taken_ = 0;
};

}  // namespace

std::map<std::string, Tensor> load_npz(const std::filesystem::path& path, LoadOptions options) {
  return NpzReader(path).read(options.device ? *options.device : default_device());
}

void save_npz(const std::filesystem::path& path, const std::map<std::string, Tensor>& tensors) {
  const Call call("save_npz");
  std::vector<std::string> headers;
  std::vector<ir::NodeRef> nodes;
  for (const auto& [name, tensor] : tensors) {
    call.require(tensor.defined(), quote(name), " is an empty handle");
    call.require(
        name.find('\0') == std::string::npos && name.size() + kSuffix.size() <= kLongestName,
        "an archive cannot hold the name ", quote(name));
    nodes.push_back(node_of(tensor));
    headers.push_back(npy_header(call, {nodes.back()}));
  }
  AtomicFile file(call, path);
  evaluate(nodes);

  Archive archive(zipOpen64(file.partial_path().c_str(), APPEND_STATUS_CREATE),
                  [](void* open) { return zipClose(open, nullptr); });
  file.check(archive != nullptr);
  const auto write = [&](std::span<const std::byte> bytes) {
    for (size_t start = 0; start < bytes.size(); start += kChunkBytes) {
      const auto count = static_cast<unsigned>(std::min<size_t>(bytes.size() - start, kChunkBytes));
      file.check(zipWriteInFileInZip(archive.get(), &bytes[start], count) == ZIP_OK);
    }
  };
  auto header = headers.begin();
  for (const auto& [name, tensor] : tensors) {
    constexpr unsigned kNamesAreUtf8 = 1 << 11;
    const zip_fileinfo info{
        {0, 0, 0, 1, 0, 1980}, 0, 0, 0};  // So that equal tensors give equal files.
    const std::string entry = name + std::string(kSuffix);
    file.check(zipOpenNewFileInZip4_64(archive.get(), entry.c_str(), &info, nullptr, 0, nullptr, 0,
                                       nullptr, /*method=*/0, 0, 0, 0, 0, 0, nullptr, 0, 0,
                                       kNamesAreUtf8, /*zip64=*/1) == ZIP_OK);
    write(std::as_bytes(std::span(*header++)));
    write(download(node_of(tensor)));
    file.check(zipCloseFileInZip(archive.get()) == ZIP_OK);
  }
  file.check(zipClose(archive.release(), nullptr) == ZIP_OK);
  file.commit();
}

}  // namespace lazyfuse
