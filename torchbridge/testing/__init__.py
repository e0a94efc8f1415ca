"""check() finds a kernel's memory and layout bugs from its declaration. See docs/testing.md.

Each module imports only from those above it.

report            what a pass returns, and what a failure says
randomness        the same random numbers in each run, and the caller's own afterwards
kernels           a function's declaration, and its kernel with all memory passed in
layouts           the ways in which the same values can lie in memory
buffers           an array with guard bytes around it
tolerances        whether two results agree
cases             one example, and a run of it
sizes             the sizes for an example that is a function
generated         such a function for a kernel that was given no example
memory_checks     inputs, bounds, unwritten, layout, overflow and stream
references        the reference check
derivatives       the gradient that a backward function should give
backward_kernels  the memory checks for the operators that a backward function calls
gradients         the gradient check
compiling         the compile check
checking          check() itself
"""

from .checking import check
from .report import Report

__all__ = ["Report", "check"]
