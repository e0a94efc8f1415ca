#include "core/dtype.hpp"

#include "base/upcalls.hpp"
#include "torchbridge/types.hpp"

namespace bridge {
namespace {

// Never freed: a deleter may read a type after static destructors have run.
std::deque<DType>& table = *new std::deque<DType>;

PyObject* rows[kMostDTypes];
// Null until first asked for, unless built into NumPy.
std::atomic<PyObject*> in_numpy[kMostDTypes];

// By code and bits, which tell apart all the types in the table.
const DType* by_dlpack[32 * 64];
size_t slot_of(uint32_t packed) { return (packed & 31) * 64 + (packed >> 10 & 63); }

void add_row(const Record& row) {
  DType& dtype = table.emplace_back();
  dtype.index = static_cast<uint8_t>(row.number("position"));
  dtype.itemsize = static_cast<int32_t>(row.number("itemsize"));
  const int64_t packed = row.number("dlpack");
  dtype.dlpack = {static_cast<uint8_t>(packed), static_cast<uint8_t>(packed >> 8),
                  static_cast<uint16_t>(packed >> 16)};
  dtype.name = row.text("name");
  dtype.is_complex = dtype.name.find("complex") != std::string::npos;
  dtype.format = row.text("format");
  if (dtype.itemsize & (dtype.itemsize - 1) || table.size() > kMostDTypes) {
    fail(PyExc_ImportError, "torchbridge cannot hold the dtype %s", dtype.name.c_str());
  }
  rows[dtype.index] = Ref(row.object()).release();
  if (dtype.travels_by_dlpack()) by_dlpack[slot_of(dtype.dlpack.packed())] = &dtype;
  if (!dtype.format.empty()) numpy_dtype(dtype);
}

}  // namespace

PyObject* numpy_dtype(const DType& dtype) {
  if (PyObject* known = in_numpy[dtype.index]) return known;
  return in_numpy[dtype.index] = upcalls.numpy_dtype(row_of(dtype)).release();
}

PyObject* row_of(const DType& dtype) { return rows[dtype.index]; }

const std::deque<DType>& all_dtypes() { return table; }

const DType* dtype_of_dlpack(uint32_t packed) {
  const DType* dtype = by_dlpack[slot_of(packed)];
  return dtype && dtype->dlpack.packed() == packed ? dtype : nullptr;
}

const DType* dtype_of_format(const char* format) {
  return *format ? find_dtype([&](const DType& row) { return row.format == format; }) : nullptr;
}

const DType* dtype_of_numpy_identity(PyObject* dtype) {
  return find_dtype(
      [&](const DType& row) { return in_numpy[row.index] == dtype && !row.format.empty(); });
}

const DType& dtype_at(const Ref& position) { return table.at(as_int64(position.get())); }

const DType& parse_dtype(PyObject* argument) {
  const Ref known = dict_item(upcalls.DTYPE_BY_SPELLING.get(), argument);
  return dtype_at(known ? known : Record(upcalls.parse_dtype(argument))["position"]);
}

const DType& require_dlpack_dtype(dl::DataType dtype) {
  const DType* known = dtype_of_dlpack(dtype.packed());
  if (!known) {
    reject("DLPack dtype (code %d, %d bits, %d lanes) is unknown; pass the array as uint8",
           dtype.code, dtype.bits, dtype.lanes);
  }
  return *known;
}

Ref dlpack_dtypes() {
  using torchbridge::detail::kDtypeNames;
  return tuple_of(std::size(kDtypeNames), [](Py_ssize_t i) {
    return own(Py_BuildValue("(sI)", kDtypeNames[i].name, kDtypeNames[i].code));
  });
}

void init_dtypes() { Record(Ref::share(upcalls.DTYPES.get())).for_each(add_row); }

}  // namespace bridge
