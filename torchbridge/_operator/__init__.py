"""Signature.op: a declared function as a torch operator. csrc/operator runs it.

Each module imports only from those above it.

schemas          what torch is told of a declared function
records          what the extension is told of it
definition       all that the dispatcher knows under one name
other_kernels    what anyone else has registered under that name
sliced_inputs    a write that compiled code would lose
helpers          small operators of our own, for compiled graphs
arguments        other spellings of a declared argument
dispatch         a call by torch.ops
nodes            a call as one node of autograd's graph
randomness       a random kernel under vmap
refusals         the node of a call that cannot be differentiated
formulas         the node that @backward declares
writes           a write in place, with either of those
recording        which of these a call needs
autograd_kernel  the same for torch.ops
gradients        the same for the operator's function
plain_functions  the same for a decorated function that is not an operator
stamps           what keeps the compile caches from serving older code
compiled         a call under Dynamo
calls            the function that op() returns, and what its fast path calls
registration     op() itself
from_c           the same for the C table
"""

from .._names import require

require("operators")
