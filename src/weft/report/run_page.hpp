#pragma once

#include <string>
#include <vector>

namespace weft {

class OpTable;

struct RunPage {
  std::string html;
  std::vector<std::string> warnings;  // the page has them too
};

// What `weft report` writes about runs, finished or not. `cluster` is the file of a description, or
// empty. Only metrics.jsonl is needed, and InputError is thrown if that cannot be used.
RunPage run_page(const std::vector<std::string>& directories, const std::string& cluster,
                 const OpTable& ops);

}  // namespace weft
