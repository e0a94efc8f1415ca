"""check() finds memory, layout and gradient bugs in any function of tensors. See docs/testing.md.

It sees the function from outside, and calls it as a user would. A declaration only tells it more.
Each module imports only from those above it.

report         what a pass returns, and what a failure says
randomness     the same random numbers in each run, and the caller's own afterwards
trees          the tensors in nested arguments and results
layouts        the ways in which the same values can lie in memory
buffers        an array with guards around it
allocations    guards for the tensors that the function allocates
tolerances     whether two results agree
declarations   what a Signature says of a function
subjects       the function, and how it is called
cases          one example
runs           one call of it, with or without a backward pass
memory_checks  the bounds, unwritten and inputs checks
layout_checks  the layout and overflow checks
streams        the stream check
references     the reference and values checks
differences    finite differences
gradients      the gradient check
compiling      the compile check
examples       which checks an example gets
sizes          the sizes for an example that is a function
generated      such a function for a declared kernel that was given no example
sweeps         takes such a function through its sizes
checking       check() itself
"""

from .checking import check
from .report import Report

__all__ = ["Report", "check"]
