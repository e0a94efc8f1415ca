// The functions that both casters are tested on. The includer defines `lib` and `Module`.
#include <future>
#include <thread>
#include <torchbridge/operator.hpp>

using torchbridge::Spec;
using torchbridge::Tensor;
using In = Tensor<const float, 1>;
using Out = Tensor<float, 1>;

template <class T>
int axpy(double a, Tensor<const T, 1> x, Tensor<T, 1> y) {
  for (int64_t i = 0; i < x.size(); ++i) y(i) += static_cast<T>(a) * x(i);
  return sizeof(T);
}

inline void fill(const Out& out, float value) {
  for (int64_t i = 0; i < out.size(); ++i) out(i) = value;
}

inline uintptr_t number(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

static const torchbridge::Signature scaling(
    "D % 2 == 0", Spec("x").dtype("float32, float64, int32").shape("T, D").strides("ld, 1"),
    Spec("weight").like("x").shape("D").contiguous().optional(),
    Spec("out").like("x").allocate().restrict());

inline torchbridge::Outputs scale(lib::handle x, lib::handle weight, lib::handle out) {
  auto args = scaling.bind({x, weight, out});
  const auto sizes = args.dims("T", "D", "ld");
  torchbridge::dispatch<float, double>(args[0].dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const torchbridge::ReleaseGil released;
    const T *from = args.data<const T>(0), *factors = args.data<const T>(1);
    const auto to = args.span<T, 2>(2);
    for (int64_t row = 0; row < sizes[0]; ++row) {
      for (int64_t i = 0; i < sizes[1]; ++i) {
        to(row, i) = from[row * sizes[2] + i] * (factors ? factors[i] : 1);
      }
    }
  });
  return args.finish();
}

static const torchbridge::Signature batched(Spec("x").shape("*B, D"));
static const torchbridge::Signature impossible("N > 0", Spec("x").shape("D"));

// Needs table 1.2.
static const torchbridge::Signature picking(
    "step in (1, 2) or (limit is not None and prod(size) > 0)",
    Spec("rows").list().dtype("float32").shape("n").contiguous().copy(),
    torchbridge::Scalar<int>("step"), torchbridge::Scalar<double>("limit").optional(),
    torchbridge::Scalar<std::vector<int64_t>>("size"), torchbridge::Scalar<bool>("flag"),
    torchbridge::Scalar<torchbridge::ScalarDtype>("dtype"),
    Spec("work").dtype("float32").shape("1").scratch().fill(0.5),
    Spec("out").dtype("float32").shape("kept<=max(8, step)").contiguous().allocate(),
    Spec("blank").like("dtype").shape("*size, cdiv(3, step)").allocate("flag").fill(INT64_MAX));

// Every `step`th element of each row, plus a half.
inline torchbridge::Outputs pick(lib::handle rows, lib::handle step, lib::handle size,
                                 lib::handle flag, lib::handle dtype, int how) {
  auto args = picking.bind(
      {rows, step, nullptr, size, flag, dtype, how == 1 ? rows : lib::handle(), nullptr, nullptr});
  if (how == 2) args.data<const float>(0);
  if (how == 3) args.items(1);
  if (how == 4) args.set_dim("step", 1);
  if (how == 5) args.set_dim("kept", 9);
  if (how == 6) args.dim("limit");
  if (args.dim("dtype") != TORCHBRIDGE_INT64 || args.has(8) != (args.dim("flag") != 0)) {
    throw std::logic_error("a scalar is wrong");
  }
  const std::vector<int64_t> lengths = args.axes("n");
  int64_t kept = 0;
  size_t row = 0;
  for (const torchbridge_array& item : args.items(0)) {
    for (int64_t i = 0; i < lengths.at(row); i += args.dim("step")) {
      args.data<float>(7)[kept++] = static_cast<float*>(item.data)[i] + *args.data<float>(6);
    }
    ++row;
  }
  args.set_dim("kept", kept);
  return args.finish();
}

inline void define_signatures(Module& m) {
  m.def("pick", pick);
  m.def("scale", scale, lib::arg("x"), lib::arg("weight") = lib::none(),
        lib::arg("out") = lib::none());
  m.def("batch", [](lib::handle x) { return batched.bind({x}).axes("B"); });
  m.def("impossible", [](lib::handle x) { impossible.bind({x}).finish(); });
  m.def("misuse", [](lib::handle x, int how) {
    auto args = batched.bind({x});
    if (how == 0) args.data<float>(0);
    if (how == 1) args.data<const double>(0);
    if (how == 2) args.span<const float, 3>(0);
    if (how == 3) args.dim("Q");
    if (how == 4) args.has(1);
    args.finish();
    args.data<const void>(0);
  });
  // Calls back while the arguments are bound.
  m.def("launch", [](lib::handle x, lib::handle stream, lib::handle body, bool finish) {
    auto args = batched.bind({x}, stream);
    body(number(args.stream()), args.device().id);
    if (finish) args.finish();
  });
}

// What an author may do with no GIL. `args` is of `scaling`.
inline void without_gil(torchbridge::Bound<3>& args, PyObject* x, int how) {
  if (how == 0) Out::empty({args.dim("D")});
  if (how == 1) Tensor<const float, 2>::from(x);
  if (how == 2) batched.bind({x}).finish();
  if (how == 3) args.finish();
  if (how == 4) args.dim("Q");
  if (how == 5) args.data<const double>(0);
  if (how == 6) torchbridge::dispatch<double>(args[0].dtype, [](auto) {});
  if (how == 7) args.set_dim("D", 1);
  if (how == 8) args.data<float>(2)[0] = static_cast<float>(args.dim("D") + args.axes("T").at(0));
}

inline void define_misuses(Module& m) {
  m.def(
      "released",
      [](lib::handle x, int how) {
        auto args = scaling.bind({x, nullptr, nullptr});
        without_gil(args, x.ptr(), how);
        return how == 3 ? scaling.bind({x, nullptr, nullptr}).finish() : args.finish();
      },
      lib::call_guard<lib::gil_scoped_release>());
  m.def("on_a_worker", [](lib::handle x, int how) {
    auto args = scaling.bind({x, nullptr, nullptr});
    std::async(std::launch::async, [&] { without_gil(args, x.ptr(), how); }).get();
    return args.finish();
  });
}

inline void define(Module& m, const std::string& library) {
  m.attr("negated") =
      torchbridge::Operator(library + "::negated", Spec("x").dtype("float32").shape("N"),
                            Spec("out").like("x").allocate())
          .on(TORCHBRIDGE_CPU,
              [](torchbridge::Call& call) {
                for (int64_t i = 0; i < call.dim("N"); ++i) {
                  call.span<float, 1>("out")(i) = -call.span<const float, 1>("x")(i);
                }
              })
          .define();
  using Packed = torchbridge::ContiguousTensor<float, 1>;
  m.def("fill_packed", [](Out, std::vector<Packed> all) {
    for (const Packed& one : all) std::fill_n(one.data(), one.size(), 1.0f);
  });
  m.def("is_packed", [](Packed) { return true; });
  m.def("is_packed", [](In) { return false; });
  m.def("read_packed", [](lib::handle x) { Packed::from(x.ptr(), "x"); });
  m.def("fill_pairs", [](std::vector<std::pair<Out, float>> pairs) {
    for (const auto& [out, value] : pairs) fill(out, value);
  });
  define_misuses(m);
  m.def("axpy", axpy<float>);
  m.def("axpy", axpy<double>);
  m.def("copy", [](Out out, In x, Out other) {
    fill(out, x(0));
    fill(other, x(0));
  });
  m.def("fill", fill);
  m.def(
      "fill_released", [](Out out, float value) { fill(out, value); },
      lib::call_guard<lib::gil_scoped_release>());
  m.def("fill_optional", [](std::optional<Out> out, float value) {
    if (out) fill(*out, value);
    return out;
  });
  m.def("fill_list", [](std::vector<std::optional<Out>> outs, float value) {
    for (const auto& out : outs) {
      if (out) fill(*out, value);
    }
    return outs;
  });
  m.def("fill_pair", [](std::pair<Out, float> pair, int) { fill(pair.first, pair.second); });
  m.def("fill_all", [](std::tuple<Out, In> tuple, const std::array<Out, 2>& array, float value) {
    for (const Out& out : {std::get<0>(tuple), array[0], array[1]}) fill(out, value);
    return tuple;
  });
  m.def("alternative",
        [](std::variant<Out, Tensor<double, 1>, In> any, int) { return any.index(); });
  m.def("kind", [](Out, Tensor<const int64_t, 0>) { return "written"; });
  m.def("kind", [](In, lib::handle) { return "read"; });
  m.def("kind", [](lib::handle, lib::handle) { return "other"; });
  m.def("describe", [](const Tensor<const float, 2, torchbridge::kAnyDevice>& x) {
    return lib::make_tuple(number(x.data()), x.shape(0), x.shape(1), x.stride(0), x.stride(1),
                           x.is_contiguous(), x.device().type);
  });
  m.def("transposed", [](Tensor<const float, 2> x) {
    auto out = Tensor<float, 2>::empty({x.shape(1), x.shape(0)});
    for (int64_t i = 0; i < x.shape(0); ++i) {
      for (int64_t j = 0; j < x.shape(1); ++j) out(j, i) = x(i, j);
    }
    return std::make_pair(out, x);
  });
  m.def("cast", [](lib::handle x) { fill(lib::cast<Out>(x), 1); });
  m.def("read_named", [](lib::handle x) { fill(Out::from(x.ptr(), "x"), 1); });

  static In kept;
  m.def("keep", [](In x) { kept = x; });
  m.def("sum_and_drop_on_a_thread", [] {
    float sum = 0;
    const torchbridge::ReleaseGil released;
    std::thread([&] {
      const In mine = std::exchange(kept, {});
      for (int64_t i = 0; i < mine.size(); ++i) sum += mine(i);
    }).join();
    return sum;
  });

  using OnDevice = Tensor<float, 1, TORCHBRIDGE_CUDA>;
  m.def("stream_of", [](OnDevice x, int) { return number(x.stream()); });
  m.def("empty_beside", [](OnDevice x, lib::handle body) {
    const torchbridge::DeviceGuard guard(x.device());
    body();
    return OnDevice::empty(x.shape(), x.device());
  });
  define_signatures(m);
}
