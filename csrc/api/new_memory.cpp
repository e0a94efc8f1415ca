// The outputs, scratch memory and copies that a call allocates, and what they hold at the launch.
#include "api/binding.hpp"
#include "core/view_object.hpp"
#include "protocols/exports.hpp"
#include "torch/contents.hpp"
#include "torch/devices.hpp"
#include "torch/modes.hpp"
#include "torch/to_tensor.hpp"

namespace bridge {
namespace {

// Memory that the caller never holds is freed whenever the arguments are dropped, released or not.
// The allocator reuses a block only on the stream that asked for it, so that must be the bound one.
// But a side stream has yet to join a capture, and has to be joined back before that ends.
bool is_allocated_on(Stream bound, dl::Device device) {
  if (device.type != dl::kCuda || bound == kNoStream || !is_usable(device)) return false;
  const Stream current = current_stream(device);
  return bound != current && cuda::is_available() && !cuda::is_capturing(device.id, current);
}

// Raises before anything is done, if torch lacks the method or a mode would swallow its work.
void require_working(const TorchName& method) {
  method.get();
  if (may_be_transformed()) upcalls.require_real_tensors();
}

// A function that gets tensors may differentiate through them, whether or not they were copied.
void copy_into(const Array& copy, const Ref& original, bool for_autograd) {
  const Ref stream = other_stream(copy);
  const Array& source = array_of(original.get());
  if (stream.is_none() && is_ordinary(source) && !may_overlap_itself(copy.layout)) {
    return copy_tensor_into(copy, source, for_autograd);
  }
  upcalls.copy_into(view_of(copy), original, stream, boolean(for_autograd));
}

// A launcher may read the flag, also where autograd has not recorded the copy.
void pass_on_requires_grad(const Array& original, const Array& copy) {
  PyObject *from = original.source.get(), *to = copy.source.get();
  if (is_tensor(from) && requires_grad(from) && !requires_grad(to)) {
    check(PyObject_SetAttrString(to, "requires_grad", Py_True));
  }
}

void fill(const Array& array, const Ref& number) {
  const Ref stream = other_stream(array);
  // Torch would refuse to fill a caller's leaf, or an inference tensor.
  if (stream.is_none() && array.is_new && is_ordinary(array)) return fill_tensor(array, number);
  upcalls.fill(view_of(array), number, stream);
}

}  // namespace

void Binding::allocate(Array& array, const Spec& spec, Label label) {
  const dl::Device device = array.layout.device;
  const bool on_bound_stream = (spec.scratch || spec.copy) && !is_host(device) &&
                               is_allocated_on(request_.consumer(device), device);
  blaming_argument(label, [&] {
    if (!is_operator_ || on_bound_stream) {
      return allocate_tensor(array, spec.align, true,
                             on_bound_stream ? request_.consumer(device) : kNoStream);
    }
    allocate_in_operator(array, spec.align);
  });
  if (on_bound_stream) {
    request_.choose(array);
    array.streams.producer = array.streams.ready;
  } else if (!is_host(device)) {
    // Its block may still be in use on the stream that allocated it, which is the producer.
    request_.choose_for_tensor(array);
    array.streams.for_allocator = nullptr;
  }
}

void Binding::allocate_outputs() {
  for (const int i : call_.rules.allocated) {
    const Spec& spec = call_.rules.specs[i];
    for_each_array(call_, i, [&](Array& array, Label label) {
      if (array.is_new) allocate(array, spec, label);
      if (spec.count < 0 || !array.dtype) return;
      call_.values[spec.count] = {
          array.layout.axes.shape()[0], {&array}, i, 0, false, Value::kKernel};
    });
  }
  if (!call_.rules.filled.empty()) require_working(pytorch.fill_);
}

BRIDGE_NOINLINE void Binding::allocate_copies() {
  require_working(pytorch.copy_);
  for (const Replacement& replacement : checker_.replacements) {
    Array& array = static_cast<Array&>(*replacement.array);
    Array& original = array_of(originals_.emplace_back(view_of(array)).get());
    original.layout = replacement.original;
    original.is_new = original.overlaps = array.overlaps = false;
    array.clear();
    array.streams = {};
    array.tensor_identity = nullptr;
    if (!is_host(array.layout.device)) array.layout.device = compute_device(array.layout.device);
    const Spec& spec = call_.rules.specs[replacement.spec];
    allocate(array, spec, {spec.name.c_str(), replacement.item});
    // The device may read the original for as long as it might have read any other argument.
    Ref& owners = array.streams.owners;
    if (!is_host(array.layout.device)) {
      owners = pack(owners ? owners.get() : Py_None, originals_.back().get());
    }
  }
}

BRIDGE_NOINLINE void Binding::copy_fill_and_mark() {
  const auto& declared = static_cast<const Declaration&>(call_.rules);
  const auto fill_all = [&](bool is_new) {
    for (const int i : declared.filled) {
      for_each_array(call_, i, [&](const Array& array, Label) {
        if (array.dtype && array.is_new == is_new) fill(array, declared.fills[i]);
      });
    }
  };
  const int status = status_of([&] {
    for (const Ref& original : originals_) request_.wait(array_of(original.get()));
    auto replacement = checker_.replacements.begin();
    for (const Ref& original : originals_) {
      const Array& copy = static_cast<Array&>(*replacement++->array);
      copy_into(copy, original, declared.gives_tensors);
      if (declared.gives_tensors) pass_on_requires_grad(array_of(original.get()), copy);
    }
    fill_all(true);
    mark_writes();  // Only now, since torch may have refused any of those.
    fill_all(false);
  });
  Ref failure = status ? take_exception() : Ref();
  StreamRequest back;
  for (const Ref& original : originals_) back.hand_back(array_of(original.get()));
  if (!failure) return;
  hand_back(call_);  // Or a stream that has joined a capture would never be joined back.
  raise(std::move(failure));
  throw PythonError{};
}

}  // namespace bridge
