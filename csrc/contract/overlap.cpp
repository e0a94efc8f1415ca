// Whether memory is reached twice, for layouts that have passed measure().
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "contract/layout.hpp"

namespace bridge {
namespace {

// An axis, as up to `most` steps of `stride`.
struct Term {
  uint64_t stride, most;
};

// Appends the axes that move the address, with strides in units of `unit`.
Term* append_terms(const Layout& layout, uint64_t unit, Term* end) {
  for (int axis = 0; axis < layout.axes.ndim(); ++axis) {
    const uint64_t length = layout.axes.shape()[axis];
    if (length > 1) *end++ = {std::abs(layout.axes.strides()[axis]) * unit, length - 1};
  }
  return end;
}

void sort_by_stride(Term* begin, Term* end) {
  std::sort(begin, end, [](Term a, Term b) { return a.stride < b.stride; });
}

// Decides whether steps along some axes can add up to a distance. Counting the first array's
// indices up from its lowest byte and the second's down from its highest makes every step positive.
class Search {
 public:
  Search(const Layout& a, const Layout& b) {
    terms_[0] = {1, static_cast<uint64_t>(a.itemsize + b.itemsize - 2)};
    Term* end = append_terms(b, b.itemsize, append_terms(a, a.itemsize, terms_ + 1));
    sort_by_stride(terms_ + 1, end);
    for (const Term* term = terms_ + 1; term != end; ++term) {
      if (term->stride == terms_[last_].stride) {
        terms_[last_].most += term->most;
      } else if (term->stride) {
        terms_[++last_] = *term;
      }
    }
    reach_[0] = 0;
    for (int i = 0; i <= last_; ++i) reach_[i + 1] = reach_[i] + terms_[i].stride * terms_[i].most;
  }

  bool may_reach(uint64_t distance) { return may_reach(distance, last_); }

 private:
  // Uses terms 0 to `i`, trying the counts of term `i` that the shorter strides can complete.
  bool may_reach(uint64_t distance, int i) {
    if (distance > reach_[i + 1]) return false;
    if (i == 0 || --budget_ < 0) return true;
    const Term term = terms_[i], below = terms_[i - 1];
    const auto fewest_leaving = [&](uint64_t left) {
      return distance <= left ? 0 : (distance - left - 1) / term.stride + 1;
    };
    // A period of steps below can be traded for one here, so some solution, if there is any, has
    // no room for that trade: either this count is near its most, or that one is near zero.
    const uint64_t common = std::gcd(term.stride, below.stride);
    const uint64_t near_most = term.most - std::min(term.most, below.stride / common - 1);
    const uint64_t near_zero = std::min(below.most, term.stride / common - 1) * below.stride;
    const uint64_t fewest = std::max(
        fewest_leaving(reach_[i]), std::min(near_most, fewest_leaving(near_zero + reach_[i - 1])));
    for (uint64_t count = std::min(term.most, distance / term.stride) + 1; count-- > fewest;) {
      if (may_reach(distance - count * term.stride, i - 1)) return true;
    }
    return false;
  }

  Term terms_[2 * kMaxRank + 1];  // By rising stride; the first is the bytes within two elements.
  uint64_t reach_[2 * kMaxRank + 2];  // Of all the terms before this one.
  int last_ = 0;
  int64_t budget_ = 1 << 20;
};

}  // namespace

bool may_overlap_itself(const Layout& layout) {
  if (layout.is_c_contiguous()) return false;
  Term terms[kMaxRank];
  Term* end = append_terms(layout, 1, terms);
  sort_by_stride(terms, end);
  uint64_t reach = 0;
  for (const Term* term = terms; term != end; ++term) {
    if (term->stride <= reach) return true;
    reach += term->stride * term->most;
  }
  return false;
}

bool may_overlap(const Layout& a, const Layout& b) {
  const Extent first = a.measure(), second = b.measure();
  if (first.empty() || second.empty()) return false;
  if (compute_device(a.device) != compute_device(b.device)) return false;
  const uintptr_t a_begin = a.data + first.low, b_end = b.data + second.high;
  if (a_begin >= b_end || b.data + second.low >= a.data + first.high) return false;
  return Search(a, b).may_reach(b_end - 1 - a_begin);
}

}  // namespace bridge
