// Streams and events.
#include "model.hpp"

namespace stand_in {
namespace {

constexpr unsigned kNonBlocking = 1;
constexpr uintptr_t kPerThread = 2;

// The work that the host would wait for, if it may ask now.
WorkRef seen_by_host(Stream& stream) {
  if (stream.end.capture) invalidate(*stream.end.capture, kCaptureUnsupported);
  WorkRef work = end_of(stream);
  check_unsafe_call();
  return work;
}

WorkRef seen_by_host(Event& event) {
  if (event.position.capture) invalidate(*event.position.capture, kCapturedEvent);
  check_unsafe_call();
  return event.position.work;
}

}  // namespace

Stream& new_stream(Context& context, bool blocking) {
  Stream& stream = streams.create();
  stream.context = &context;
  stream.blocking = blocking;
  return stream;
}

// Handles 0 to 2 name the default streams of whichever context is current.
Stream& stream_at(void* handle) {
  if (uintptr_t(handle) > kPerThread) return streams.at(handle);
  Context& context = current_context();
  if (uintptr_t(handle) < kPerThread) return *context.legacy;
  Stream*& stream = context.per_thread[thread_id()];
  return stream ? *stream : *(stream = &new_stream(context, true));
}

API cuStreamCreateWithPriority(Stream** out, unsigned flags, int priority) {
  return driver([&] {
    *out = &new_stream(current_context(), !(flags & kNonBlocking));
    (*out)->priority = priority;
  });
}

API cuStreamCreate(Stream** out, unsigned flags) {
  return driver([&] { cuStreamCreateWithPriority(out, flags, 0); });
}

// Its work still runs.
API cuStreamDestroy_v2(void* stream) {
  return driver([&] { streams.at(stream).alive = false; });
}

API cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return driver([&] { put(least, 0), put(greatest, -3); });
}

API cuStreamGetPriority(void* stream, int* priority) {
  return driver([&] { *priority = stream_at(stream).priority; });
}

API cuStreamGetFlags(void* stream, unsigned* flags) {
  return driver([&] { *flags = stream_at(stream).blocking ? 0 : kNonBlocking; });
}

API cuStreamGetCtx_v2(void* stream, Context** context, void** green_context) {
  return driver([&] {
    put(context, stream_at(stream).context);
    put<void*>(green_context, nullptr);
  });
}

API cuStreamGetCtx(void* stream, Context** context) {
  return cuStreamGetCtx_v2(stream, context, nullptr);
}

API cuStreamGetDevice(void* stream, int* device) {
  return driver([&] { *device = stream_at(stream).context->device; });
}

API cuStreamQuery(void* stream) {
  return driver([&] { require(is_done(seen_by_host(stream_at(stream))), kNotReady); });
}

API cuStreamSynchronize(void* stream) {
  return driver([&] { finish(seen_by_host(stream_at(stream))); });
}

API cuStreamWaitEvent(void* stream_handle, void* event_handle, unsigned flags) {
  return driver([&] {
    Stream& stream = stream_at(stream_handle);
    const Event& event = events.at(event_handle);
    require(flags == 0, kNotSupported);
    if (stream.end.capture || event.position.capture) return wait_in_capture(stream, event);
    submit(stream, {}, event.position.work);
  });
}

API cuEventCreate(Event** out, unsigned flags) {
  return driver([&] {
    require(flags < 8, kInvalidValue);
    Context& context = current_context();
    *out = &events.create();
    (*out)->context = &context;
  });
}

API cuEventDestroy_v2(void* event) {
  return driver([&] { events.at(event) = {}; });
}

API cuEventRecord(void* event_handle, void* stream_handle) {
  return driver([&] {
    Stream& stream = stream_at(stream_handle);
    Event& event = events.at(event_handle);
    require(event.context == stream.context, kInvalidHandle);
    require(!stream.end.capture || !stream.end.capture->invalidated, kCaptureInvalidated);
    event.position = stream.end.capture ? stream.end : Position{end_of(stream), nullptr};
    event.recorded = true;
  });
}

API cuEventRecordWithFlags(void* event, void* stream, unsigned flags) {
  return driver([&] { require(flags == 0, kNotSupported), cuEventRecord(event, stream); });
}

API cuEventQuery(void* event) {
  return driver([&] { require(is_done(seen_by_host(events.at(event))), kNotReady); });
}

API cuEventSynchronize(void* event) {
  return driver([&] { finish(seen_by_host(events.at(event))); });
}

}  // namespace stand_in
