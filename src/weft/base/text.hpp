#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weft {

inline constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

// Unlike std::isdigit, this takes any char, in any locale.
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

struct Decoded {
  std::string text;
  bool whole = true;  // if not, the text ends where the UTF-16 was cut short or damaged
};

// Drops a byte-order mark, and converts to UTF-8 if it is that of UTF-16.
Decoded decode_text(std::string bytes);

// The offset of the first byte that is not valid UTF-8.
std::optional<std::size_t> invalid_utf8(std::string_view text);

// For messages: in quotes, cut to a line's length, and with control characters and stray bytes
// written as \x00.
std::string excerpt(std::string_view text);

}  // namespace weft
