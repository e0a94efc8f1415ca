#include "contract/rules.hpp"

namespace bridge {

void Rules::derive() {
  for (int position = 0; position < static_cast<int>(parameters.size()); ++position) {
    const Parameter& parameter = parameters[position];
    if (parameter.kind == Parameter::kDimension) filled.push_back(position);
    if (parameter.kind == Parameter::kStream) stream = position;
    if (parameter.kind > Parameter::kOutput) continue;
    Spec& spec = specs.at(parameter.index);
    spec.name = parameter.name;
    spec.position = position;
    spec.allocate = parameter.kind == Parameter::kOutput;
  }
  for (int i = 0; i < count(); ++i) {
    const Spec& spec = specs[i];
    if (spec.dtype_like >= 0 || spec.shape_like >= 0 || !spec.shape.expressions.empty() ||
        !spec.strides.expressions.empty()) {
      related.push_back(i);
    }
    if (spec.exclusive) exclusive.push_back(i);
    if (spec.allocate) outputs.push_back(i);
    if (spec.writes) written.push_back(i);
    outputs_are_related |= spec.allocate && spec.strides.given;
    for (const int model : {spec.dtype_like, spec.shape_like}) {
      outputs_are_related |= model >= 0 && specs[model].allocate;
    }
  }
}

}  // namespace bridge
