// NumPy's format: a magic string, a version, the header's length, the header, and the elements.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <ranges>
#include <string_view>
#include <utility>

#include "frontend/eval/evaluate.h"
#include "frontend/files/atomic_file.h"
#include "frontend/files/reader.h"
#include "lazyfuse/files.h"
#include "lazyfuse/runtime.h"

namespace lazyfuse {

using namespace frontend;

namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kLongestHeader = 1 << 20;
constexpr int64_t kAlignment = 64;  // Of the elements, as NumPy has it.

struct TypeCode {
  std::string_view code;
  DType dtype;
};
constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {"b1", bool_},
    {"i1", int8},
    {"i2", int16},
    {"i4", int32},
    {"i8", int64},
    {"u1", uint8},
    {"u2", uint16},
    {"u4", uint32},
    {"u8", uint64},
    {"f2", float16},
    {"f4", float32},
    {"f8", float64},
});

struct Header {
  std::string_view descr;
  bool fortran_order;
  Shape shape;
};

// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  HeaderParser(const Reader& file, std::string_view text) : file_(file), rest_(text) {}

  Header parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    sequence("{", "}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr" && !descr) {
        if (take("[")) file_.fail("holds a structured array: save each field by itself");
        descr = string();
      } else if (key == "fortran_order" && !fortran_order) {
        fortran_order = take("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape" && !shape) {
        shape.emplace();
        sequence("(", ")", [&] { shape->push_back(integer()); });
      } else {
        file_.fail("has a bad header: the key " + quote(key) + " is unknown or repeated");
      }
    });
    skip_space();
    if (!rest_.empty()) fail("the end");
    if (!descr || !fortran_order || !shape) {
      file_.fail("has a bad header: it lacks one of descr, fortran_order and shape");
    }
    return {*descr, *fortran_order, *shape};
  }

 private:
  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) fail(quote(token));
  }

  void sequence(std::string_view open, std::string_view close, auto item) {
    expect(open);
    while (!take(close)) {
      item();
      if (!take(",")) return expect(close);
    }
  }

  std::string_view string() {
    const char mark = take("'") ? '\'' : take("\"") ? '"' : '\0';
    const size_t end = rest_.find(mark);
    if (mark == '\0' || end == std::string_view::npos) fail("a string");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  int64_t integer() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) fail("an extent");
    rest_.remove_prefix(end - rest_.data());
    take("L");  // As Python 2 wrote them.
    return value;
  }

  [[noreturn]] void fail(const std::string& expected) const {
    file_.fail("has a bad header: expected " + expected + " before " + quote(rest_.substr(0, 20)));
  }

  const Reader& file_;
  std::string_view rest_;
};

DType dtype_of(const Reader& file, std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto found = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (found != kTypeCodes.end()) return found->dtype;
  if (code.starts_with('O')) file.fail("holds pickled Python objects, not numbers");
  file.fail("has the dtype " + quote(descr) +
            (code == "V2" ? ", which is untyped: keep bfloat16 in safetensors"
                          : ", which is no bool, integer or float of up to 64 bits"));
}

Shape reversed(const Shape& shape) { return shape | std::views::reverse; }

}  // namespace

std::string frontend::npy_header(const Call& call, const Expr& x) {
  const auto type = std::ranges::find(kTypeCodes, x->dtype, &TypeCode::dtype);
  call.require(type != kTypeCodes.end(), "NumPy has no ", x->dtype,
               "; convert with to(float32), or use save_safetensors");
  std::string text = absl::StrCat("{'descr': '", element_size(x->dtype) == 1 ? "|" : "<",
                                  std::string(type->code), "', 'fortran_order': False, 'shape': (",
                                  absl::StrJoin(x->shape, ", "), x.ndim() == 1 ? "," : "", "), }");
  constexpr int64_t kBefore = kMagic.size() + 4;
  text.resize(ir::round_up(kBefore + std::ssize(text) + 1, kAlignment) - kBefore - 1, ' ');
  text += '\n';
  const std::string version_and_length{1, 0, static_cast<char>(text.size()),
                                       static_cast<char>(text.size() >> 8)};
  return std::string(kMagic) + version_and_length + text;
}

Tensor frontend::read_npy(Reader& file, Device device) {
  if (file.size() == 0 || !kMagic.starts_with(file.start(kMagic.size()))) {
    file.fail_as_foreign(".npy");
  }
  const int64_t version = file.little_endian(6, 1, "header");
  if (version < 1 || version > 3) {
    file.fail(absl::StrCat("has version ", version, " of the format, and only 1 to 3 are known"));
  }
  const int length_bytes = version == 1 ? 2 : 4;
  const int64_t length = file.little_endian(8, length_bytes, "header");
  if (length > kLongestHeader) {
    file.fail(absl::StrCat("claims a header of ", length, " bytes, and the limit is 1 MiB"));
  }
  const std::string text = file.text(8 + length_bytes, length, "header");
  const Header header = HeaderParser(file, text).parse();

  StoredArray array{.dtype = dtype_of(file, header.descr),
                    .shape = header.shape,
                    .offset = 8 + length_bytes + length,
                    .big_endian = header.descr.starts_with('>')};
  file.require_size(array.offset + file.bytes_of(array, "the array"));
  if (!header.fortran_order) return wrap(file.array(array, device).node);

  // Stored densely, so that later sums add in the order that they would for the C-order file.
  array.shape = reversed(array.shape);
  const Shape order = reversed(std::views::iota(0, ir::rank(array.shape)));
  const Expr x = permute(file.array(array, device), order);
  evaluate({&x.node, 1});
  return wrap(x.node);
}

Tensor load_npy(const std::filesystem::path& path, LoadOptions options) {
  Reader file("load_npy", path);
  return read_npy(file, options.device ? *options.device : default_device());
}

void save_npy(const std::filesystem::path& path, In x) {
  Call call("save_npy", x);
  const Expr array = call.take(x);
  const std::string header = npy_header(call, array);
  AtomicFile file(call, path);
  file.write(header);
  file.write(array);
  file.commit();
}

}  // namespace lazyfuse
