cmake_minimum_required(VERSION 3.26)
project(rmsnorm LANGUAGES CXX)
option(RMSNORM_CUDA "Add the CUDA kernels, if there is a compiler for them" ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)
find_package(torchbridge 0.3 CONFIG REQUIRED)

Python_add_library(_kernels MODULE USE_SABI 3.11 WITH_SOABI src/operators.cpp src/cpu.cpp)
target_link_libraries(_kernels PRIVATE torchbridge::headers)

if(RMSNORM_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(RMSNORM_CUDA AND CMAKE_CUDA_COMPILER)
  # This includes PTX, which the driver compiles for any newer GPU.
  set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "The GPUs to compile for")
  enable_language(CUDA)
  target_sources(_kernels PRIVATE src/cuda.cu)
  set_target_properties(_kernels PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
  target_compile_definitions(_kernels PRIVATE RMSNORM_CUDA)
endif()

install(TARGETS _kernels LIBRARY DESTINATION rmsnorm)
