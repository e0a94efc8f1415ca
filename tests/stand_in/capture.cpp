// Graph capture: what may join a capture, what invalidates one, and replay.
#include <algorithm>
#include <utility>

#include "model.hpp"

namespace stand_in {
namespace {

enum Status { kNone, kActive, kInvalidated };

// While a blocking stream captures, any use of the legacy stream would depend on the capture.
Capture* capture_that_blocks(Stream& stream) {
  if (captures.empty() || !stream.is_legacy()) return nullptr;
  for (const auto& capture : captures) {
    for (const Stream* member : capture->members) {
      if (member->blocking && member->context == stream.context) return capture.get();
    }
  }
  return nullptr;
}

bool forbids_unsafe_calls(const Capture& capture) {
  if (thread.capture_mode == kRelaxed) return false;
  if (capture.thread == thread_id()) return capture.mode != kRelaxed;
  return capture.mode == kGlobal && thread.capture_mode == kGlobal;
}

bool is_joined(const Capture& capture) {
  std::vector<bool> reached(capture.graph.size());
  reached[capture.origin->end.step] = true;
  for (size_t step = reached.size(); step--;) {
    if (!reached[step]) return false;
    for (size_t earlier : capture.graph[step].after) reached[earlier] = true;
  }
  return true;
}

void check_mode(int mode) { require(kGlobal <= mode && mode <= kRelaxed, kInvalidValue); }

}  // namespace

void invalidate(Capture& capture, Error error) {
  capture.invalidated = true;
  throw error;
}

void check_legacy_use(Stream& stream) {
  if (Capture* capture = capture_that_blocks(stream)) invalidate(*capture, kCaptureImplicit);
}

void check_unsafe_call() {
  bool forbidden = false;
  for (const auto& capture : captures) {
    if (forbids_unsafe_calls(*capture)) forbidden = capture->invalidated = true;
  }
  require(!forbidden, kCaptureUnsupported);
}

void add_step(Stream& stream, Task task, std::vector<size_t> also_after) {
  Capture& capture = *stream.end.capture;
  require(!capture.invalidated, kCaptureInvalidated);
  also_after.push_back(std::exchange(stream.end.step, capture.graph.size()));
  capture.graph.push_back({std::move(task), std::move(also_after)});
}

void wait_in_capture(Stream& stream, const Event& event) {
  const auto &ours = stream.end.capture, &theirs = event.position.capture;
  if (!event.recorded) return;
  if (!theirs) invalidate(*ours, kCaptureIsolation);
  if (theirs->ended) invalidate(ours ? *ours : *theirs, kCapturedEvent);
  if (!ours) {
    if (stream.is_legacy()) invalidate(*theirs, kCaptureImplicit);
    require(!theirs->invalidated, kCaptureInvalidated);
    stream.end = {stream.end.work, theirs, event.position.step};
    theirs->members.push_back(&stream);
  } else if (ours != theirs) {
    theirs->invalidated = true;
    invalidate(*ours, kCaptureMerge);
  }
  add_step(stream, {}, {event.position.step});
}

API cuThreadExchangeStreamCaptureMode(int* mode) {
  return driver([&] { check_mode(*mode), std::swap(*mode, thread.capture_mode); });
}

API cuStreamBeginCapture_v2(void* handle, int mode) {
  return driver([&] {
    Stream& stream = stream_at(handle);
    check_mode(mode);
    require(!stream.is_legacy(), kCaptureUnsupported);
    require(!stream.end.capture, kIllegalState);
    const Capture capture = {new_id(), thread_id(), mode, &stream, {&stream}, Graph(1)};
    captures.push_back(std::make_shared<Capture>(capture));
    stream.end = {stream.end.work, captures.back(), 0};
  });
}

API cuStreamEndCapture(void* handle, Graph** graph) {
  return driver([&] {
    Stream& stream = stream_at(handle);
    const auto capture = stream.end.capture;
    put<Graph*>(graph, nullptr);
    require(capture != nullptr, kIllegalState);
    if (capture->origin != &stream) invalidate(*capture, kCaptureUnmatched);
    const bool joined = is_joined(*capture);
    for (Stream* member : capture->members) member->end.capture = nullptr;
    captures.erase(std::find(captures.begin(), captures.end(), capture));
    capture->ended = true;
    require(capture->mode == kRelaxed || capture->thread == thread_id(), kCaptureWrongThread);
    require(!capture->invalidated, kCaptureInvalidated);
    require(joined, kCaptureUnjoined);
    if (graph) *graph = new Graph(std::move(capture->graph));
  });
}

// A graph's nodes are not exposed, so a stream is reported to depend on none.
API cuStreamGetCaptureInfo_v3(void* handle, int* status, uint64_t* id, Graph** graph, void** nodes,
                              void** edges, size_t* count) {
  return driver([&] {
    Stream& stream = stream_at(handle);
    require(status, kInvalidValue);
    require(!capture_that_blocks(stream), kCaptureImplicit);
    Capture* capture = stream.end.capture.get();
    *status = !capture ? kNone : capture->invalidated ? kInvalidated : kActive;
    if (*status != kActive) return;
    put(id, capture->id);
    put(graph, &capture->graph);
    put<void*>(nodes, nullptr);
    put<void*>(edges, nullptr);
    put<size_t>(count, 0);
  });
}

API cuStreamGetCaptureInfo_v2(void* stream, int* status, uint64_t* id, Graph** graph, void** nodes,
                              size_t* count) {
  return cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, nullptr, count);
}

API cuStreamGetCaptureInfo(void* stream, int* status, uint64_t* id) {
  return cuStreamGetCaptureInfo_v2(stream, status, id, nullptr, nullptr, nullptr);
}

API cuStreamIsCapturing(void* stream, int* status) {
  return driver([&] { cuStreamGetCaptureInfo(stream, status, nullptr); });
}

API cuGraphGetNodes(Graph* graph, void** nodes, size_t* count) {
  return driver([&] { require(!nodes, kNotSupported), *count = graph->size(); });
}

API cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, uint64_t) {
  return driver([&] { require(graph, kInvalidValue), *executable = new Graph(*graph); });
}

API cuGraphDestroy(Graph* graph) {
  return driver([&] { delete graph; });
}

API cuGraphExecDestroy(Graph* executable) {
  return driver([&] { delete executable; });
}

API cuGraphLaunch(Graph* executable, void* handle) {
  return driver([&] {
    current_context();
    Stream& stream = stream_at(handle);
    if (stream.end.capture) invalidate(*stream.end.capture, kCaptureUnsupported);
    const WorkRef start = end_of(stream);
    std::vector<WorkRef> launched;
    for (const Step& step : *executable) {
      std::vector<WorkRef> after = {start};
      for (size_t earlier : step.after) after.push_back(launched[earlier]);
      launched.push_back(schedule(step.task, std::move(after), stream.context));
    }
    submit(stream, {}, schedule({}, std::move(launched), stream.context));
  });
}

}  // namespace stand_in
