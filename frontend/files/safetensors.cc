// The safetensors format: the header's length in 8 bytes, a JSON header, and the tensors' elements
// back to back.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/eval/evaluate.h"
#include "frontend/files/atomic_file.h"
#include "frontend/files/reader.h"
#include "lazyfuse/files.h"
#include "lazyfuse/runtime.h"

namespace lazyfuse {

using namespace frontend;
using Json = nlohmann::json;

namespace {

constexpr int kLengthBytes = 8;
constexpr int64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr int kDeepestHeader = 16;
constexpr std::string_view kMetadata = "__metadata__";

struct TypeName {
  std::string_view name;
  DType dtype;
};
constexpr auto kTypeNames = std::to_array<TypeName>({
    {"BOOL", bool_},
    {"I8", int8},
    {"I16", int16},
    {"I32", int32},
    {"I64", int64},
    {"U8", uint8},
    {"U16", uint16},
    {"U32", uint32},
    {"U64", uint64},
    {"F16", float16},
    {"BF16", bfloat16},
    {"F32", float32},
    {"F64", float64},
});

struct Entry {
  std::string name;
  StoredArray array;
  int64_t begin;  // These two count from the end of the header.
  int64_t end;
};

// The format has no magic string, but its length is below 2^32 and its header is a JSON object.
bool begins_as_safetensors(std::string_view start) {
  const size_t nonzero = start.find_first_not_of('\0', 4);
  if (nonzero == std::string_view::npos) return start.size() > 4 && start.size() <= kLengthBytes;
  return nonzero == kLengthBytes && start.find_first_of("{ \t\r\n", nonzero) == nonzero;
}

[[noreturn]] void bad_header(const Reader& file, const std::string& problem) {
  file.fail("has a bad header: " + problem);
}

Shape counts_of(const Reader& file, const std::string& what, const Json& entry, const char* field) {
  const auto is_count = [](const Json& value) {
    return value.is_number_unsigned() && std::in_range<int64_t>(value.get<uint64_t>());
  };
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array() || !std::ranges::all_of(*list, is_count)) {
    bad_header(file, absl::StrCat(what, " needs a list of counts as its ", field));
  }
  return list->get<std::vector<int64_t>>();
}

Entry parse_entry(const Reader& file, const std::string& name, const Json& entry) {
  const std::string what = "the tensor " + quote(name);
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) bad_header(file, what + " has no dtype");
  const auto& type_name = dtype->get_ref<const std::string&>();
  const auto type = std::ranges::find(kTypeNames, type_name, &TypeName::name);
  if (type == kTypeNames.end()) {
    file.fail("holds " + what + " of dtype " + quote(type_name) + ", which lazyfuse does not have");
  }
  const StoredArray array{.dtype = type->dtype, .shape = counts_of(file, what, entry, "shape")};
  const Shape offsets = counts_of(file, what, entry, "data_offsets");
  const int64_t bytes = file.bytes_of(array, what);
  if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
    bad_header(file,
               absl::StrCat(what, " is ", type_name, ir::to_string(array.shape), " and takes ",
                            bytes, " bytes, but its data_offsets are ", ir::to_string(offsets)));
  }
  return {name, array, offsets[0], offsets[1]};
}

// `part` is what the text is to the file.
Json parse_object(const Reader& file, const std::string& text, const char* part) {
  const auto fail = [&](const std::string& problem) {
    file.fail(absl::StrCat("has a bad ", part, ": ", problem));
  };
  Json object;
  try {
    // A first pass keeps nothing, since a tree of mere brackets takes eighty times their size.
    object = Json::parse(text, [&](int depth, Json::parse_event_t, const Json&) {
      if (depth > kDeepestHeader) fail("it nests more than 16 levels deep");
      return false;
    });
    object = Json::parse(text);
  } catch (const Json::exception& error) {
    fail("it is not JSON: " + quote(error.what()));
  }
  if (!object.is_object()) fail("it is not a JSON object");
  return object;
}

// In the order of their data, which has neither gaps nor overlaps. So a small file cannot stand
// for many large tensors.
std::vector<Entry> parse_header(const Reader& file, const std::string& text) {
  const Json header = parse_object(file, text, "header");
  std::vector<Entry> entries;
  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadata) entries.push_back(parse_entry(file, name, entry));
  }
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end) {
      bad_header(file, absl::StrCat("the tensor ", quote(entry.name),
                                    entry.begin < end ? " overlaps another" : " follows a gap"));
    }
    end = entry.end;
  }
  return entries;
}

// The names of the tensors in each shard. A shard may be a link, as in the cache of a model hub.
std::map<std::string, std::vector<std::string>> parse_index(Reader& index) {
  if (index.size() > kLongestHeader) index.fail("is larger than any index: the limit is 100 MB");
  const Json all = parse_object(index, index.start(index.size()), "index");
  const auto map = all.find("weight_map");
  if (map == all.end() || !map->is_object()) index.fail("is no index: it has no weight_map");
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [name, shard] : map->items()) {
    if (!shard.is_string()) index.fail("names no shard for the tensor " + quote(name));
    const auto& file = shard.get_ref<const std::string&>();
    if (file.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      index.fail("names the shard " + quote(file) + ", which is not a file of its own folder");
    }
    shards[file].push_back(name);
  }
  return shards;
}

std::map<std::string, Tensor> read_shards(Reader& index, const std::filesystem::path& folder,
                                          Device device) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, listed] : parse_index(index)) {
    Reader file("load_safetensors", folder / name);
    std::map<std::string, Tensor> shard = read_safetensors(file, device);
    for (const std::string& each : listed) {
      if (!shard.contains(each)) file.fail("lacks " + quote(each) + ", which its index puts there");
      tensors.insert(shard.extract(each));
    }
    if (!shard.empty()) {
      file.fail("holds " + quote(shard.begin()->first) + ", which its index does not put there");
    }
  }
  return tensors;
}

struct Named {
  const std::string* name;
  Expr x;
};

std::string header_of(const Call& call, const std::vector<Named>& tensors,
                      const std::map<std::string, std::string>& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) header[std::string(kMetadata)] = metadata;
  int64_t end = 0;
  for (const auto& [name, x] : tensors) {
    const int64_t begin = std::exchange(end, end + x->bytes());
    header[*name] = {{"dtype", std::ranges::find(kTypeNames, x->dtype, &TypeName::dtype)->name},
                     {"shape", std::vector(x->shape.begin(), x->shape.end())},
                     {"data_offsets", {begin, end}}};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    call.fail(metadata.empty() ? "a name is not UTF-8" : "a name or the metadata is not UTF-8");
  }
  const int64_t length = ir::round_up(std::ssize(text), kLengthBytes);
  call.require(length <= kLongestHeader, "the header would pass the format's limit of 100 MB");
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

}  // namespace

std::map<std::string, Tensor> frontend::read_safetensors(Reader& file, Device device) {
  if (!begins_as_safetensors(file.start(kLengthBytes + 1))) file.fail_as_foreign("safetensors");
  const int64_t length = file.little_endian(0, kLengthBytes, "header");
  if (length > kLongestHeader) {
    file.fail(absl::StrCat("claims a header of ", length, " bytes, and the limit is 100 MB"));
  }
  std::vector<Entry> entries = parse_header(file, file.text(kLengthBytes, length, "header"));
  const int64_t data = kLengthBytes + length;
  file.require_size(WideInt{data} + (entries.empty() ? 0 : entries.back().end));

  std::map<std::string, Tensor> tensors;
  for (Entry& entry : entries) {
    entry.array.offset = data + entry.begin;
    tensors.emplace(entry.name, wrap(file.array(entry.array, device).node));
  }
  return tensors;
}

std::map<std::string, Tensor> load_safetensors(const std::filesystem::path& path,
                                               LoadOptions options) {
  Reader file("load_safetensors", path);
  const Device device = options.device ? *options.device : default_device();
  // Release 0.1 reads a safetensors file by any name.
  const bool is_index =
      path.extension() == ".json" && !begins_as_safetensors(file.start(kLengthBytes + 1));
  return is_index ? read_shards(file, path.parent_path(), device) : read_safetensors(file, device);
}

void save_safetensors(const std::filesystem::path& path,
                      const std::map<std::string, Tensor>& tensors) {
  save_safetensors(path, tensors, {});
}

void save_safetensors(const std::filesystem::path& path,
                      const std::map<std::string, Tensor>& tensors,
                      const std::map<std::string, std::string>& metadata) {
  const Call call("save_safetensors");
  std::vector<Named> ordered;
  std::vector<ir::NodeRef> nodes;
  for (const auto& [name, tensor] : tensors) {
    call.require(name != kMetadata, "the format reserves the name ", kMetadata);
    call.require(tensor.defined(), quote(name), " is an empty handle");
    ordered.push_back({&name, {node_of(tensor)}});
    nodes.push_back(node_of(tensor));
  }
  // The widest come first, so that every tensor is aligned for readers that map the file.
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const Named& named) { return element_size(named.x->dtype); });
  const std::string header = header_of(call, ordered, metadata);
  AtomicFile file(call, path);
  evaluate(nodes);
  file.write(header);
  for (const Named& named : ordered) file.write(named.x);
  file.commit();
}

}  // namespace lazyfuse
