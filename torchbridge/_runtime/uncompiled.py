"""Keeps Dynamo out of a kernel's function. See csrc/base/uncompiled.hpp."""

import torch

from .._names import find
from .._native import resume_call

is_dynamo_compiling = find("compiler.is_dynamo_compiling", lambda: True)


def run_uncompiled() -> object:
    if is_dynamo_compiling():
        return torch.compiler.disable(resume_call)()
    return resume_call()
