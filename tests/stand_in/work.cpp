// When work runs: at once, unless it comes after a stall. So a missing wait always loses its race.
#include <algorithm>
#include <set>

#include "model.hpp"

namespace stand_in {
namespace {

auto& pending = *new std::vector<WorkRef>;  // In order of submission, so each follows its `after`.

void run_what_is_ready() {
  for (const WorkRef& work : pending) {
    if (work->task.stalls || !std::all_of(work->after.begin(), work->after.end(), is_done))
      continue;
    if (work->task.run) work->task.run();
    *work = {{}, {}, nullptr, true};
  }
  pending.erase(std::remove_if(pending.begin(), pending.end(), is_done), pending.end());
}

// The legacy stream and the blocking streams of its context wait for each other.
std::vector<WorkRef> predecessors(Stream& stream) {
  std::vector<WorkRef> found = {stream.end.work};
  if (stream.is_legacy()) {
    for (const Stream& other : streams.all()) {
      if (other.blocking && other.context == stream.context) found.push_back(other.end.work);
    }
  } else if (stream.blocking) {
    found.push_back(stream.context->legacy->end.work);
  }
  return found;
}

}  // namespace

bool is_done(const WorkRef& work) { return !work || work->done; }

WorkRef schedule(Task task, std::vector<WorkRef> after, Context* context) {
  after.erase(std::remove_if(after.begin(), after.end(), is_done), after.end());
  if (after.empty() && !task.stalls) {
    if (task.run) task.run();
    return nullptr;
  }
  pending.push_back(std::make_shared<Work>(Work{std::move(task), std::move(after), context}));
  return pending.back();
}

void submit(Stream& stream, Task task, const WorkRef& also_after) {
  if (stream.end.capture) return add_step(stream, std::move(task));
  check_legacy_use(stream);
  if (pending.empty() && !task.stalls) {
    if (task.run) task.run();
    return;
  }
  std::vector<WorkRef> after = predecessors(stream);
  after.push_back(also_after);
  stream.end.work = schedule(std::move(task), std::move(after), stream.context);
}

WorkRef end_of(Stream& stream) {
  check_legacy_use(stream);
  return pending.empty() ? nullptr : schedule({}, predecessors(stream), stream.context);
}

// Ends the stalls that `work` comes after, oldest first, and no others.
void finish(const WorkRef& work) {
  if (is_done(work)) return;
  std::set<WorkRef> needed = {work};
  for (auto each = pending.rbegin(); each != pending.rend(); ++each) {
    if (needed.count(*each)) needed.insert((*each)->after.begin(), (*each)->after.end());
  }
  for (const WorkRef& each : std::vector<WorkRef>(pending)) {
    if (!each->task.stalls || !needed.count(each)) continue;
    each->task.stalls = false;
    run_what_is_ready();
  }
}

void finish_context(Context& context) {
  for (const auto& capture : captures) {
    if (capture->origin->context == &context) invalidate(*capture, kCaptureUnsupported);
  }
  std::vector<WorkRef> its_work;
  for (const WorkRef& work : pending) {
    if (work->context == &context) its_work.push_back(work);
  }
  finish(schedule({}, std::move(its_work), &context));
}

API stand_in_stall(void* stream) {
  return driver([&] { submit(stream_at(stream), {nullptr, true}); });
}

}  // namespace stand_in
