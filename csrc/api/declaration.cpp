// Reads the records that torchbridge/_signature/rules.py makes.
#include <algorithm>

#include "api/declaration.hpp"
#include "core/dtype.hpp"

namespace bridge {
namespace {

int index_in(const Record& record, const char* field) {
  return record[field].is_none() ? kAny : static_cast<int>(record.number(field));
}

// The parser has limited its depth.
Node read_node(const Record& record) {
  constexpr const char* kKinds[] = {
      // clang-format off
      "number", "name", "prod", "has scalar", "has array", "address", "itemsize", "multiprocessors",
      "and", "or", "if", "next_power_of_2",
      "+", "-", "*", "min", "max", "//", "%", "cdiv",
      "==", "!=", "<", "<=", ">", ">="
      // clang-format on
  };
  Node node{enum_named<Node::Kind>(record.text("kind"), kKinds), record.number("value"), {}};
  record.for_each("operands", [&](const Record& one) { node.operands.push_back(read_node(one)); });
  return node;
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
    spec.dtypes.set(dtype.index);
  });
  if (spec.dtypes.none()) spec.dtypes.set();
  spec.dtypes_text = record.text("dtypes_text");
  spec.scope = index_in(record, "scope");
  spec.dtype_like = record.indices("dtype_like");
  spec.shape_like = record.indices("shape_like");
  spec.order_like = record.indices("order_like");
  spec.depth = index_in(record, "depth");
  spec.shape = read_pattern(record["shape"]);
  spec.strides = read_pattern(record["strides"]);
  spec.packed = written.flag("contiguous") && spec.order_like.empty();
  spec.order = enum_named<Order>(record.text("order"), kOrders);
  spec.order_rank = index_in(record, "order_rank");
  spec.align = written.number("align");
  const std::string type = record.text("device_type");
  spec.device = {type.empty() ? kAny : device_type_named(type), index_in(record, "device_index")};
  spec.writes = written.flag("writes");
  spec.optional = written.flag("optional");
  spec.exclusive = record.flag("exclusive");
  spec.index_32 = written.flag("index");
  spec.copy = written.flag("copy");
  spec.fills = !written["fill"].is_none();
  spec.strides_matter = record.flag("strides_matter");
  spec.choice = index_in(record, "choice");
  if (Ref wanted = record["wanted"]; !wanted.is_none())
    spec.wanted = read_expression(Record(wanted));
  spec.count = index_in(record, "counted_by");
  return spec;
}

}  // namespace

Expression read_expression(const Record& record) {
  return {record.text("text"), read_node(Record(record["root"])), index_in(record, "scope")};
}

Declaration::Declaration(const Record& record) : gives_tensors(record.flag("gives_tensors")) {
  constexpr const char* kKinds[] = {"array",     "output", "scratch", "scalar",
                                    "dimension", "stream", "other"};
  constexpr const char* kTypes[] = {"int", "tuple", "bool", "float", "dtype"};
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
  record.for_each("arguments", [&](const Record& one) {
    specs.push_back(read_spec(one));
    fills.push_back(Record(one["spec"])["fill"]);
  });
  record.for_each("dimensions", [&](const Record& one) {
    dimensions.push_back({one.text("text"), enum_named<Dimension::Type>(one.text("type"), kTypes),
                          index_in(one, "scope"), one.flag("optional")});
    dimension_names.push_back(one["name"]);
  });
  record.for_each("conditions",
                  [&](const Record& one) { conditions.push_back(read_expression(one)); });
  derive();
}

}  // namespace bridge
