// Loops on torch's own threads. Needs table 1.2.
#ifndef TORCHBRIDGE_PARALLEL_HPP
#define TORCHBRIDGE_PARALLEL_HPP

#include "python.hpp"

#include <stdexcept>

namespace torchbridge {

// Calls body(from, to) for parts of [begin, end), on as many threads as torch.get_num_threads()
// allows, and waits for them. A range of at most `grain` is not parted, and nor is one inside
// another. If parts throw, this throws the first exception once all have ended.
template <class Body>
void parallel_for(int64_t begin, int64_t end, int64_t grain, const Body& body) {
  struct Loop {
    const Body& body;
    std::atomic<bool> has_failed;
    std::exception_ptr failure;
  } loop{body, {false}, nullptr};
  const auto run_part = [](int64_t from, int64_t to, void* context) {
    Loop& shared = *static_cast<Loop*>(context);
    try {
      shared.body(from, to);
    } catch (...) {
      if (detail::is_being_ended()) throw;
      if (!shared.has_failed.exchange(true)) shared.failure = std::current_exception();
    }
  };
  const int status =
      detail::table_1_2("parallel_for()").parallel_for(begin, end, grain, run_part, &loop);
  if (loop.failure) std::rethrow_exception(loop.failure);
  if (status < 0 || loop.has_failed)
    throw std::runtime_error("torch could not run a loop on its threads");
}

}  // namespace torchbridge

#endif  // TORCHBRIDGE_PARALLEL_HPP
