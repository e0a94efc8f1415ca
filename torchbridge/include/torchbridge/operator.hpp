// A torch operator from one declaration, with nothing of torch and no binding library. C++17; needs
// table 1.2.
//
//   using namespace torchbridge;
//
//   static const Operator scaled =
//       Operator("mylib::scaled", Spec("x").dtype("float32").shape("N").contiguous().copy(),
//                Scalar<double>("factor", 2), Spec("out").like("x").contiguous().allocate())
//           .on(TORCHBRIDGE_CPU, [](Call& call) {
//             const float* x = call.data<const float>("x");
//             float* out = call.data<float>("out");
//             const float factor = call.scalar<float>("factor");
//             parallel_for(0, call.dim("N"), 4096, [&](int64_t from, int64_t to) {
//               for (int64_t i = from; i < to; ++i) out[i] = factor * x[i];
//             });
//           });
//
//   TORCHBRIDGE_MODULE(kernels, scaled)
//
// Inside a nanobind or pybind11 module, write m.attr("scaled") = scaled.define() instead.
#ifndef TORCHBRIDGE_OPERATOR_HPP
#define TORCHBRIDGE_OPERATOR_HPP

#include "call.hpp"
#include "dispatch.hpp"
#include "function.hpp"
#include "halves.hpp"
#include "parallel.hpp"

#include <functional>
#include <limits>

namespace torchbridge {

class Operator;

namespace detail {

using KernelBody = std::function<void(Call&)>;

inline void require_distinct(const Operator& first, const Operator& second);

// Hands the exception that is being handled to the call. Its types are those of pybind11.
inline void fail_call(torchbridge_call* call) {
  const auto fail = [&](PyObject* type, const char* message) {
    imported_table.load()->fail_call(call, type, message);
  };
  const auto blame = [&](const char* fault, const char* detail) {
    fail(nullptr,
         (call->name + std::string(" has a mistake in its kernel: ") + fault + detail).c_str());
  };
  // clang-format off
  try { throw; }
  catch (const UnlistedDtype& error) {
    blame("its Spec needs a dtype() with just those that dispatch() lists, which ", error.what());
  }
  catch (const PythonError& error) { const HoldGil gil; leave_set(error); }
  catch (const std::bad_alloc& error) { fail(PyExc_MemoryError, error.what()); }
  catch (const std::invalid_argument& error) { fail(PyExc_ValueError, error.what()); }
  catch (const std::domain_error& error) { fail(PyExc_ValueError, error.what()); }
  catch (const std::length_error& error) { fail(PyExc_ValueError, error.what()); }
  catch (const std::range_error& error) { fail(PyExc_ValueError, error.what()); }
  catch (const std::out_of_range& error) { fail(PyExc_IndexError, error.what()); }
  catch (const std::overflow_error& error) { fail(PyExc_OverflowError, error.what()); }
  catch (const std::exception& error) { fail(nullptr, error.what()); }
  catch (const std::string& message) { fail(nullptr, message.c_str()); }
  catch (const char* message) { fail(nullptr, message); }
  catch (...) { blame("it threw something with no message; ", "throw a std::exception"); }
  // clang-format on
}

inline int run_kernel(torchbridge_call* arguments, void* body) {
  try {
    Call call(*arguments);
    (*static_cast<const KernelBody*>(body))(call);
    return 0;
  } catch (...) {
    if (is_being_ended()) throw;
    fail_call(arguments);
    return -1;
  }
}

#ifdef __CUDACC__
// A <<<...>>> that fails says so only to the extension's own copy of the CUDA runtime.
struct CheckingLaunch {
  void operator()(Call& call) const {
    body(call);
    if (call.device().type != TORCHBRIDGE_CUDA) return;
    if (const cudaError_t error = cudaGetLastError()) {
      throw std::runtime_error(name + ": its CUDA launch failed: " + cudaGetErrorString(error));
    }
  }
  std::string name;
  KernelBody body;
};
#endif

// Parameters and conditions, with copies of all that they point to.
class Declaration {
 public:
  void add(const std::string& condition) { conditions.push_back(keep(condition).c_str()); }
  void add(const Parameter& parameter) {
    torchbridge_parameter& own = parameters.emplace_back(parameter.fields_);
    torchbridge_spec& spec = own.spec;
    for (const char** text : {&spec.name, &spec.dtype, &spec.shape, &spec.strides, &spec.like,
                              &spec.contiguous, &spec.device, &own.wanted}) {
      if (*text) *text = keep(std::string(*text)).c_str();
    }
    if (own.items)
      own.items = keep(std::vector<int64_t>(own.items, own.items + own.integer)).data();
  }

  // An integer must fit in its type.
  template <class T>
  void add(const Scalar<T>& scalar) {
    add(static_cast<const Parameter&>(scalar));
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      using Limits = std::numeric_limits<T>;
      const char* name = parameters.back().spec.name;
      if (Limits::digits == 63 || !name) return;
      const std::string most = Limits::digits < 63 ? " <= " + std::to_string((Limits::max)()) : "";
      add(std::to_string((Limits::min)()) + " <= " + name + most);
    }
  }

  std::vector<torchbridge_parameter> parameters;
  std::vector<const char*> conditions;

 private:
  template <class Value>
  const Value& keep(Value value) {
    const auto copy = std::make_shared<Value>(std::move(value));
    kept_.push_back(copy);
    return *copy;
  }

  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace detail

// Takes its name, and then parameters and conditions in any order. Only define() touches Python, so
// it may be a static.
class Operator {
 public:
  template <class... Items>
  explicit Operator(std::string name, const Items&... items) : name_(std::move(name)) {
    (declared_.add(items), ...);
  }

  // Adds the kernel for a type of device, such as TORCHBRIDGE_CUDA, or for kAnyDevice. It is called
  // as body(Call&), without the GIL, and perhaps on several threads at once.
  template <class Body>
  Operator& on(int32_t device_type, Body body) {
    static_assert(std::is_invocable_v<const Body&, Call&>,
                  "a kernel takes a Call&, and is not mutable");
    static_assert(std::is_void_v<std::invoke_result_t<const Body&, Call&>>,
                  "a kernel returns nothing: it throws to fail, and reports a count by set_dim()");
    detail::KernelBody kernel(std::move(body));
#ifdef __CUDACC__
    if (kernel) kernel = detail::CheckingLaunch{name_, std::move(kernel)};
#endif
    kernels_.emplace_back(device_type, std::move(kernel));
    return *this;
  }

  // Names of torch.Tag, as in "nondeterministic_seeded, cudagraph_unsafe".
  Operator& tags(std::string names) {
    tags_ = std::move(names);
    return *this;
  }

  // Registers it, and gives its Python function. `module` is where pickle will find that.
  detail::Function define(const char* module = nullptr) const {
    const detail::HoldGil gil = detail::gil_for("define()");
    std::vector<torchbridge_kernel> kernels;
    for (const auto& [device_type, body] : kernels_) {
      // Kept for good, as torch keeps the operator.
      kernels.push_back(
          {device_type, body ? detail::run_kernel : nullptr, new detail::KernelBody(body)});
    }
    const auto count = [](const auto& all) { return static_cast<int32_t>(all.size()); };
    const auto& parameters = declared_.parameters;
    const auto& conditions = declared_.conditions;
    const torchbridge_operator all = {
        name_.c_str(),     module,         tags_.c_str(),     parameters.data(),
        conditions.data(), kernels.data(), count(parameters), count(conditions),
        count(kernels)};
    return detail::Function(detail::own(detail::table_1_2("define()").define_operator(&all)));
  }

 private:
  friend void detail::require_distinct(const Operator& first, const Operator& second);

  std::string name_, tags_;
  detail::Declaration declared_;
  std::vector<std::pair<int32_t, detail::KernelBody>> kernels_;
};

namespace detail {

// In one module, the second would silently take the first one's place.
inline void require_distinct(const Operator& first, const Operator& second) {
  const auto bare = [](const std::string& name) { return name.substr(name.rfind(':') + 1); };
  if (bare(first.name_) != bare(second.name_)) return;
  if (first.name_ != second.name_) {
    fail("the extension's module would give one name to %s and %s; rename one", first.name_.c_str(),
         second.name_.c_str());
  }
  for (const auto& later : second.kernels_) {
    if (later.first == kAnyDevice || later.first == TORCHBRIDGE_EXTENSION) {
      fail(
          "the extension's module has %s twice, and the second would serve every device; rename "
          "one, or list that one first",
          first.name_.c_str());
    }
    for (const auto& earlier : first.kernels_) {
      if (earlier.first != later.first) continue;
      fail("the extension's module has %s twice for %s; rename one, or join them by dispatch()",
           first.name_.c_str(), device_name(later.first));
    }
  }
}

// Each function takes its operator's name, without the namespace.
template <std::vector<Operator> (*operators)()>
int fill_module(PyObject* module) {
  const auto fill = [&] {
    const char* module_name = PyModule_GetName(module);
    if (!module_name) throw PythonError();
    const std::vector<Operator> all = operators();
    for (size_t i = 0; i < all.size(); ++i) {
      for (size_t k = 0; k < i; ++k) require_distinct(all[k], all[i]);
    }
    for (const Operator& one : all) {
      const Function function = one.define(module_name);
      const Reference name = own(PyObject_GetAttrString(function.ptr(), "__name__"));
      throw_if_failed(PyObject_SetAttr(module, name.get(), function.ptr()));
    }
    return module;
  };
  return guarded(fill) ? 0 : -1;
}

template <std::vector<Operator> (*operators)()>
PyObject* start_module(const char* name) {
  static PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void*>(fill_module<operators>)},
#ifdef Py_GIL_DISABLED
                                     {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
                                     {0, nullptr}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, name, {}, 0, {}, slots, {}, {}, {}};
  return PyModuleDef_Init(&definition);
}

}  // namespace detail
}  // namespace torchbridge

// A whole extension module, with a function for each Operator. The name may be a macro, such as
// TORCH_EXTENSION_NAME.
#define TORCHBRIDGE_MODULE(name, ...) TORCHBRIDGE_MODULE_NAMED(name, __VA_ARGS__)
#define TORCHBRIDGE_MODULE_NAMED(name, ...)                                        \
  static std::vector<torchbridge::Operator> torchbridge_operators_##name() {       \
    return {__VA_ARGS__};                                                          \
  }                                                                                \
  PyMODINIT_FUNC PyInit_##name() {                                                 \
    return torchbridge::detail::start_module<torchbridge_operators_##name>(#name); \
  }

#endif  // TORCHBRIDGE_OPERATOR_HPP
