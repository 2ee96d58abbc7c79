#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

#include "frontend/files/reader.h"
#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using State = std::map<std::string, Tensor>;

std::string length_of(const std::string& header, int bytes) {
  const uint64_t length = header.size();
  return {reinterpret_cast<const char*>(&length), static_cast<size_t>(bytes)};
}

std::string npy(const std::string& header, const std::string& data, char version = 1) {
  return "\x93NUMPY"s + version + '\0' + length_of(header, version == 1 ? 2 : 4) + header + data;
}

std::string npy(const std::string& descr, const std::string& shape, const std::string& data) {
  return npy("{'descr': '" + descr + "', 'fortran_order': False, 'shape': " + shape + "}\n", data);
}

std::string safetensors(const std::string& header, const std::string& data) {
  return length_of(header, 8) + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + "}";
}

void expect_same(const Tensor& actual, const Tensor& expected) {
  EXPECT_EQ(actual.dtype(), expected.dtype());
  EXPECT_EQ(actual.shape(), expected.shape());
  EXPECT_EQ(values_of(actual), values_of(expected));
}

class Files : public ::testing::Test {
 protected:
  Files() {
    std::string pattern = fs::temp_directory_path() / "lazyfuse-files-XXXXXX";
    folder = mkdtemp(pattern.data());
    path = folder / "données 1";
  }
  ~Files() override { fs::remove_all(folder); }

  const fs::path& with(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

  std::string contents() const {
    std::ostringstream bytes;
    bytes << std::ifstream(path, std::ios::binary).rdbuf();
    return bytes.str();
  }

  int64_t files() const { return std::distance(fs::directory_iterator(folder), {}); }

  fs::path folder;
  fs::path path;
};

TEST_F(Files, EveryDtypeAndShapeComesBack) {
  State all;
  for (const DType dtype : kAllDtypes) {
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{3, 0, 2}, Shape{5}, Shape{2, 3, 7}}) {
      const Tensor x = noise(shape, dtype, 0, 0, 100);
      all.emplace("\"é\"\n" + std::to_string(all.size()), x);
      if (dtype == bfloat16) continue;
      save_npy(path, x);
      expect_same(load_npy(path), x);
    }
  }
  all.emplace("", transpose(counting({2, 3})) + 1);
  save_safetensors(path, all);
  const State loaded = load_safetensors(path);
  fs::remove(path);
  ASSERT_EQ(loaded.size(), all.size());
  for (const auto& [name, x] : all) expect_same(loaded.at(name), x);

  save_safetensors(path, {});
  EXPECT_TRUE(load_safetensors(path).empty());
}

TEST_F(Files, LoadsOnTheDeviceAskedFor) {
  save_npy(path, counting({2}));
  EXPECT_EQ(load_npy(path).device(), default_device());
  EXPECT_EQ(load_npy(path, {.device = Device::cpu()}).device(), Device::cpu());
  const LoadOptions missing{.device = Device::cuda(cuda_device_count())};
  EXPECT_THROW((void)load_npy(path, missing), DeviceError);
  save_safetensors(path, {{"x", counting({2})}});
  EXPECT_THROW(load_safetensors(path, missing), DeviceError);
}

TEST_F(Files, ReadsNpyAsOtherWritersSpellIt) {
  const Tensor pair = vector_of({1, 258}, int16);
  const std::string header = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }  \n";
  const std::vector<std::pair<std::string, Tensor>> cases{
      {npy(header, "\1\0\2\1"s, 2), pair},
      {npy(header, "\1\0\2\1"s, 3), pair},
      {npy(">i2", "(2,)", "\0\1\1\2"s), pair},
      {npy("=i2", "( 2L , )", "\1\0\2\1"s), pair},
      {npy(R"({"shape":(2,),"fortran_order":True,"descr":"i2"})", "\1\0\2\1"s), pair},
      {npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3)}", "\0\3\1\4\2\5"s),
       counting({2, 3}, uint8)},
      {npy("{'descr': '|u1', 'fortran_order': True, 'shape': ()}", "\0"s), counting({}, uint8)},
  };
  for (const auto& [bytes, expected] : cases) expect_same(load_npy(with(bytes)), expected);
  EXPECT_EQ(sum(load_npy(with(npy("|b1", "(3,)", "\0\2\xff"s)))).item<int>(), 2);
}

TEST_F(Files, ReadsSafetensorsWithMetadataAndUnalignedData) {
  const std::string header =
      R"({"__metadata__":{"format":"pt"},)" + entry("a", "F32", "[]", "[1,5]") + "," +
      entry("b", "U8", "[1]", "[0,1]") + "," + entry("c", "I64", "[0]", "[1,1]") + "} ";
  const State loaded = load_safetensors(with(safetensors(header, "\7\0\0\xc0\x3f"s)));
  ASSERT_EQ(loaded.size(), 3);
  expect_same(loaded.at("a") * 2, tensor(3.0));
  expect_same(loaded.at("b"), vector_of({7}, uint8));
  expect_same(loaded.at("c"), vector_of({}, int64));
}

TEST_F(Files, BadFilesNameThePathAndTheCause) {
  using Cases = std::vector<std::pair<std::string, std::string>>;
  const auto one = [](const auto&... fields) { return "{" + entry("w", fields...) + "}"; };
  const Cases foreign{
      {"", "is empty"},
      {"PK\3\4\x14\0\0\0\0\0"s, ".npz"},
      {"\x80\4\x95\x10\0\0\0\0\0\0\0}"s, "pickle"},
      {"\x80\2\x8a\nl\xfc\x9c\x46\xf9 j"s, "pickle"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"<!DOCTYPE html>", "web page"},
      {"1,2,3\n4,5,6\n", R"(begins with "1,2,3\n4)"},
      {std::string(64, '\0'), R"(begins with "\x00)"},
  };
  const Cases bad_npy{
      {safetensors("{}", ""), "use load_safetensors"},
      {npy("{}", "", 4), "version 4"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "header of 4294967295 bytes"},
      {npy("<f4", "(1000000, 1000000)", "1234"), "is truncated"},
      {npy("<f4", "(1,)", "12345"), "goes on after its data"},
      {npy("<f4", "(4294967296, 4294967296)", ""), "too large"},
      {npy("<f4", "(99999999999999999999,)", ""), "expected an extent"},
      {npy("<f4", "(-1,)", ""), "negative"},
      {npy("<c8", "()", "12345678"), R"(dtype "<c8")"},
      {npy("<V2", "()", "12"), "bfloat16"},
      {npy("|O", "()", "1"), "pickled"},
      {npy("{'descr': [('a', '<f4')]}", ""), "structured"},
      {npy("{'descr': '<f4', 'shape': ()}", "1234"), "lacks"},
      {npy("{'shape': (), 'shape': ()}", ""), "repeated"},
  };
  const Cases bad_safetensors{
      {npy("|u1", "()", "1"), "use load_npy"},
      {"\xff\xff\xff\xff\0\0\0\0{}"s, "header of 4294967295 bytes"},
      {"\x80\2\0\0\0\0\0\0{"s, "is truncated"},
      {safetensors("{'w':1}", ""), "not JSON"},
      {safetensors(" []", ""), "not a JSON object"},
      {safetensors(R"({"w":)" + std::string(100000, '[') + std::string(100000, ']') + "}", ""),
       "more than 16 levels"},
      {safetensors(R"({"w":[[]]})", ""), "no dtype"},
      {safetensors(one("F8_E4M3", "[1]", "[0,1]"), "1"), R"("w" of dtype "F8_E4M3")"},
      {safetensors(one("F32", "[2]", "[0,4]"), "1234"), "takes 8 bytes"},
      {safetensors(one("U8", "[-1]", "[0,1]"), "1"), "counts as its shape"},
      {safetensors(one("U8", "[1]", "[0,1.5]"), "1"), "counts as its data_offsets"},
      {safetensors(one("U8", "[1]", "[1,2]"), "12"), "follows a gap"},
      {safetensors(one("U8", "[1]", "[0,1]"), "12"), "goes on after its data"},
      {safetensors(one("U8", "[4294967296,4294967296]", "[0,0]"), ""), "too large"},
      {safetensors(one("U8", "[1000000000000]", "[0,1000000000000]"), "1"), "is truncated"},
      {safetensors(
           "{" + entry("a", "U8", "[]", "[0,1]") + "," + entry("b", "U8", "[]", "[0,1]") + "}",
           "1"),
       "overlaps"},
  };
  const auto expect = [&](const Cases& cases, const std::function<void()>& load) {
    for (const auto& [bytes, cause] : cases) {
      with(bytes);
      EXPECT_THAT(error_of<FileError>(load), AllOf(HasSubstr(path), HasSubstr(cause)));
    }
  };
  for (const Cases& cases : {foreign, bad_npy}) expect(cases, [&] { (void)load_npy(path); });
  for (const Cases& cases : {foreign, bad_safetensors}) {
    expect(cases, [&] { load_safetensors(path); });
  }
  EXPECT_THAT(error_of<FileError>([&] { load_safetensors(folder); }), HasSubstr("is a folder"));
  EXPECT_THAT(error_of<FileError>([&] { load_safetensors(folder / "x"); }), HasSubstr("No such"));
}

TEST_F(Files, DamageGivesFileErrorOrATensor) {
  save_npy(path, counting({2, 3}));
  const std::string array = contents();
  save_safetensors(path, {{"a", counting({2, 3})}, {"b", counting({2}, int8)}});
  const std::string tensors = contents();
  const auto loads = [](const std::string& bytes, auto read) {
    try {
      frontend::Reader file("load", "bytes", std::make_unique<std::istringstream>(bytes));
      (void)read(file, Device::cpu());
      return true;
    } catch (const FileError&) {
      return false;
    }
  };
  std::mt19937 random(1);
  const auto damage = [&](const std::string& whole, auto read) {
    EXPECT_TRUE(loads(whole, read));
    for (size_t size = 0; size < whole.size(); ++size) {
      EXPECT_FALSE(loads(whole.substr(0, size), read)) << size;
    }
    for (int round = 0; round < 2000; ++round) {
      std::string bytes = whole;
      const char other = round % 2 ? whole[random() % whole.size()] : static_cast<char>(random());
      bytes[random() % bytes.size()] = other;
      EXPECT_NO_THROW(loads(bytes, read));
    }
  };
  damage(array, frontend::read_npy);
  damage(tensors, frontend::read_safetensors);
}

TEST_F(Files, AFailedSaveLeavesTheOldFile) {
  with("old");
  const Tensor x = counting({1000});
  EXPECT_REFUSED(save_npy(path, x.to(bfloat16)), "NumPy has no bfloat16");
  EXPECT_REFUSED(save_safetensors(path, {{"\xff", x}}), "UTF-8");
  EXPECT_REFUSED(save_safetensors(path, {{"__metadata__", x}}), "reserves");
  EXPECT_REFUSED(save_safetensors(path, {{"w", Tensor()}}), R"("w" is an empty handle)");
  EXPECT_THROW(save_npy(path, x(vector_of({1000}, int64))), IndexError);

  // As on a disk that fills up.
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{.rlim_cur = 1000, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string error = error_of<FileError>([&] { save_safetensors(path, {{"x", x}}); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(error, AllOf(HasSubstr(path), HasSubstr("too large")));

  EXPECT_EQ(contents(), "old");
  EXPECT_EQ(files(), 1);
  mkfifo((folder / "pipe").c_str(), 0600);
  for (const fs::path& bad : {folder, folder / "no/x.npy", folder / "pipe", fs::path()}) {
    EXPECT_THROW(save_npy(bad, x), FileError) << bad;
  }
  EXPECT_TRUE(is_fifo(folder / "pipe"));
}

TEST_F(Files, SavingFollowsLinksAndKeepsPermissions) {
  const fs::path link = folder / "latest";
  fs::create_symlink(path.filename(), link);
  save_npy(link, counting({2}));
  const auto mode = static_cast<fs::perms>(0660);
  fs::permissions(path, mode);
  save_npy(link, counting({3}));
  EXPECT_TRUE(is_symlink(link));
  EXPECT_EQ(fs::status(path).permissions(), mode);
  expect_same(load_npy(path), counting({3}));
}

// Users keep checkpoints across releases. Never change these bytes.
TEST_F(Files, TheStoredLayoutStays) {
  Tensor w = vector_of({1});
  AdamW optimizer({.beta1 = 0.5, .beta2 = 0.75});
  State parameters{{"w", w}};
  optimizer.step(parameters, {{"w", w}});
  Sgd sgd({.momentum = 0.5});
  sgd.step(parameters, {{"w", w}});
  Generator generator(7);
  (void)rand({9}, {.generator = &generator});
  State state = optimizer.state();
  state.merge(sgd.state());
  state.emplace("generator", generator.state());
  save_safetensors(path, state);
  const std::string header = R"({"generator":{"data_offsets":[0,16],"dtype":"U64","shape":[2]},)"
                             R"("mean.w":{"data_offsets":[24,28],"dtype":"F32","shape":[1]},)"
                             R"("square.w":{"data_offsets":[28,32],"dtype":"F32","shape":[1]},)"
                             R"("steps":{"data_offsets":[16,24],"dtype":"I64","shape":[]},)"
                             R"("velocity.w":{"data_offsets":[32,36],"dtype":"F32","shape":[1]}})";
  const std::string padding(-header.size() % 8, ' ');
  const std::string data =
      "\7\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\0\0\0\x3f\0\0\x80\x3e\0\0\x80\x3f"s;
  EXPECT_EQ(contents(), safetensors(header + padding, data));
}

template <class Optimizer>
void expect_resumes(const fs::path& folder, const Optimizer& fresh) {
  struct Run {
    std::vector<Tensor> weights;
    Optimizer optimizer;
    Generator generator;

    void step() {
      const auto loss = [&](const std::vector<Tensor>& w) {
        return sum(dropout(w[0] * w[1], 0.5, {.generator = &generator}));
      };
      optimizer.step(weights, grad(loss)(weights));
    }
  };
  Run unbroken{{noise({20}), noise({20}, bfloat16, 1)}, fresh, Generator(5)};
  unbroken.step();
  save_safetensors(folder / "model", state_dict(unbroken.weights));
  save_safetensors(folder / "optimizer", unbroken.optimizer.state());
  save_safetensors(folder / "generator", {{"state", unbroken.generator.state()}});

  Run resumed{{zeros({20}), zeros({20}, {.dtype = bfloat16})}, fresh, Generator(0)};
  load_state_dict(resumed.weights, load_safetensors(folder / "model"));
  resumed.optimizer.load_state(load_safetensors(folder / "optimizer"));
  resumed.generator.load_state(load_safetensors(folder / "generator").at("state"));
  unbroken.step();
  resumed.step();
  for (const int i : {0, 1}) expect_same(resumed.weights[i], unbroken.weights[i]);
}

TEST_F(Files, ARunResumesWithTheSameBits) {
  expect_resumes(folder, AdamW({.lr = 0.1}));
  expect_resumes(folder, Sgd({.lr = 0.1, .momentum = 0.9}));
}

}  // namespace
}  // namespace lazyfuse::testing
