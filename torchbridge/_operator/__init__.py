"""Signature.op: a declared function as a torch operator. csrc/operator runs it."""

from .._names import require

require("operators")
