// Non-maximum suppression, as an operator with scratch memory and a size that depends on data. It
// gives the indices of the boxes to keep, best first. A box is (left, top, right, bottom).
#include <torchbridge/operator.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

using namespace torchbridge;

namespace {

template <class T>
T area(const T* box) {
  return (box[2] - box[0]) * (box[3] - box[1]);
}

// The intersection over the union.
template <class T>
T overlap(const T* a, const T* b) {
  const auto shared = [&](int axis) {
    return std::max<T>(0, std::min<T>(a[axis + 2], b[axis + 2]) - std::max<T>(a[axis], b[axis]));
  };
  const T both = shared(0) * shared(1);
  return both / (area(a) + area(b) - both);
}

template <class T>
void suppress(Call& call) {
  const T* boxes = call.data<const T>("boxes");
  const Span<const T, 1> scores = call.span<const T, 1>("scores");
  int64_t *order = call.data<int64_t>("order"), *keep = call.data<int64_t>("keep");
  bool* is_dropped = call.data<bool>("is_dropped");
  const double threshold = call.scalar<double>("threshold");
  const int64_t count = call.dim("N");

  std::iota(order, order + count, 0);
  std::stable_sort(order, order + count, [&](int64_t a, int64_t b) {
    return !std::isnan(scores(b)) && !(scores(a) <= scores(b));  // NaN first, as torch sorts.
  });
  int64_t kept = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (is_dropped[i]) continue;
    const T* best = boxes + 4 * (keep[kept++] = order[i]);
    parallel_for(i + 1, count, 8192, [&](int64_t from, int64_t to) {
      for (int64_t j = from; j < to; ++j) {
        is_dropped[j] = is_dropped[j] || overlap(best, boxes + 4 * order[j]) > threshold;
      }
    });
  }
  call.set_dim("kept", kept);
}

const Operator nms =
    Operator("example::nms",
             Spec("boxes").dtype("float32, float64").shape("N, 4").contiguous().copy(),
             Spec("scores").like("boxes").shape("N"), Scalar<double>("threshold", 0.5),
             Spec("order").dtype("int64").shape("N").contiguous().scratch(),
             Spec("is_dropped").dtype("bool").shape("N").contiguous().scratch().fill(0),
             Spec("keep").dtype("int64").shape("kept<=N").contiguous().allocate())
        .on(TORCHBRIDGE_CPU, [](Call& call) {
          dispatch<float, double>(call["boxes"].dtype, [&](auto type) {
            suppress<typename decltype(type)::type>(call);
          });
        });

}  // namespace

TORCHBRIDGE_MODULE(nms, nms)
