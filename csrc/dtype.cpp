#include "dtype.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "layout.hpp"
#include "torch_routes.hpp"

namespace bridge {
namespace {

// Never freed: a deleter may read a type after static destructors have run.
std::vector<DType>& table = *new std::vector<DType>;
std::array<const DType*, 128> by_torch_code{};

template <class Matches>
const DType* find(Matches matches) {
  const auto found = std::find_if(table.begin(), table.end(), matches);
  return found == table.end() ? nullptr : &*found;
}

DType read_entry(PyObject* entry) {
  DType dtype{};
  const char *name, *format;
  int is_complex;
  dl::DataType& dlpack = dtype.dlpack;
  if (!PyArg_ParseTuple(entry, "bsip(bbH)sO", &dtype.index, &name, &dtype.itemsize, &is_complex,
                        &dlpack.code, &dlpack.bits, &dlpack.lanes, &format, &dtype.torch)) {
    throw PythonError{};
  }
  if (dtype.itemsize & (dtype.itemsize - 1)) {
    fail(PyExc_ImportError, "the size of %s is not a power of two", name);
  }
  dtype.name = name;
  dtype.is_complex = is_complex;
  dtype.format = format;
  dtype.entry = Py_NewRef(entry);
  if (*format) dtype.load_numpy();
  dtype.torch_code = -1;
  if (dtype.torch != Py_None) {
    // The shim names only some of torch's codes, so each is read off a tensor of that type.
    static Hook sample("torchbridge._dtypes", "sample_tensor");
    const Handle handle = handle_of(sample("(O)", dtype.torch).get());
    aoti_torch_get_dtype(handle.get(), &dtype.torch_code);
  }
  return dtype;
}

}  // namespace

PyObject* DType::load_numpy() const {
  static Hook numpy_dtype("torchbridge._dtypes", "numpy_dtype");
  return numpy_or_null = numpy_dtype("(O)", entry).release();
}

const DType* dtype_of_torch_code(int32_t code) {
  return static_cast<uint32_t>(code) < by_torch_code.size() ? by_torch_code[code] : nullptr;
}

const DType* dtype_of_torch(PyObject* dtype) {
  return find([&](const DType& row) { return row.torch == dtype; });
}

const DType* dtype_of_dlpack(uint32_t packed) {
  return packed ? find([&](const DType& row) { return row.dlpack.packed() == packed; }) : nullptr;
}

const DType* dtype_of_format(const char* format) {
  return *format ? find([&](const DType& row) { return row.format == format; }) : nullptr;
}

const DType* dtype_of_numpy_identity(PyObject* dtype) {
  return find([&](const DType& row) { return row.numpy_or_null == dtype && !row.format.empty(); });
}

const DType& dtype_of_entry(PyObject* entry) {
  const DType* dtype = find([&](const DType& row) { return row.entry == entry; });
  if (!dtype) fail(PyExc_ValueError, "%R is not a row of the dtype table", entry);
  return *dtype;
}

const DType& require_dlpack_dtype(dl::DataType dtype) {
  const DType* known = dtype_of_dlpack(dtype.packed());
  if (!known) {
    reject("DLPack dtype (code %d, %d bits, %d lanes) is unknown; pass the array as uint8",
           dtype.code, dtype.bits, dtype.lanes);
  }
  return *known;
}

void init_dtypes() {
  const Ref module = own(PyImport_ImportModule("torchbridge._dtypes"));
  const Ref entries = attribute(module.get(), "TABLE");
  table.clear();
  for (Py_ssize_t i = 0; i < PyTuple_Size(entries.get()); ++i) {
    table.push_back(read_entry(PyTuple_GetItem(entries.get(), i)));
  }
  for (const DType& dtype : table) {
    if (dtype.torch_code >= 0) by_torch_code.at(dtype.torch_code) = &dtype;
  }
}

}  // namespace bridge
