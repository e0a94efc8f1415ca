"""Signature.op: a declared function as a torch operator. csrc/operator runs it.

Each module imports only from those above it.

overloads        one of an operator's schemas, and how to call it
schemas          works those out from a declared function
records          what the extension is told of them
definition       all that the dispatcher knows under one name
other_kernels    what anyone else has registered under that name
nodes            a call as one node of autograd's graph
traced_writes    a write that torch would compile wrongly
helpers          small operators of our own, for compiled graphs
write_guards     those that guard a write under Inductor
arguments        other spellings of a declared argument
dispatch         a call by torch.ops
randomness       a random kernel under vmap
refusals         the node of a call that has no gradient
formulas         the node that @backward declares
writes           the same for a write in place
gradients        the three rules for which node a call needs
autograd_kernel  applies them inside the dispatcher
plain_functions  applies them to a decorated function that is not an operator
stamps           what keeps the compile caches from serving older code
compiled         a call under Dynamo
calls            the function that op() returns, and what its fast path calls
registration     op() itself
from_c           the same for the C table
"""
