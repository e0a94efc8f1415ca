// Tells Python the types of a kernel's parameters, and of their members. They become the template
// arguments of an empty kernel, whose mangled name NVRTC reports. c_types.py reads that.
// clang-format off
struct __half; struct __half2; struct __nv_bfloat16; struct __nv_bfloat162;
struct __nv_fp8_e4m3; struct __nv_fp8x2_e4m3; struct __nv_fp8x4_e4m3;
struct __nv_fp8_e5m2; struct __nv_fp8x2_e5m2; struct __nv_fp8x4_e5m2; struct __nv_fp8_e8m0;
namespace torchbridge { template <class> struct Scalar; }

// A type's code is its place in ELEMENTS of c_types.py, plus 100 for each lane of a vector, plus
// 1000 for a pointer to that, or 2000 for a pointer to const.
template <class T, bool = __is_enum(T)> struct torchbridge_code { enum { value = 0 }; };
template <class T> struct torchbridge_code<T, true> : torchbridge_code<__underlying_type(T)> {};
template <class T> struct torchbridge_code<torchbridge::Scalar<T>, false> : torchbridge_code<T> {};

#define TORCHBRIDGE_CODE(T, code) \
  template <> struct torchbridge_code<T, false> { enum { value = code }; };
#define TORCHBRIDGE_CODES(T, vector, code) \
  TORCHBRIDGE_CODE(T, code) TORCHBRIDGE_CODE(vector##1, 100 + code) \
  TORCHBRIDGE_CODE(vector##2, 200 + code) TORCHBRIDGE_CODE(vector##3, 300 + code) \
  TORCHBRIDGE_CODE(vector##4, 400 + code)
TORCHBRIDGE_CODE(void, 1) TORCHBRIDGE_CODE(bool, 2) TORCHBRIDGE_CODE(char, 3)
TORCHBRIDGE_CODES(signed char, char, 4) TORCHBRIDGE_CODES(short, short, 5)
TORCHBRIDGE_CODES(int, int, 6) TORCHBRIDGE_CODES(long long, longlong, 7)
TORCHBRIDGE_CODES(long, long, (sizeof(long) == 8 ? 7 : 6))
TORCHBRIDGE_CODES(unsigned char, uchar, 8) TORCHBRIDGE_CODES(unsigned short, ushort, 9)
TORCHBRIDGE_CODES(unsigned, uint, 10) TORCHBRIDGE_CODES(unsigned long long, ulonglong, 11)
TORCHBRIDGE_CODES(unsigned long, ulong, (sizeof(long) == 8 ? 11 : 10))
TORCHBRIDGE_CODE(__half, 12) TORCHBRIDGE_CODE(__half2, 212)
TORCHBRIDGE_CODE(__nv_bfloat16, 13) TORCHBRIDGE_CODE(__nv_bfloat162, 213)
TORCHBRIDGE_CODES(float, float, 14) TORCHBRIDGE_CODES(double, double, 15)
TORCHBRIDGE_CODE(__nv_fp8_e4m3, 16) TORCHBRIDGE_CODE(__nv_fp8x2_e4m3, 216)
TORCHBRIDGE_CODE(__nv_fp8x4_e4m3, 416)
TORCHBRIDGE_CODE(__nv_fp8_e5m2, 17) TORCHBRIDGE_CODE(__nv_fp8x2_e5m2, 217)
TORCHBRIDGE_CODE(__nv_fp8x4_e5m2, 417)
TORCHBRIDGE_CODE(__nv_fp8_e8m0, 18)

template <class T> struct torchbridge_plain { using type = T; };
template <class T> struct torchbridge_plain<const T> : torchbridge_plain<T> {};
template <class T> struct torchbridge_plain<volatile T> : torchbridge_plain<T> {};
template <class T> struct torchbridge_plain<const volatile T> : torchbridge_plain<T> {};
template <class T> struct torchbridge_plain<T* __restrict__> { using type = T*; };

// Both are 0 for a type that is incomplete.
template <class T, class = int> struct torchbridge_size { enum { size = 0, alignment = 0 }; };
template <class T> struct torchbridge_size<T, decltype(int(sizeof(T)))> {
  enum { size = sizeof(T), alignment = alignof(T) };
};
template <> struct torchbridge_size<void, int> { enum { size = 0, alignment = 0 }; };

// The alignment of a pointer is that of what it points to. Only an array has an extent and items.
template <class T> struct torchbridge_type : torchbridge_size<T> {
  enum { code = torchbridge_code<T>::value, extent = 0 };
  using item = void;
};
template <class T, size_t N> struct torchbridge_type<T[N]> : torchbridge_size<T[N]> {
  enum { code = 0, extent = N };
  using item = T;
};
template <class T> struct torchbridge_is_const { enum { value = 0 }; };
template <class T> struct torchbridge_is_const<const T> { enum { value = 1 }; };
template <class T> constexpr int torchbridge_const = torchbridge_is_const<T>::value;
template <class T> struct torchbridge_type<T*> {
  using target = typename torchbridge_plain<T>::type;
  enum { code = 1000 + 1000 * torchbridge_const<T> + torchbridge_code<target>::value };
  enum { size = sizeof(T*), alignment = torchbridge_size<target>::alignment, extent = 0 };
  using item = void;
};

// A parameter, a member or an item, with its offset in what holds it. It is void if there is none.
template <class T, int Offset = 0>
struct torchbridge_part : torchbridge_type<typename torchbridge_plain<T>::type> {
  using type = typename torchbridge_plain<T>::type;
  enum { offset = Offset };
};

template <int Place, class Kernel> struct torchbridge_parameter : torchbridge_part<void> {};
template <class First, class... Rest>
struct torchbridge_parameter<0, void(First, Rest...)> : torchbridge_part<First> {};
template <int Place, class First, class... Rest>
struct torchbridge_parameter<Place, void(First, Rest...)>
    : torchbridge_parameter<Place - 1, void(Rest...)> {};

template <class Array> struct torchbridge_item : torchbridge_part<typename Array::item> {};

// A bit-field, a reference and a static member have no pointer to a member, so they are not found.
template <class Owner, class T> int torchbridge_takes_member(T Owner::*);
#define TORCHBRIDGE_MEMBER(name) \
  template <class Owner, class = int> struct torchbridge_member_##name : torchbridge_part<void> {}; \
  template <class Owner> \
  struct torchbridge_member_##name<Owner, decltype(int(sizeof(&((typename Owner::type*)0)->name) + \
                                   sizeof(torchbridge_takes_member(&Owner::type::name))))> \
      : torchbridge_part<decltype(((typename Owner::type*)0)->name), \
                         int(__INTADDR__(&((typename Owner::type*)0)->name))> {};

template <int...> struct torchbridge_numbers {};
template <class... Part> struct torchbridge_columns {
  using type = torchbridge_numbers<Part::code..., Part::size..., Part::alignment...,
                                   Part::extent..., Part::offset...>;
};
template <class Kernel, class... Part> struct torchbridge_table;
template <class... P, class... Part>
struct torchbridge_table<void(P...), Part...> : torchbridge_columns<torchbridge_part<P>..., Part...> {};
template <class... All> using torchbridge_table_of = typename torchbridge_table<All...>::type;

// Takes noexcept off a kernel's type.
template <class... P> auto torchbridge_signature(void (*)(P...)) -> void (*)(P...);
template <class Pointer> struct torchbridge_function;
template <class F> struct torchbridge_function<F*> { using type = F; };
template <class Kernel> using torchbridge_kernel =
    typename torchbridge_function<decltype(torchbridge_signature((Kernel*)0))>::type;

template <long long Constant, class Numbers> __global__ void torchbridge_probe() {}
