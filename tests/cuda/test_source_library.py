"""The standard library of CUDA source, and its half types. nvcc is the reference."""

import re

import pytest
import torch
from casters import needs_nvcc, nvcc
from cuda_sources import LAUNCH, define, with_body
from host_cuda import needs_nvrtc
from torch import ones

from torchbridge._cuda import substitutes

pytestmark = [needs_nvrtc, pytest.mark.usefixtures("folder")]


@pytest.mark.parametrize("standard", ["c++14", "c++17", "c++20"])
def test_source_that_was_written_for_nvcc(standard, compiled):
    source = """
        #include <cmath>
        #include <cstdint>
        #include <cuda.h>
        #include <cuda_runtime.h>
        #include <float.h>
        #include <stdio.h>
        #define T type
        #define type float
        constexpr float lowest() { return -INFINITY; }
        inline int twice(int n) { return 2 * n; }
        static __global__ void k(const T* x, T* out, std::int64_t n, float a) {
          *out = std::sqrt(fmaxf(lowest(), FLT_MAX * a)) + twice(n);
          *out += std::max(std::expf(a), std::atan2(a, HUGE_VALF)) * M_SQRT1_2 * M_2_SQRTPI;
          printf("%u", std::min<uint>(threadIdx.x, INT32_MAX));
        }
    """
    options = f"-O3 --expt-relaxed-constexpr --use_fast_math -std={standard}"
    define(source, LAUNCH.replace("<dtype(x)>", ""), options=options).compile(ones(1))
    assert compiled[0][1].image.startswith(b"\x7fELF")


SOURCES = {
    "the version": ("", "#include <cuda.h>\n#if CUDA_VERSION < 12000\n#error\n#endif"),
    "the version that torch's headers gave": (
        "",
        "#if CUDA_VERSION != CUDART_VERSION\n#error\n#endif",
    ),
    "the driver's types": (
        "CUresult r = CUDA_SUCCESS;",
        "#include <cuda.h>\n#include <cuda/barrier>",
    ),
    "limits": (
        "*out = INT8_MAX + CHAR_BIT + LLONG_MAX + M_LN10 + std::floorf(a);",
        "#include <cmath>",
    ),
    "mixed arguments": ("*out = sqrt(n) + std::pow(2, n) + fmax(a, 1.0) + std::max({a, a});", ""),
    "headers of the host": ("", "#include <vector>\n#include <iostream>\n#include <cublas_v2.h>"),
    "traits with no include": (
        "std::enable_if_t<std::is_same_v<T, float>, T> t = std::numeric_limits<T>::max();",
        "",
    ),
    "containers": (
        "std::array<int, 2> p{}; *out = std::get<0>(std::make_tuple(p[1], std::move(a)));",
        "#include <array>\n#include <tuple>\n#include <algorithm>",
    ),
    "libcu++ by its own name": (
        "static_assert(sizeof(INFINITY) == 4); *out = NAN + cuda::std::numeric_limits<T>::max();",
        "#include <cuda/std/limits>\n#include <cuda/std/complex>",
    ),
    "complex numbers": (
        "std::complex<float> z(a, a); *out = std::abs(std::exp(std::pow(z, a))) + std::abs(a);",
        "#include <complex>",
    ),
    "cub": (
        "*out = sizeof(typename cub::BlockReduce<T, 32>::TempStorage);",
        "#include <cub/cub.cuh>",
    ),
    "a marked lambda": ("[&] __device__(int i) { *out = i; }(n);", ""),
    "GCC's spellings": (
        '__asm__ __volatile__("");',
        "struct S { __extension__ union { int i; }; };",
    ),
    "torch's names": (
        "static_assert(std::is_same_v<at::acc_type<c10::Half, true>, at::opmath_type<T>>);"
        "static_assert(std::is_same_v<at::acc_type<short, true>, int64_t>);",
        "",
    ),
}


@pytest.mark.parametrize(("body", "before"), SOURCES.values(), ids=SOURCES)
def test_what_kernels_use_compiles_with_no_warning_of_ours(body, before):
    (launch,) = define(with_body(body, before)).compile(ones(1))
    assert "torchbridge" not in launch.log and "redefinition" not in launch.log


def test_a_macro_from_the_options_spares_our_headers():
    body = "static_assert(N + P + f(3) == 6); int A; *out = std::numeric_limits<Raw>::max();"
    source, options = with_body(body), "-DN -D P=2 --define-macro=f(i)=i -DRaw=T -DA=0 -UA"
    assert define("__global__ void k(T*) {}", "k<<<1, 1>>>(out)", options="-DT=float").compile(
        ones(1)
    )
    launch = LAUNCH.replace("dtype", "scalar_t")
    assert define(source, launch, options=options).compile(ones(1).half())


def test_the_c_headers_and_unused_ones_do_not_bring_in_libcudacxx():
    names = [one.removeprefix(substitutes.PREFIX) for one in substitutes.HEADERS]
    includes = "".join(f"#include <{one}>\n" for one in names if not one.endswith(".cuh"))
    source = with_body("", f"{includes}#ifdef _LIBCUDACXX_CUDA_API_VERSION\n#error\n#endif")
    assert define(source).compile(ones(1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_scalar_t_has_the_types_and_limits_of_torchs(dtype):
    info = torch.finfo(dtype)
    values = {"max": info.max, "lowest": info.min, "min": info.tiny, "epsilon": info.eps}
    values |= {"infinity": torch.inf, "quiet_NaN": torch.nan, "denorm_min": info.tiny * info.eps}
    lines = [
        f"static_assert(std::numeric_limits<T>::{name}().x == {bits});"
        for name, value in values.items()
        for bits in [torch.tensor(value, dtype=dtype).view(torch.uint16).item()]
    ]
    for expression, type in [
        ("*x * *x", "T"),
        ("-*x", "T"),
        ("*x + 1", "T"),
        ("int64_t(1) - *x", "T"),
        ("*x / a", "float"),
        ("0.5 * *x", "double"),
        ("max(*x, *x)", "float"),
        ("exp(*x)", "float"),
        ("*x < 1", "bool"),
        ("__ldg(x)", "T"),
    ]:
        lines.append(f"static_assert(std::is_same_v<decltype({expression}), {type}>);")
    lines.append("*out += a; a *= *x; atomicAdd(out, 1);")
    launch = LAUNCH.replace("dtype", "scalar_t")
    options = "-D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__"
    assert define(with_body("\n".join(lines)), launch, options=options).compile(
        ones(1, dtype=dtype)
    )


def test_libcudacxx_by_its_own_name_knows_the_limits_of_scalar_t():
    body = "*out = cuda::std::numeric_limits<T>::max();"
    operator = define(
        with_body(body, "#include <cuda/std/limits>"), LAUNCH.replace("dtype", "scalar_t")
    )
    assert str(0x7BFF) in operator.compile(ones(1).half())[0].ptx


def _table_in(ptx):
    numbers = re.search(r"table\[\d+\] = \{(.*?)\}", ptx)[1]
    return torch.tensor(list(map(int, numbers.split(","))), dtype=torch.uint8).view(-1, 16).tolist()


@needs_nvcc
def test_each_macro_and_type_is_as_under_nvcc(tmp_path):
    ours = (
        substitutes.HEADERS["torchbridge_c.cuh"] + substitutes.HEADERS["torchbridge_infinity.cuh"]
    )
    macros = sorted(set(re.findall(r"^#define ((?!TORCH|PRI|CUDA)[A-Z]\w+) ", ours, re.M)))
    calls = [f"{name}(7)" for name in re.findall(r"^#define (\w+_C)\(", ours, re.M)]
    types = re.findall(r"\b\w+(?=[,;])", " ".join(re.findall(r"^typedef .*", ours, re.M)))
    # libcu++ declares these two widths otherwise under NVRTC, and ours must agree with it.
    expressions = [*macros, *calls, *(f"{one}(-1)" for one in types), "offsetof(Pair, second)"]
    expressions = [one for one in expressions if not re.search("(?i)fast(16|32)", one)]
    # Under an emulator, nvcc's char may have the other sign.
    expressions = [one for one in expressions if one not in ("CHAR_MIN", "CHAR_MAX")]
    expressions += "CHAR_MIN == (char(-1) < 0 ? -128 : 0)", "CHAR_MAX - CHAR_MIN"
    integers = [one for one in macros if re.search("(INT|CHAR|SHRT|LONG|SIZE)", one)]
    integers = [one for one in integers if one in expressions]
    includes = "cfloat", "climits", "cmath", "cstddef", "cstdint", "cstdlib", "sys/types.h"
    source = "".join(f"#include <{one}>\n" for one in includes)
    for name in integers:  # The preprocessor must be able to read these.
        source += f"#if {name} <= 0\nstatic_assert({name} <= 0);\n#endif\n"
    source += """
    struct Pair { char first; double second; };
    struct Row { double value; int low_bits; char size, is_integer, is_signed, end; };
    template <class T> constexpr Row row(T value) {
      constexpr bool is_integer = T(0.5) == 0;
      return {double(value), is_integer ? int(value) : 0, sizeof(T), is_integer, T(-1) < 0, 1};
    }
    """
    source += f"__device__ Row table[] = {{{', '.join(f'row({one})' for one in expressions)}}};\n"
    source += "__global__ void k(float* out) { *out = table[int(*out)].value; }\n"
    (path := tmp_path / "table.cu").write_text(source)
    flags = "--ptx", "-w", "--expt-relaxed-constexpr"
    expected = _table_in(nvcc(path, tmp_path / "table.ptx", *flags).read_text())
    found = _table_in(define(path, "k<<<1, 1>>>(out)").compile(ones(1))[0].ptx)
    assert len(expressions) == len(expected) > 140
    assert dict(zip(expressions, found, strict=True)) == dict(
        zip(expressions, expected, strict=True)
    )
