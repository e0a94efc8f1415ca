// The DLPack 1.3 ABI. Torch's copy of the standard header refuses a stable-ABI build.
#pragma once

#include <Python.h>

#include "contract/description.hpp"

namespace bridge::dl {

enum TypeCode : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kComplex = 5, kBool = 6 };

enum Flag : uint64_t { kReadOnly = 1, kIsCopied = 2, kSubBytePadded = 4 };

struct Version {
  uint32_t major;
  uint32_t minor;
};

struct Tensor {
  void* data;
  Device device;
  int32_t ndim;
  DataType dtype;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

struct Legacy {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";

  Tensor tensor;
  void* context;
  void (*deleter)(Legacy*);
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";

  Version version;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

using ErrorSetter = void (*)(void* context, const char* kind, const char* message);

struct ExchangeTable {
  static constexpr const char* kName = "dlpack_exchange_api";
  static constexpr const char* kAttribute = "__dlpack_c_exchange_api__";

  Version version;
  const ExchangeTable* previous;
  int (*allocate)(Tensor* prototype, Versioned** out, void* context, ErrorSetter set_error);
  int (*export_owned)(void* object, Versioned** out);
  int (*import_owned)(Versioned* managed, void** object);
  int (*export_borrowed)(void* object, Tensor* out);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

inline constexpr Version kVersion = {1, 3};

// The table of our major version in a type's capsule, or null.
inline const ExchangeTable* exchange_table_in(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, ExchangeTable::kName)) return nullptr;
  auto* table =
      static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule, ExchangeTable::kName));
  // Each link leads to an older version, so a chain that stops falling is broken.
  for (uint32_t newer = UINT32_MAX; table && table->version.major < newer;) {
    if (table->version.major == kVersion.major) {
      return table->export_owned && table->current_stream ? table : nullptr;
    }
    newer = table->version.major;
    table = table->previous;
  }
  return nullptr;
}

}  // namespace bridge::dl
