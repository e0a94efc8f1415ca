// The contract layer against brute force, on seeded random declarations and layouts. It links
// nothing of Python or torch. scripts/checks/contract.sh builds and runs it.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <set>

#include "contract/checker.hpp"

using namespace bridge;
using Item = Pattern::Item;
using Numbers = std::vector<int64_t>;

namespace {

std::mt19937 generator;
int round_number;

#define EXPECT(condition) expect(condition, #condition, __LINE__)
void expect(bool holds, const char* text, int line) {
  if (holds) return;
  std::printf("round %d, line %d: %s is false\n", round_number, line, text);
  std::exit(1);
}

int below(int limit) { return static_cast<int>(generator() % limit); }
bool one_in(int odds) { return below(odds) == 0; }

const DType kTypes[] = {{0, 1, false, {}, "int8", ""}, {1, 4, false, {}, "float32", ""}};

Numbers shape_of(const Layout& a) { return {a.axes.shape(), a.axes.strides()}; }

// Of every element, in C order.
Numbers offsets_of(const Layout& layout) {
  Numbers offsets{0};
  for (int axis = 0; axis < layout.axes.ndim(); ++axis) {
    Numbers longer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < layout.axes.shape()[axis]; ++i) {
        longer.push_back(offset + i * layout.axes.strides()[axis]);
      }
    }
    offsets = longer;
  }
  return offsets;
}

bool repeats(const Numbers& all) { return std::set(all.begin(), all.end()).size() < all.size(); }

bool counts_up(const Numbers& all) {
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i] != static_cast<int64_t>(i)) return false;
  }
  return true;
}

bool share_a_byte(const Layout& a, const Layout& b) {
  for (const int64_t i : offsets_of(a)) {
    for (const int64_t j : offsets_of(b)) {
      const int64_t gap = (b.data + j * b.itemsize) - (a.data + i * a.itemsize);
      if (gap < a.itemsize && -gap < b.itemsize) return true;
    }
  }
  return false;
}

Layout any_layout() {
  Numbers shape(below(4)), strides(shape.size());
  for (int64_t& size : shape) size = below(5);
  for (int64_t& stride : strides) stride = below(25) - 8;
  Layout layout;
  layout.data = 4096 + below(64);
  layout.itemsize = 1 << below(3);
  layout.axes.assign(shape.size(), shape.data(), one_in(4) ? nullptr : strides.data());
  return layout;
}

void test_layouts() {
  const Layout a = any_layout(), b = any_layout();
  const Numbers offsets = offsets_of(a);
  EXPECT(may_overlap(a, b) == share_a_byte(a, b));
  EXPECT(may_overlap_itself(a) || !repeats(offsets));
  EXPECT(a.is_c_contiguous() == counts_up(offsets));
  const Extent extent = a.measure();
  EXPECT(extent.empty() == offsets.empty());
  if (offsets.empty()) return;
  EXPECT(extent.low == *std::min_element(offsets.begin(), offsets.end()) * a.itemsize);
  EXPECT(extent.high == (*std::max_element(offsets.begin(), offsets.end()) + 1) * a.itemsize);
}

// Every signature has these names. Its first argument gives them all, as (*B, M, N) with strides
// (..., ld, _).
enum Name { kM, kN, kLd, kB };

// name + number, name * number or name % number, as an axis; or that == 0, as a condition.
Expression any_expression(bool is_condition) {
  constexpr Node::Kind kChoices[] = {Node::kAdd, Node::kMul, Node::kMod};
  const Node name{Node::kName, below(is_condition ? 3 : 2), {}};
  const Node number{Node::kNumber, 1 + below(3), {}}, zero{Node::kNumber, 0, {}};
  const Node value{is_condition ? Node::kMod : kChoices[below(3)], 0, {name, number}};
  return {"", is_condition ? Node{Node::kEq, 0, {value, zero}} : value};
}

struct Names {
  int64_t of[3];
  Numbers batch;

  int64_t work_out(const Expression& expression) const {
    const Node& root = expression.root;
    const Node& node = root.kind == Node::kEq ? root.operands[0] : root;
    const int64_t a = of[node.operands[0].value], b = node.operands[1].value;
    return node.kind == Node::kAdd ? a + b : node.kind == Node::kMul ? a * b : a % b;
  }
  // With -1 for a free axis.
  Numbers shape(const Pattern& pattern) const {
    Numbers sizes;
    for (const Item& item : pattern.items) {
      sizes.push_back(item.kind == Item::kFree     ? -1
                      : item.kind == Item::kNumber ? item.value
                      : item.kind == Item::kName   ? of[item.value]
                                                   : work_out(pattern.expressions[item.value]));
    }
    if (pattern.rest_at >= 0)
      sizes.insert(sizes.begin() + pattern.rest_at, batch.begin(), batch.end());
    return sizes;
  }
};

Pattern any_shape(bool is_output) {
  Pattern pattern;
  pattern.given = true;
  for (int axis = below(3); axis > 0; --axis) {
    const auto kind = static_cast<Item::Kind>(is_output ? 1 + below(3) : below(4));
    const int64_t next = pattern.expressions.size();
    pattern.items.push_back({kind, kind == Item::kExpression ? next : below(2)});
    if (kind == Item::kExpression) pattern.expressions.push_back(any_expression(false));
  }
  if (one_in(3)) pattern.rest_at = below(pattern.fixed_rank() + 1), pattern.rest_name = kB;
  return pattern;
}

Rules any_rules() {
  Rules rules;
  rules.dimensions = {{"M", Dimension::kInt},
                      {"N", Dimension::kInt},
                      {"ld", Dimension::kInt},
                      {"B", Dimension::kTuple}};
  for (int i = 0, count = 1 + below(4); i < count; ++i) {
    const bool is_output = i > 0 && one_in(3);
    Spec spec{};
    spec.dtypes.set();
    spec.order_rank = kAny;
    spec.device = {kAny, kAny};
    spec.align = one_in(6) ? 16 : 1;
    spec.packed = one_in(4);
    spec.writes = is_output || one_in(4);
    spec.exclusive = one_in(4);
    spec.optional = i > 0 && !is_output && one_in(3);
    spec.copy = i > 0 && !spec.writes && one_in(3);
    if (i > 0 && one_in(2)) {
      spec.dtype_like = {0};
    } else if (is_output || one_in(3)) {
      spec.only_dtype = &kTypes[1];
      spec.dtypes.reset().set(1);
    }
    if (i == 0) {
      spec.shape = {true, {{Item::kName, kM}, {Item::kName, kN}}, 0, kB, {}, ""};
      spec.strides = {true, {{Item::kName, kLd}, {Item::kFree, 0}}, 0, kAny, {}, ""};
    } else if (one_in(4)) {
      spec.shape_like = {0};
      spec.depth = 1;
    } else {
      spec.shape = any_shape(is_output);
    }
    rules.specs.push_back(spec);
    rules.parameters.push_back({is_output ? Parameter::kOutput : Parameter::kArray, "x", i});
  }
  if (one_in(2)) rules.conditions.push_back(any_expression(true));
  rules.derive();
  return rules;
}

// Mostly one that fits, so that calls get far. Its axes are padded, and never interleave.
Description likely_argument(const Rules& rules, int i, const Names& names) {
  const Spec& spec = rules.specs[i];
  Description array;
  if ((spec.optional || spec.allocate) && one_in(2)) return array;
  array.set_dtype(kTypes[!one_in(10)]);
  array.readonly = one_in(20);
  Numbers shape = names.shape(rules.specs[spec.shape_like.empty() ? i : 0].shape);
  if (one_in(20)) shape.push_back(1);
  Numbers strides(shape.size());
  int64_t next = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] < 0 || one_in(20)) shape[axis] = below(4);
    strides[axis] = one_in(20) ? 0 : next;
    next = next * std::max<int64_t>(shape[axis], 1) + one_in(4) * below(3);
  }
  array.layout.data = 4096 * (one_in(8) ? 1 : 1 + i) + 4 * one_in(8);
  array.layout.device = one_in(30) ? dl::Device{dl::kCuda, 0} : kHost;
  array.layout.axes.assign(shape.size(), shape.data(), strides.data());
  return array;
}

// Whether it can be, and breaks a rule of its own.
bool must_be_copied(const Rules& rules, const std::vector<Description>& arrays, int i) {
  const Spec& spec = rules.specs[i];
  const Layout& layout = arrays[i].layout;
  bool unfit = (spec.packed && !counts_up(offsets_of(layout))) ||
               (layout.data % spec.align && layout.size());
  for (int k = 0; spec.exclusive && k < rules.count(); ++k) {
    unfit |= k != i && arrays[k].dtype && share_a_byte(layout, arrays[k].layout);
  }
  return spec.copy && unfit;
}

// The rules as the manual words them, given a value for each name. With `may_copy`, an argument
// that can be copied may have any layout.
bool holds(const Rules& rules, const std::vector<Description>& arrays, const Names& names,
           bool may_copy) {
  for (const Expression& condition : rules.conditions) {
    if (names.work_out(condition) != 0) return false;
  }
  for (int i = 0; i < rules.count(); ++i) {
    const Spec& spec = rules.specs[i];
    const Description& array = arrays[i];
    if (!array.dtype) continue;
    const bool any_layout = spec.copy && may_copy;
    const Numbers offsets = offsets_of(array.layout), found = shape_of(array.layout);
    const Numbers wanted = names.shape(rules.specs[spec.shape_like.empty() ? i : 0].shape);
    const auto fits = [](int64_t want, int64_t size) { return want < 0 || want == size; };
    if (!std::equal(wanted.begin(), wanted.end(), found.begin(), found.end(), fits) ||
        !spec.dtypes[array.dtype->index] ||
        (!spec.dtype_like.empty() && array.dtype != arrays[0].dtype) ||
        array.layout.device != arrays[0].layout.device ||
        (spec.packed && !any_layout && !counts_up(offsets)) ||
        (array.layout.data % spec.align && !any_layout && !offsets.empty()) ||
        (spec.writes && (array.readonly || repeats(offsets)))) {
      return false;
    }
    for (int k = 0; spec.exclusive && !any_layout && k < rules.count(); ++k) {
      const Description& other = arrays[k];
      const bool both_exist = k != i && other.dtype && !other.is_new && !array.is_new;
      if (both_exist && !(may_copy && must_be_copied(rules, arrays, k)) &&
          share_a_byte(array.layout, other.layout)) {
        return false;
      }
    }
  }
  return true;
}

// Whether some values of the names satisfy the rules. An unused stride may count as packed.
bool should_pass(const Rules& rules, const std::vector<Description>& arrays) {
  const Layout& first = arrays[0].layout;
  const Numbers shape = shape_of(first);
  const int rows = first.axes.ndim() - 2;
  if (rows < 0) return false;
  Names names{{shape[rows], shape[rows + 1], first.axes.strides()[rows]},
              {shape.begin(), shape.begin() + rows}};
  if (holds(rules, arrays, names, true)) return true;
  names.of[kLd] = std::max<int64_t>(shape.back(), 1);
  return (shape[rows] <= 1 || offsets_of(first).empty()) && holds(rules, arrays, names, true);
}

dl::Device first_device(int32_t type) { return {type, 0}; }

bool test_a_call() {
  const Rules rules = any_rules();
  const Names intended{{below(4), below(5), 0}, Numbers(below(3), 1 + below(2))};
  std::vector<Description> arrays;
  std::vector<Description*> pointers;
  for (int i = 0; i < rules.count(); ++i) arrays.push_back(likely_argument(rules, i, intended));
  for (Description& array : arrays) pointers.push_back(&array);
  const bool expected = should_pass(rules, arrays);

  std::vector<Value> values(rules.dimensions.size());
  const std::vector<Description> passed = arrays;
  Checker call({rules, pointers.data(), values.data()}, first_device);
  try {
    for (int i = 0; i < rules.count(); ++i) {
      if (arrays[i].dtype) call.check_argument(i);
    }
    call.check_and_plan();
  } catch (const Violation&) {
    EXPECT(!expected);
    return false;
  }
  EXPECT(expected);
  // With the values that the kernel gets, the rules hold for the planned outputs too.
  Names found{{values[kM].number, values[kN].number, values[kLd].number}, Numbers(kMaxRank)};
  found.batch.resize(call.read(kB, found.batch.data()));
  EXPECT(holds(rules, arrays, found, false));
  for (const int i : rules.allocated) EXPECT(arrays[i].dtype != nullptr);
  for (const Replacement& copy : call.replacements)
    EXPECT(must_be_copied(rules, passed, copy.spec));
  return true;
}

// Two tied lists of (n,) with n from 0 to 3, of which the first is exclusive, and a list of
// outputs.
void test_lists() {
  Rules rules;
  rules.dimensions = {{"n", Dimension::kInt, 1}};
  for (int i = 0; i < 3; ++i) {
    Spec spec{};
    spec.dtypes.set();
    spec.only_dtype = &kTypes[0];
    spec.order_rank = kAny;
    spec.device = {kAny, kAny};
    spec.scope = spec.align = 1;
    spec.exclusive = i == 0;
    spec.shape = {true, {{Item::kName, 0}}, kAny, kAny, {}, ""};
    rules.specs.push_back(spec);
    rules.parameters.push_back({i == 2 ? Parameter::kOutput : Parameter::kArray, "x", i});
  }
  rules.derive();

  const int length = below(4);
  std::vector<Description> items(3 * length), unused(3);
  Lists lists{{{true, {}}, {true, {}}, {false, {}}}, {}};
  bool expected = true;
  for (int k = 0; k < 3 * length; ++k) {
    lists.of_spec[k / length].items.push_back(&items[k]);
    if (k >= 2 * length) continue;
    const int64_t stride = below(7) - 3;
    const int64_t size = k < length || one_in(9) ? below(4) : items[k - length].layout.size();
    items[k].set_dtype(kTypes[below(2)]);
    items[k].layout.data = 4096 + below(128);
    items[k].layout.axes.assign(1, &size, &stride);
    expected &= k < length || size == items[k - length].layout.size();
    for (int other = 0; other < std::min(k, length); ++other) {
      expected &= !share_a_byte(items[k].layout, items[other].layout);
    }
  }
  Description* const pointers[] = {&unused[0], &unused[1], &unused[2]};
  Value value;
  try {
    Checker({rules, pointers, &value, &lists}, first_device).check_and_plan();
  } catch (const Violation&) {
    return EXPECT(!expected);
  }
  EXPECT(expected);
  for (int k = 0; k < length; ++k) {
    EXPECT(shape_of(items[2 * length + k].layout) == shape_of(items[k].layout));
  }
}

}  // namespace

int main(int count, char** arguments) {
  constexpr int kRounds = 30000;
  generator.seed(count > 1 ? std::atoi(arguments[1]) : 1);
  int passed = 0;
  for (round_number = 0; round_number < kRounds; ++round_number) {
    test_layouts();
    test_lists();
    passed += test_a_call();
  }
  std::printf("%d random calls: %d passed and the rest were refused, all rightly\n", kRounds,
              passed);
  EXPECT(passed > kRounds / 5 && passed < kRounds * 4 / 5);
}
