// The byte-level byte-pair encoding of GPT-2, and of the models that took it over.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

class Tokenizer {
 public:
  // Takes the contents of tokenizer.json.
  explicit Tokenizer(const nlohmann::json& file) {
    for (const auto& [spelling, id] : file.at("model").at("vocab").items()) {
      const std::string bytes = unspell(spelling);
      ids_[bytes] = id;
      bytes_[id] = bytes;
    }
    for (const nlohmann::json& merge : file.at("model").at("merges")) {
      // Files have either "a b" or ["a", "b"].
      const std::string both =
          merge.is_string() ? merge.get<std::string>()
                            : merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>();
      const size_t space = both.find(' ');
      ranks_.emplace(Pair(unspell(both.substr(0, space)), unspell(both.substr(space + 1))),
                     ranks_.size());
    }
    if (ids_.contains("<|endoftext|>")) markers_["<|endoftext|>"] = ids_.at("<|endoftext|>");
    for (const nlohmann::json& added : file.value("added_tokens", nlohmann::json::array())) {
      markers_[added.at("content")] = added.at("id");
      bytes_[added.at("id")] = added.at("content");
    }
    if (file.contains("pre_tokenizer")) read_splitting(file.at("pre_tokenizer"));
  }

  // Markers such as <|endoftext|> become their own tokens.
  std::vector<int64_t> encode(std::string_view text) const {
    std::vector<int64_t> tokens;
    while (true) {
      size_t end = text.size();
      std::string first;
      for (const auto& [spelling, id] : markers_) {
        const size_t start = text.find(spelling);
        if (start >= end) continue;
        end = start;
        first = spelling;
      }
      std::ranges::copy(encode_plain(text.substr(0, end)), std::back_inserter(tokens));
      if (first.empty()) return tokens;
      tokens.push_back(marker(first));
      text.remove_prefix(end + first.size());
    }
  }

  // As in transformers, a byte that has no token is left out.
  std::vector<int64_t> encode_plain(std::string_view text) const {
    constexpr std::string_view kDigits = R"(\p{N}|\P{N}+)";
    // Contractions, and runs of letters, digits, other marks or spaces. No merge crosses their
    // ends.
    constexpr std::string_view kWords =
        R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
    std::vector<int64_t> tokens;
    for (const std::string_view part : splits_digits_ ? cut(text, kDigits) : std::vector{text}) {
      for (const std::string_view word : cut(part, kWords)) {
        for (const std::string& piece : pieces(word)) tokens.push_back(ids_.at(piece));
      }
    }
    return tokens;
  }

  int64_t marker(const std::string& spelling) const {
    const auto found = markers_.find(spelling);
    if (found == markers_.end()) throw std::runtime_error("the tokenizer lacks " + spelling);
    return found->second;
  }

  // A token may end in the middle of a character.
  const std::string& decode(int64_t token) const { return bytes_.at(token); }

 private:
  using Pair = std::pair<std::string, std::string>;

  // The file spells a visible Latin-1 byte as itself, and the n-th other byte as U+0100 + n.
  static std::string unspell(const std::string& spelling) {
    std::string bytes;
    for (size_t i = 0; i < spelling.size(); ++i) {
      int code = static_cast<unsigned char>(spelling[i]);
      if (code >= 0x80) code = (code & 0x1f) << 6 | (spelling[++i] & 0x3f);  // Two bytes of UTF-8.
      const int n = code - 0x100;
      bytes += static_cast<char>(n < 0 ? code : n <= ' ' ? n : n < 67 ? n - 33 + 0x7f : 0xad);
    }
    return bytes;
  }

  void read_splitting(const nlohmann::json& step) {
    if (step.at("type") == "Sequence") {
      for (const nlohmann::json& each : step.at("pretokenizers")) read_splitting(each);
    } else if (step.at("type") == "Digits" && step.at("individual_digits") == true) {
      splits_digits_ = true;
    } else if (step.at("type") != "ByteLevel" || !step.value("use_regex", true)) {
      throw std::runtime_error("the tokenizer splits text in an unknown way: " + step.dump());
    }
  }

  // Into the matches of an expression that leaves nothing out.
  static std::vector<std::string_view> cut(std::string_view text, std::string_view expression) {
    const auto raw = [](std::string_view s) { return reinterpret_cast<PCRE2_SPTR>(s.data()); };
    int error = 0;
    size_t where = 0;
    const std::shared_ptr<pcre2_code> pattern(
        pcre2_compile(raw(expression), expression.size(), PCRE2_UTF | PCRE2_UCP, &error, &where,
                      nullptr),
        pcre2_code_free);
    const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr),
                                                  pcre2_match_data_free);
    std::vector<std::string_view> found;
    while (!text.empty()) {
      // The first match checks all of the text.
      const uint32_t options = found.empty() ? 0 : PCRE2_NO_UTF_CHECK;
      if (pcre2_match(pattern.get(), raw(text), text.size(), 0, options, match.get(), nullptr) <
          0) {
        throw std::runtime_error("the text is not UTF-8");
      }
      found.push_back(text.substr(0, pcre2_get_ovector_pointer(match.get())[1]));
      text.remove_prefix(found.back().size());
    }
    return found;
  }

  // Starts from single bytes, and joins the pair that was learnt earliest until none is left.
  std::vector<std::string> pieces(std::string_view word) const {
    std::vector<std::string> parts;
    for (const char byte : word) {
      if (ids_.contains({byte})) parts.emplace_back(1, byte);
    }
    while (true) {
      size_t best = 0;
      size_t best_rank = SIZE_MAX;
      for (size_t i = 1; i < parts.size(); ++i) {
        const auto merge = ranks_.find({parts[i - 1], parts[i]});
        if (merge == ranks_.end() || merge->second >= best_rank) continue;
        best = i;
        best_rank = merge->second;
      }
      if (best == 0) return parts;
      parts[best - 1] += parts[best];
      parts.erase(parts.begin() + best);
    }
  }

  std::unordered_map<std::string, int64_t> ids_;
  std::unordered_map<int64_t, std::string> bytes_;
  std::map<Pair, size_t> ranks_;
  std::map<std::string, int64_t> markers_;
  bool splits_digits_ = false;
};
