#include "weft/base/text.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>

#include "weft/base/error.hpp"

namespace weft {
namespace {

// Appends as much as converts, and returns how many bytes that took.
std::size_t recode(std::string_view bytes, const char* from, const char* to, std::string& out) {
  iconv_t converter = ::iconv_open(to, from);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    throw Error(fmt::format("this system's iconv cannot convert {} to {}", from, to));
  }
  char* in = const_cast<char*>(bytes.data());
  std::size_t left = bytes.size();
  std::array<char, 4096> block{};
  for (bool more = left > 0; more;) {
    char* end = block.data();
    std::size_t room = block.size();
    more = ::iconv(converter, &in, &left, &end, &room) != 0 && errno == E2BIG;
    out.append(block.data(), end);
  }
  ::iconv_close(converter);
  return bytes.size() - left;
}

}  // namespace

Decoded decode_text(std::string bytes) {
  if (!bytes.starts_with("\xFE\xFF") && !bytes.starts_with("\xFF\xFE")) {
    if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
    return {std::move(bytes)};
  }
  Decoded decoded;
  decoded.whole = recode(bytes, "UTF-16", "UTF-8", decoded.text) == bytes.size();
  return decoded;
}

std::optional<std::size_t> invalid_utf8(std::string_view text) {
  if (std::ranges::none_of(text, [](char c) { return (c & 0x80) != 0; })) return std::nullopt;
  std::string unused;
  const std::size_t valid = recode(text, "UTF-8", "UTF-16LE", unused);
  return valid == text.size() ? std::nullopt : std::optional(valid);
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  std::size_t size = std::min(text.size(), kLongest);
  while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
  const bool valid = !invalid_utf8(text.substr(0, size));
  std::string out = "'";
  for (const char c : text.substr(0, size)) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = byte >= 0x20 && (valid || byte < 0x80);
    out += plain ? std::string(1, c) : fmt::format("\\x{:02x}", byte);
  }
  return out + (size < text.size() ? "...'" : "'");
}

}  // namespace weft
