// Reads the records that torchbridge/_signature/rules.py makes.
#include <algorithm>

#include "api/signature.hpp"
#include "core/dtype.hpp"

namespace bridge {
namespace {

template <class Enum, size_t N>
Enum enum_named(const std::string& name, const char* const (&names)[N]) {
  const auto found = std::find(names, names + N, name);
  if (found == names + N) fail(PyExc_ValueError, "unknown kind '%s'", name.c_str());
  return static_cast<Enum>(found - names);
}

int index_in(const Record& record, const char* field) {
  return record[field].is_none() ? kAny : static_cast<int>(record.number(field));
}

Expression read_expression(const Record& record) {
  constexpr const char* kOperators[] = {"number", "name", "+", "-",  "*", "//", "%",
                                        "==",     "!=",   "<", "<=", ">", ">="};
  Expression expression{record.text("text"), {}};
  int operands = 0;
  record.for_each("steps", [&](const Record& step) {
    const auto what = enum_named<Expression::Operator>(step.text("kind"), kOperators);
    operands += what <= Expression::Operator::kName ? 1 : -1;
    if (operands > Expression::kMostOperands) fail(PyExc_ValueError, "the expression is too deep");
    expression.steps.push_back({what, step.number("value")});
  });
  return expression;
}

Pattern read_pattern(Ref object) {
  Pattern pattern;
  if (object.is_none()) return pattern;
  constexpr const char* kKinds[] = {"free", "number", "name", "expression"};
  const Record record(std::move(object));
  pattern.given = true;
  pattern.text = record.text("text");
  pattern.rest_at = index_in(record, "rest_at");
  pattern.rest_name = index_in(record, "rest_name");
  record.for_each("items", [&](const Record& item) {
    pattern.items.push_back(
        {enum_named<Pattern::Item::Kind>(item.text("kind"), kKinds), item.number("value")});
  });
  record.for_each("expressions",
                  [&](const Record& one) { pattern.expressions.push_back(read_expression(one)); });
  return pattern;
}

Spec read_spec(const Record& record) {
  constexpr const char* kOrders[] = {"C", "F", "channels_last"};
  const Record written(record["spec"]);
  Spec spec{};
  record.for_each("dtypes", [&](const Record& row) {
    const Ref position = row["position"];
    const DType& dtype = dtype_at(position);
    spec.only_dtype = spec.dtypes.none() ? &dtype : nullptr;
    spec.dtypes_text += (spec.dtypes.none() ? "" : " or ") + dtype.name;
    spec.dtypes.set(dtype.index);
  });
  if (spec.dtypes.none()) spec.dtypes.set();
  spec.dtype_like = index_in(record, "dtype_like");
  spec.shape_like = index_in(record, "shape_like");
  spec.shape = read_pattern(record["shape"]);
  spec.strides = read_pattern(record["strides"]);
  spec.packed = written.flag("contiguous");
  spec.order = enum_named<Order>(record.text("order"), kOrders);
  spec.order_rank = index_in(record, "order_rank");
  spec.align = written.number("align");
  const std::string type = record.text("device_type");
  spec.device = {type.empty() ? kAny : device_type_named(type), index_in(record, "device_index")};
  spec.writes = written.flag("writes");
  spec.optional = written.flag("optional");
  spec.exclusive = written.flag("restrict");
  spec.index_32 = written.flag("index");
  return spec;
}

}  // namespace

Declaration::Declaration(const Record& record) {
  constexpr const char* kKinds[] = {"array", "output", "dimension", "stream", "other"};
  record.for_each("parameters", [&](const Record& one) {
    parameters.push_back({enum_named<Parameter::Kind>(one.text("kind"), kKinds), one.text("name"),
                          index_in(one, "item")});
    names.push_back(one["name"]);
    positional_only += !one.flag("by_keyword");
    positional += one.flag("by_position");
  });
  if (const Py_ssize_t count = names.size() - positional) {
    keywords = tuple_of(count, [&](Py_ssize_t i) { return names[positional + i]; });
  }
  record.for_each("arguments", [&](const Record& one) { specs.push_back(read_spec(one)); });
  record.for_each("dimensions", [&](const Record& one) {
    dimensions.push_back({one.text("text"), one.flag("is_tuple")});
    dimension_names.push_back(one["name"]);
  });
  record.for_each("conditions",
                  [&](const Record& one) { conditions.push_back(read_expression(one)); });
  derive();
}

}  // namespace bridge
