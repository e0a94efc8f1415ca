"""Signature.cuda: an operator from CUDA source. csrc/api/cuda_kernels.cpp launches it.

Each module imports only from those above it.

c_types       the types that the compiler reports
terms         the integer and real expressions in a launch
templates     its template arguments
operands      its arguments
launches      the text of the launches, with their conditions
coverage      whether the kernels get all that the declaration leaves open
substitutes   the standard headers
sources       the source, its options and its headers
packages      cuda-python, or what to install
toolkit       NVRTC, and the headers of its release
ptx           what a kernel needs of its launch
diagnostics   the compiler's messages, with their remedies
compiler      one module's code
cache         compiled code on disk
loader        compiled code on a device
fitting       whether a launch fits its kernel
program       all of that for one operator
ahead         compile(), with no call
registration  cuda() itself
"""
