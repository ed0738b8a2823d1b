#pragma once

#include "docs/page.hpp"
#include "support/command.hpp"

namespace weft::test {

// Writes small files under the names that the manual's examples read, and each block of the page
// that has the setting file=NAME.
void write_files(const TemporaryDirectory& directory, const Page& page);

}  // namespace weft::test
