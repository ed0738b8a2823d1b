#include "weft/train/servers/dispatcher.hpp"

#include <algorithm>

namespace weft::train {

Dispatcher::Dispatcher(int workers, Index done, Index last, std::optional<Index> max_staleness)
    : workers_(workers),
      first_(done + 1),
      last_(last),
      dealt_(done),
      complete_(done),
      max_staleness_(max_staleness) {}

void Dispatcher::ask(int worker) {
  complete_ += static_cast<Index>(complete_at_start_.erase(worker));
  waiting_.push_back(worker);
}

void Dispatcher::halt() { last_ = std::min(last_, std::max(dealt_, first_)); }

std::optional<Dispatcher::Deal> Dispatcher::deal() {
  if (waiting_.empty() || dealt_ == last_) return std::nullopt;
  if (max_staleness_) {
    Index oldest = complete_;
    for (const auto& entry : complete_at_start_) oldest = std::min(oldest, entry.second);
    if (dealt_ - oldest > *max_staleness_) return std::nullopt;
  }
  const int worker = waiting_.front();
  waiting_.pop_front();
  complete_at_start_[worker] = complete_;
  return Deal{worker, ++dealt_};
}

}  // namespace weft::train
