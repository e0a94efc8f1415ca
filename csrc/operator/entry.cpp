// A call takes one of two routes. The fast path runs the body directly, where nobody else would
// take part. Every other call goes to torch.ops, through torchbridge/_operator/calls.py.
#include "operator/entry.hpp"

#include <algorithm>

#include "base/uncompiled.hpp"
#include "operator/operator.hpp"
#include "torch/dtypes.hpp"
#include "torch/modes.hpp"

namespace bridge {
namespace {

const Name kOtherKernels("other_kernels"), kPlainHandle("plain_handle");

bool is_int64(PyObject* object) {
  int overflows = 1;
  if (PyLong_CheckExact(object)) PyLong_AsLongLongAndOverflow(object, &overflows);
  return !overflows;
}

bool is_utf8(PyObject* object) {
  if (!PyUnicode_CheckExact(object)) return false;
  if (PyUnicode_AsUTF8AndSize(object, nullptr)) return true;
  clear_ordinary_error();
  return false;
}

Ref as_kernel_gets(ArgumentType type, PyObject* object);

BRIDGE_NOINLINE Ref list_as_kernel_gets(ArgumentType type, PyObject* object) {
  if (!PyList_CheckExact(object) && !PyTuple_CheckExact(object)) return Ref();
  const Ref items = own(PySequence_Tuple(object));
  Ref list = own(PyList_New(0));
  for (Py_ssize_t i = 0; i < Py_SIZE(items.get()); ++i) {
    const Ref item = as_kernel_gets(type.item(), PyTuple_GetItem(items.get(), i));
    if (!item) return Ref();
    check(PyList_Append(list.get(), item.get()));
  }
  return list;
}

// What torch.ops would give a kernel for this argument. Null unless that is plain to see, so that
// torch alone converts or refuses all the rest.
Ref as_kernel_gets(ArgumentType type, PyObject* object) {
  if (object == Py_None) return type.optional ? none() : Ref();
  if (type.is_list) return list_as_kernel_gets(type, object);
  if (type.kind == ArgumentType::kFloat && is_int64(object)) return own(PyNumber_Float(object));
  const bool fits = type.kind == ArgumentType::kTensor  ? is_tensor(object)
                    : type.kind == ArgumentType::kInt   ? is_int64(object)
                    : type.kind == ArgumentType::kFloat ? PyFloat_CheckExact(object)
                    : type.kind == ArgumentType::kBool  ? PyBool_Check(object)
                    : type.kind == ArgumentType::kString
                        ? is_utf8(object)
                        : type.kind == ArgumentType::kDType && dtype_of_torch(object);
  return fits ? Ref::share(object) : Ref();
}

// The operator, and then one call's values, as the functions in calls.py take them.
class Values : Immovable {
 public:
  // Outputs that `args` lacks are None.
  Values(const Operator& op, PyObject* const* args, Py_ssize_t nargs)
      : op_(op), owned_(op.count()), stack_(op.count() + 1) {
    if (nargs < op.inputs || nargs > op.count()) fail(PyExc_TypeError, "expected every input");
    stack_[0] = op.self;
    std::fill(std::copy_n(args, nargs, data()), data() + op.count(), Py_None);
  }

  PyObject** data() { return stack_.data() + 1; }

  bool has_outputs() {
    return std::any_of(data() + op_.inputs, data() + op_.count(),
                       [](PyObject* one) { return one != Py_None; });
  }

  // Makes each value what a kernel would get. False if that is left to torch.
  bool convert() {
    for (int i = 0; i < op_.count(); ++i) {
      Ref converted = as_kernel_gets(op_.types[i], data()[i]);
      if (!converted) return false;
      set(i, std::move(converted));
    }
    return true;
  }

  // For a declared parameter that was spelled in another way, such as a dtype by its name.
  BRIDGE_NOINLINE void clean() {
    const Ref cleaned = pass_to(upcalls.clean_arguments);
    for (int i = 0; i < Py_SIZE(cleaned.get()); ++i)
      set(i, Ref::share(PyTuple_GetItem(cleaned.get(), i)));
  }

  // The outputs go too, if any was passed.
  Ref pass_to(const Upcall& function) {
    const size_t count = has_outputs() ? op_.count() : op_.inputs;
    return call_uncompiled(function.get(), stack_.data(), count + 1);
  }

 private:
  void set(int i, Ref value) { data()[i] = (owned_[i] = std::move(value)).get(); }

  const Operator& op_;
  Scratch<Ref> owned_;
  Scratch<PyObject*> stack_;
};

// Whether its class would take part in a call.
bool has_overrides(PyObject* tensor) {
  return !is_stock_tensor(tensor) && (pytorch.has_torch_function.holds_for(pack(tensor).get()) ||
                                      Tensor(tensor, false).handles_own_operators());
}

struct Tensors {
  bool are_ordinary = true;  // No subclass overrides, and each is on the CPU or on CUDA.
  bool on_cuda = false, need_gradient = false;
};

Tensors inspect_tensors(const Operator& op, PyObject* const* values) {
  Tensors found;
  const bool records = aoti_torch_grad_mode_is_enabled();
  const auto is_unusual = [&](PyObject* tensor) {
    if (has_overrides(tensor)) return true;
    if (!pytorch.is_cpu.holds_for(tensor)) {
      if (!pytorch.is_cuda.holds_for(tensor)) return true;
      found.on_cuda = true;
    }
    if (records && !found.need_gradient)
      found.need_gradient = pytorch.requires_grad.holds_for(tensor);
    return false;
  };
  for (int i = 0; i < op.count() && found.are_ordinary; ++i) {
    if (op.types[i].kind == ArgumentType::kTensor)
      found.are_ordinary = !any_tensor(values[i], is_unusual);
  }
  return found;
}

// Reads Definition.other_kernels, which torchbridge/_operator/other_kernels.py describes.
bool other_kernel_would_run(const Operator& op, bool on_cuda, bool has_outputs) {
  Ref table = attribute(op.self, kOtherKernels);
  if (table.is_none()) table = call_uncompiled(upcalls.list_other_kernels.get(), &op.self, 1);
  PyObject* rows = PyTuple_GetItem(table.get(), on_cuda + 2 * has_outputs);
  for (Py_ssize_t i = 0; i < Py_SIZE(rows); ++i) {
    PyObject* row = PyTuple_GetItem(rows, i);
    PyObject *keys = PyTuple_GetItem(row, 0), *applies = PyTuple_GetItem(row, 1);
    if (keys != Py_None && !any_is_registered(keys).value_or(true)) continue;
    if (applies == Py_None || truth(call(applies))) return true;
  }
  return false;
}

// For converted values. Our kernel for autograd makes any node, except under torch.func.
BRIDGE_NOINLINE Ref call_by_torch_ops(const Operator& op, Values& values) {
  if (aoti_torch_grad_mode_is_enabled() && may_be_transformed()) {
    return values.pass_to(upcalls.call_from_outside);
  }
  const Ref handle = values.has_outputs() ? none() : attribute(op.self, kPlainHandle);
  if (handle.is_none()) return values.pass_to(upcalls.call_operator);
  return own(vectorcall(handle.get(), values.data(), op.inputs, nullptr));
}

// Calls use(), unless a tensor turns out to be one that the dispatcher must resolve.
template <class Use>
Ref unless_not_plain(const Operator& op, Values& values, Use use) {
  try {
    return use();
  } catch (const NotPlain&) {
  }
  return call_by_torch_ops(op, values);
}

Ref run_with_node(const Operator& op, const Body& body, Values& values) {
  if (values.has_outputs()) return call_by_torch_ops(op, values);
  if (op.writes) op.check(body, values.data());  // It must fail before autograd hears of a write.
  if (Ref results = op.apply_node(op.self, values.data())) return results;
  return values.pass_to(upcalls.run_with_node);
}

// call(*values)
Ref call_operator(PyObject* self, PyObject* const* args, Py_ssize_t nargs) {
  const Operator& op = operator_of(self);
  Values values(op, args, nargs);
  if (!values.convert()) {
    values.clean();
    if (!values.convert()) return values.pass_to(upcalls.call_from_outside);
  }
  if (!pytorch.is_cpu || function_mode_is_on() || forward_mode_active() || may_be_transformed()) {
    return call_by_torch_ops(op, values);
  }
  const Tensors tensors = inspect_tensors(op, values.data());
  if (!tensors.are_ordinary || other_kernel_would_run(op, tensors.on_cuda, values.has_outputs())) {
    return call_by_torch_ops(op, values);
  }
  const std::shared_ptr<const Bodies> bodies = op.current_bodies();
  const Body& body = body_for(*bodies, tensors.on_cuda ? kCudaName : kCpuName);
  return unless_not_plain(op, values, [&] {
    return tensors.need_gradient ? run_with_node(op, body, values)
                                 : op.run(body, values.data(), Route::kFastPath);
  });
}

// run(*values): the rest of the fast path, inside the autograd.Function that records it.
Ref run_in_node(PyObject* self, PyObject* const* args, Py_ssize_t nargs) {
  const Operator& op = operator_of(self);
  Values values(op, args, nargs);
  const std::shared_ptr<const Bodies> bodies = op.current_bodies();
  const Body& body = op.body_for(*bodies, values.data());
  return unless_not_plain(op, values,
                          [&] { return op.run(body, values.data(), Route::kFastPath); });
}

// declared_for(*values): the declaration that serves these.
Ref declared_for(PyObject* self, PyObject* const* args, Py_ssize_t nargs) {
  const Operator& op = operator_of(self);
  return op.body_for(*op.current_bodies(), Values(op, args, nargs).data()).declared;
}

Ref set_bodies(PyObject* self, PyObject* records) {
  Bodies parsed;
  Record(Ref::share(records)).for_each([&](const Record& one) { parsed.emplace_back(one); });
  auto bodies = std::make_shared<const Bodies>(std::move(parsed));
  (Locked(self), operator_of(self).bodies.swap(bodies));
  return none();
}

PyMethodDef methods[] = {
    {"call", as_method(edge<call_operator>), METH_FASTCALL, nullptr},
    {"run", as_method(edge<run_in_node>), METH_FASTCALL, nullptr},
    {"declared_for", as_method(edge<declared_for>), METH_FASTCALL, nullptr},
    {"set_bodies", edge<set_bodies>, METH_O, nullptr},
    {},
};

}  // namespace

PyTypeObject* make_operator_base() {
  return Owning<Operator>::make_class("torchbridge._native.OperatorBase", methods);
}

Ref any_requires_grad(PyObject*, PyObject* values) {
  const Ref all = own(PySequence_Tuple(values));
  bool found = false;
  for (Py_ssize_t i = 0; !found && i < Py_SIZE(all.get()); ++i) {
    found = any_tensor(PyTuple_GetItem(all.get(), i), requires_grad);
  }
  return boolean(found);
}

}  // namespace bridge
