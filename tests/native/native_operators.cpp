// Operators with each part of the language, and with each mistake that an author can make.
#include <torchbridge/operator.hpp>

#include <chrono>
#include <future>
#include <mutex>
#include <set>
#include <thread>

using namespace torchbridge;

namespace {

const Spec floats = Spec("x").dtype("float32").shape("*S").contiguous().copy();

int64_t size_of(const Call& call) {
  int64_t size = 1;
  for (const int64_t one : call.axes("S")) size *= one;
  return size;
}

// The texts are gone before it is defined.
template <class Function>
Operator elementwise(const std::string& name, Function function) {
  return Operator("small::" + name, floats,
                  Spec(std::string("out").c_str()).like("x").contiguous().allocate())
      .on(TORCHBRIDGE_CPU, [function](Call& call) {
        for (int64_t i = 0; i < size_of(call); ++i) {
          call.data<float>("out")[i] = function(call.data<const float>("x")[i]);
        }
      });
}

const Operator triple =
    Operator("small::native_triple_", Spec("x").dtype("float32").shape("*S").contiguous().writes())
        .on(TORCHBRIDGE_CPU, [](Call& call) {
          for (int64_t i = 0; i < size_of(call); ++i) call.data<float>("x")[i] *= 3;
        });

// A test gives this one a gradient.
const Operator negate =
    Operator("small::native_negate_", Spec("x").dtype("float32").shape("*S").contiguous().writes())
        .on(TORCHBRIDGE_CPU, [](Call& call) {
          for (int64_t i = 0; i < size_of(call); ++i) call.data<float>("x")[i] *= -1;
        });

// Writes what it is given, as numbers.
const Operator report =
    Operator("small::report", "step in (1, 2) or limit is not None",
             Spec("x").dtype("float32").shape("*B, D"),
             Spec("bias").like("x").shape("E").optional(), Scalar<int>("step", 2),
             Scalar<double>("limit").optional(), Scalar<float>("eps", 1e-6),
             Scalar<bool>("flag", false), Scalar<std::vector<int64_t>>("size", {2, 3}),
             Scalar<ScalarDtype>("dtype", TORCHBRIDGE_INT8),
             Spec("work").dtype("float32").shape("1").scratch().fill(0.5),
             Spec("facts").dtype("float64").shape("12").contiguous().allocate().fill(-1),
             Spec("blank").like("dtype").shape("*size, cdiv(3, step)").allocate("flag").fill(7))
        .on(kAnyDevice, [](Call& call) {
          double* next = call.data<double>("facts");
          const auto add = [&](auto number) { *next++ = static_cast<double>(number); };
          for (const int64_t one : call.dims("D", "E", "flag")) add(one);
          add(call.scalar<int>("step"));
          add(call.has("limit") ? call.scalar<double>("limit") : -2);
          add(call.scalar<double>("eps"));
          add(call.scalar<ScalarDtype>("dtype") == TORCHBRIDGE_INT8);
          add(call.scalar<std::vector<int64_t>>("size").back());
          add(call.axes("B").size());
          add(*call.data<float>("work"));
          add(call.has("bias") ? call.span<const float, 1>("bias")(1) : call["bias"].ndim);
          add(call.data<void>("blank") != nullptr);
        });

// Takes what may be absent, in each form that torch passes.
const Operator tally =
    Operator("small::tally", Spec("x").shape("N"), Scalar<int64_t>("count").optional(),
             Scalar<double>("real").optional(), Scalar<std::vector<int64_t>>("size"),
             Scalar<bool>("flag"),
             Spec("more").list().dtype("float32").shape("2").contiguous().copy().optional(),
             Spec("facts").dtype("float64").shape("4").contiguous().allocate(),
             Spec("extra").dtype("int8").shape("*size").allocate("flag"))
        .on(TORCHBRIDGE_CPU, [](Call& call) {
          double* facts = call.data<double>("facts");
          facts[0] = static_cast<double>(call.dim("N"));
          facts[1] = call.has("count") ? call.scalar<double>("count") : -1;
          facts[2] = call.has("real") ? call.scalar<double>("real") : -1;
          facts[3] = static_cast<double>(call.axes("size").size());
          for (int64_t k = 0; k < call.length("more"); ++k) {
            if (const float* item = call.data<const float>("more", k)) facts[0] += item[1];
          }
        });

// Adds each gradient to its parameter, and fills an output with its length.
const Operator step =
    Operator("small::step", Spec("parameters").list().dtype("float32").shape("n").writes(),
             Spec("grads").list().like("parameters").contiguous().copy().optional(),
             Spec("lengths").list().dtype("int64").shape("n").contiguous().allocate())
        .on(TORCHBRIDGE_CPU, [](Call& call) {
          const std::vector<int64_t> lengths = call.axes("n");
          for (int64_t k = 0; k < call.length("parameters"); ++k) {
            const float* grad = call.has("grads") ? call.data<const float>("grads", k) : nullptr;
            for (int64_t i = 0; i < call.item("parameters", k).shape[0]; ++i) {
              call.span<float, 1>("parameters", k)(i) += grad ? grad[i] : 0;
              call.data<int64_t>("lengths", k)[i] = lengths.at(k);
            }
          }
        });

void misuse(Call& call, int64_t how) {
  if (how == 0) call.data<const float>("y");
  if (how == 1) call.data<const double>("x");
  if (how == 2) call.data<float>("x");
  if (how == 3) call.span<const float, 2>("x");
  if (how == 4) call.dim("x");
  if (how == 5) call.dim("S");
  if (how == 6) call.data<const float>("how");
  if (how == 7) call.scalar<int>("real");
  if (how == 8) call.scalar<double>("absent");
  if (how == 9) call.set_dim("how", 1);
  if (how == 10) call.set_dim("kept", -1);
  if (how == 11) call.dim("kept");
  if (how == 12) call.length("x");
  if (how == 13) call.data<const float>("many", 0);
  if (how == 14) call.has(nullptr);
  if (how == 15) dispatch<double, Float16>(call["x"].dtype, [](auto) {});
  if (how == 16) throw 16;
  if (how == 17) return;
  if (how == 18) return call.set_dim("kept", 3);
  if (how == 19) throw std::invalid_argument("mine");
  if (how == 20) throw std::out_of_range("mine");
  if (how == 21) throw std::runtime_error("mine \xff" + std::string(5000, '%'));
  if (how == 22) throw std::bad_alloc();
  if (how == 23) throw "mine";
  if (how == 24) throw std::string("mine");
  if (how == 25) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyErr_SetString(PyExc_KeyError, "mine");
    const PythonError error;
    PyGILState_Release(state);
    throw error;
  }
  if (how > 255) call.scalar<uint8_t>("how");
  call.scalar<float>("real");
  try {
    dispatch<double>(call["x"].dtype, [](auto) {});
  } catch (const std::exception&) {  // It has a fallback.
  }
  call.set_dim("kept", 1);
}

// `where` is 0 for its own thread, 1 for a worker, and 2 for torch's threads.
const Operator misused =
    Operator("small::misused", floats, Scalar<int>("how"), Scalar<int>("where", 0),
             Scalar<double>("real", 1), Scalar<double>("absent").optional(),
             Spec("many").list().optional(),
             Spec("out").dtype("int8").shape("kept<=2").allocate().fill(0))
        .on(TORCHBRIDGE_CPU, [](Call& call) {
          const auto run = [&] { misuse(call, call.dim("how")); };
          if (call.dim("where") == 0) run();
          if (call.dim("where") == 1) std::async(std::launch::async, run).get();
          if (call.dim("where") != 2) return;
          parallel_for(0, 2, 1, [&](int64_t, int64_t to) {
            if (to == 2) run();
          });
        });

// Sets flags[0], and ends once someone else has set flags[1], or after a minute.
const Operator waiting =
    Operator("small::waiting", Spec("flags").dtype("int32").shape("3").contiguous().writes())
        .on(TORCHBRIDGE_CPU, [](Call& call) {
          volatile int32_t* flags = call.data<int32_t>("flags");
          flags[0] = 1;
          for (int i = 0; i < 60000 && !flags[1]; ++i) {
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
          }
          flags[2] = flags[1];
        });

// Adds one to x[begin:end], and gives the number of threads that took part.
const Operator threads = Operator("small::threads", Spec("x").dtype("int32").shape("N").writes(),
                                  Scalar<int>("begin"), Scalar<int>("end"), Scalar<int>("grain"),
                                  Spec("out").dtype("int64").shape("").allocate())
                             .on(TORCHBRIDGE_CPU, [](Call& call) {
                               std::set<std::thread::id> seen;
                               std::mutex lock;
                               const auto [begin, end, grain] = call.dims("begin", "end", "grain");
                               parallel_for(begin, end, grain, [&](int64_t from, int64_t to) {
                                 parallel_for(from, to, 1, [&](int64_t first, int64_t last) {
                                   for (int64_t i = first; i < last; ++i)
                                     ++call.span<int32_t, 1>("x")(i);
                                 });
                                 const std::lock_guard<std::mutex> held(lock);
                                 seen.insert(std::this_thread::get_id());
                               });
                               *call.data<int64_t>("out") = static_cast<int64_t>(seen.size());
                             });

const Operator convert =
    Operator(
        "small::convert", Spec("x").dtype("float32, float16, bfloat16").shape("N").contiguous(),
        Scalar<ScalarDtype>("dtype"), Spec("out").like("dtype").shape("N").contiguous().allocate())
        .on(TORCHBRIDGE_CPU,
            [](Call& call) {
              dispatch<float, Float16, BFloat16>(call["x"].dtype, [&](auto from) {
                const auto* x = call.data<const typename decltype(from)::type>("x");
                dispatch<float, Float16, BFloat16>(call["out"].dtype, [&](auto to) {
                  auto* out = call.data<typename decltype(to)::type>("out");
                  for (int64_t i = 0, count = call.dim("N"); i < count; ++i) out[i] = float{x[i]};
                });
              });
            })
        .tags("pointwise, cudagraph_unsafe");

// Each writes its number, the device's id and the stream on the host, and calls a C function.
template <int Number>
void locate(Call& call) {
  int64_t* place = call.data<int64_t>("place");
  place[0] = Number, place[1] = call.device().id,
  place[2] = reinterpret_cast<intptr_t>(call.stream());
  if (const int64_t callback = call.dim("callback")) reinterpret_cast<void (*)()>(callback)();
}
Operator locating(const char* name) {
  return Operator(name, Spec("x").writes(), Scalar<int64_t>("callback", 0),
                  Spec("place").dtype("int64").shape("3").device("cpu").contiguous().allocate());
}

}  // namespace

TORCHBRIDGE_MODULE(
    native_operators, elementwise("native_double", [](float x) { return 2 * x; }),
    elementwise("native_square", [](float x) { return x * x; }), triple, negate, report, tally,
    step, misused, waiting, threads, convert,
    locating("small::on_both").on(TORCHBRIDGE_CPU, locate<1>).on(TORCHBRIDGE_CUDA, locate<2>),
    locating("small::on_cuda").on(TORCHBRIDGE_CUDA, locate<2>),
    locating("small::in_parts").on(kAnyDevice, locate<0>),
    locating("small::in_parts").on(TORCHBRIDGE_CUDA, locate<2>),
    locating("small::in_parts").on(TORCHBRIDGE_ROCM, locate<4>),
    locating("small::in_parts").on(TORCHBRIDGE_CPU, locate<3>),
    Operator("small::factory", Spec("out").dtype("int8").shape("1").allocate())
        .on(TORCHBRIDGE_CUDA, [](Call&) {}))
