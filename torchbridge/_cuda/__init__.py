"""Signature.cuda: an operator from CUDA source. csrc/api/cuda_kernels.cpp launches it.

Each module imports only from those above it.

packages      cuda-python, or what to install
c_types       a kernel's parameters, and which arguments fit them
launches      the text of a launch
sources       the source, its options and its headers
compiler      NVRTC
cache         compiled code on disk
loader        compiled code on a device
program       all of that for one operator
registration  cuda() itself
"""
