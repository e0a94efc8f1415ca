// TMA descriptors, by the rules in cuda.h. A real one is opaque. This one holds the arguments, so
// two are equal just if the same was asked for.
#include <cstring>

#include "model.hpp"

namespace stand_in {

API cuTensorMapEncodeTiled(void* out, unsigned type, unsigned rank, uintptr_t address,
                           const uint64_t* sizes, const uint64_t* strides, const uint32_t* box,
                           const uint32_t* steps, int interleave, unsigned swizzle, int promotion,
                           int fill) {
  constexpr unsigned kItemSizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
  return driver([&] {
    require(kMajors[current_context().device] >= 9, kNotSupported);
    require(type < std::size(kItemSizes) && !interleave && swizzle <= 3, kNotSupported);
    require(uintptr_t(out) % 64 == 0 && address % 16 == 0 && 1 <= rank && rank <= 5, kInvalidValue);
    struct {
      uint64_t address, sizes[5], strides[4];
      uint16_t box[5], steps[5], rank, type, swizzle, promotion, fill, unused[9];
    } map = {};
    static_assert(sizeof map == 128);
    for (unsigned axis = 0; axis < rank; ++axis) {
      require(sizes[axis] && sizes[axis] <= uint64_t{1} << 32, kInvalidValue);
      require(box[axis] && box[axis] <= 256 && steps[axis] && steps[axis] <= 8, kInvalidValue);
      map.sizes[axis] = sizes[axis], map.box[axis] = box[axis], map.steps[axis] = steps[axis];
      if (axis + 1 == rank) break;
      require(strides[axis] % 16 == 0 && strides[axis] < uint64_t{1} << 40, kInvalidValue);
      map.strides[axis] = strides[axis];
    }
    const unsigned row = box[0] * kItemSizes[type];
    require(row % 16 == 0 && (!swizzle || row <= 16u << swizzle), kInvalidValue);
    map.address = address, map.rank = rank, map.type = type, map.swizzle = swizzle;
    map.promotion = promotion, map.fill = fill;
    std::memcpy(out, &map, sizeof map);
  });
}

}  // namespace stand_in
