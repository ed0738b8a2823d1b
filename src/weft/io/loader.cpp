#include "weft/io/loader.hpp"

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

namespace weft::io {

struct Loader::Parts {
  const Dataset& dataset;
  Buffers current;

  std::mutex mutex;
  std::condition_variable changed;
  bool busy = false;
  bool stopping = false;
  // The thread owns these while it is busy.
  std::optional<Batch> batch;
  std::vector<InputBox> boxes;
  Buffers ahead;
  std::exception_ptr error;

  std::thread thread;

  explicit Parts(const Dataset& data) : dataset(data) {}

  void read(const Batch& wanted, const std::vector<InputBox>& parts, Buffers& buffers) const {
    buffers.resize(parts.size());
    for (std::size_t i = 0; i < parts.size(); ++i) {
      buffers[i].resize(dataset.bytes(parts[i]));
      dataset.read(wanted, parts[i], buffers[i].data());
    }
  }

  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return busy || stopping; });
      if (stopping) return;
      lock.unlock();
      try {
        error = nullptr;
        read(*batch, boxes, ahead);
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      busy = false;
      changed.notify_all();
    }
  }

  std::unique_lock<std::mutex> wait_until_idle() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return !busy; });
    return lock;
  }
};

Loader::Loader(const Dataset& dataset) : parts_(std::make_unique<Parts>(dataset)) {
  parts_->thread = std::thread(&Parts::serve, parts_.get());
}

Loader::~Loader() {
  {
    const std::lock_guard lock(parts_->mutex);
    parts_->stopping = true;
  }
  parts_->changed.notify_all();
  parts_->thread.join();
}

const Loader::Buffers& Loader::fetch(const Batch& batch, const std::vector<InputBox>& boxes) {
  const auto lock = parts_->wait_until_idle();
  if (parts_->batch == batch && parts_->boxes == boxes) {
    parts_->batch.reset();
    if (parts_->error) std::rethrow_exception(parts_->error);
    parts_->current.swap(parts_->ahead);
  } else {
    parts_->read(batch, boxes, parts_->current);
  }
  return parts_->current;
}

void Loader::prefetch(const Batch& batch, const std::vector<InputBox>& boxes) {
  const auto lock = parts_->wait_until_idle();
  parts_->batch = batch;
  parts_->boxes = boxes;
  parts_->busy = true;
  parts_->changed.notify_all();
}

}  // namespace weft::io
