// Typed, fixed-rank indexing, for host code and CUDA kernels alike. C++17; needs no Python.h.
#ifndef TORCHBRIDGE_SPAN_HPP
#define TORCHBRIDGE_SPAN_HPP

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define TORCHBRIDGE_HOST_DEVICE __host__ __device__
#else
#define TORCHBRIDGE_HOST_DEVICE
#endif

namespace torchbridge::detail {

#ifdef __CUDACC__
// A kernel cannot call the members of std::array without a compiler flag. This has its layout.
template <int Rank>
struct Axes : std::array<int64_t, Rank> {
  using Base = std::array<int64_t, Rank>;

  __host__ __device__ constexpr const int64_t& operator[](size_t axis) const {
#ifdef __CUDA_ARCH__
    return static_cast<const int64_t*>(static_cast<const void*>(this))[axis];
#else
    return Base::operator[](axis);
#endif
  }
  __host__ __device__ constexpr int64_t& operator[](size_t axis) {
    return const_cast<int64_t&>(static_cast<const Axes&>(*this)[axis]);
  }
  __host__ __device__ constexpr size_t size() const { return Rank; }

  // A template, so that assigning a braced list is not ambiguous.
  template <size_t Size>
  constexpr Axes& operator=(const std::array<int64_t, Size>& other) {
    Base::operator=(other);
    return *this;
  }
};
#else
template <int Rank>
using Axes = std::array<int64_t, Rank>;
#endif

}  // namespace torchbridge::detail

#ifdef __CUDACC__
template <int Rank>
struct std::tuple_size<torchbridge::detail::Axes<Rank>> : std::integral_constant<size_t, Rank> {};

template <size_t Axis, int Rank>
struct std::tuple_element<Axis, torchbridge::detail::Axes<Rank>> {
  using type = int64_t;
};
#endif

namespace torchbridge {

// A pointer with sizes and strides. It owns nothing, needs no GIL, and checks no index. Pass it to
// a kernel by value.
template <class T, int Rank>
struct Span {
  T* data;
  detail::Axes<Rank> shape;
  detail::Axes<Rank> strides;  // In elements.

  template <class... Index>
  TORCHBRIDGE_HOST_DEVICE constexpr T& operator()(Index... index) const {
    static_assert(sizeof...(Index) == Rank, "give one index for each axis");
    int64_t offset = 0;
    [[maybe_unused]] size_t axis = 0;
    ((offset += static_cast<int64_t>(index) * strides[axis++]), ...);
    return data[offset];
  }

  // The number of elements.
  TORCHBRIDGE_HOST_DEVICE constexpr int64_t size() const {
    int64_t count = 1;
    for (size_t axis = 0; axis != Rank; ++axis) count *= shape[axis];
    return count;
  }
};

}  // namespace torchbridge

#endif  // TORCHBRIDGE_SPAN_HPP
