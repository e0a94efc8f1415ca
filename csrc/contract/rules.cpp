#include "contract/rules.hpp"

#include <algorithm>

namespace bridge {

void Rules::derive() {
  for (int position = 0; position < static_cast<int>(parameters.size()); ++position) {
    const Parameter& parameter = parameters[position];
    if (parameter.kind == Parameter::kDimension) received.push_back(position);
    if (parameter.kind == Parameter::kStream) stream = position;
    if (parameter.kind == Parameter::kScalar) {
      scalars.push_back(position);
      tuples += dimensions.at(parameter.index).is_tuple();
    }
    if (parameter.kind > Parameter::kScratch) continue;
    Spec& spec = specs.at(parameter.index);
    spec.name = parameter.name;
    spec.position = position;
    spec.allocate = parameter.kind != Parameter::kArray;
    spec.scratch = parameter.kind == Parameter::kScratch;
    tied.resize(std::max<size_t>(tied.size(), spec.scope));
  }
  const auto scope_at = [&](int scope) -> Scope& { return scope ? tied.at(scope - 1) : single; };
  for (int i = 0; i < count(); ++i) {
    const Spec& spec = specs[i];
    Scope& scope = scope_at(spec.scope);
    const auto add_by_depth = [&](std::vector<int>& all) {
      const auto is_later = [&](int other) { return specs[other].depth > spec.depth; };
      all.insert(std::find_if(all.begin(), all.end(), is_later), i);
    };
    scope.members.push_back(i);
    bool is_related = !spec.shape.expressions.empty() || !spec.strides.expressions.empty();
    for (const std::vector<int>* models : {&spec.dtype_like, &spec.shape_like, &spec.order_like}) {
      for (const int model : *models) {
        is_related = true;
        scope.outputs_are_related |= model >= 0 && specs.at(model).allocate;
      }
    }
    if (is_related) scope.related.push_back(i);
    if (spec.exclusive) scope.exclusive.push_back(i);
    if (spec.allocate) add_by_depth(scope.outputs), allocated.push_back(i);
    if (spec.copy) add_by_depth(scope.copies);
    if (spec.allocate && !spec.scratch) returned.push_back(i);
    if (spec.writes) written.push_back(i);
    if (spec.fills) filled.push_back(i);
    if (spec.count >= 0 && !std::count(counts.begin(), counts.end(), spec.count)) {
      counts.push_back(spec.count);
      dimensions.at(spec.count).is_count = true;
    }
    scope.choices = std::max(scope.choices, spec.choice + 1);
    scope.outputs_are_related |= spec.allocate && spec.strides.given;
    copies_to_separate |= spec.copy && spec.exclusive;
  }
  for (int i = 0; i < static_cast<int>(dimensions.size()); ++i) {
    scope_at(dimensions[i].scope).names.push_back(i);
    const auto declares_it = [&](int position) { return parameters[position].index == i; };
    const bool is_parameter = std::any_of(scalars.begin(), scalars.end(), declares_it);
    if (!is_parameter && dimensions[i].text != "...") named.push_back(i);
  }
  for (int i = 0; i < static_cast<int>(conditions.size()); ++i) {
    scope_at(conditions[i].scope).conditions.push_back(i);
  }
}

}  // namespace bridge
