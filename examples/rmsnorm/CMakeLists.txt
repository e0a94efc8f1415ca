cmake_minimum_required(VERSION 3.26)
project(rmsnorm LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)
find_package(torchbridge 0.2 CONFIG REQUIRED)

# With its backend in a package of its own, nanobind can target the stable ABI of Python 3.11.
nanobind_add_module(rmsnorm NOMINSIZE BACKEND_MODULE nanobind_backend src/binding.cpp)
target_link_libraries(rmsnorm PRIVATE torchbridge::headers)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  # This includes PTX, which the driver compiles for any newer GPU.
  set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "The GPUs to compile for")
  enable_language(CUDA)
  add_library(rmsnorm_cuda STATIC src/rmsnorm_cuda.cu)
  set_target_properties(rmsnorm_cuda PROPERTIES
    POSITION_INDEPENDENT_CODE ON CUDA_VISIBILITY_PRESET hidden)
  target_link_libraries(rmsnorm_cuda PRIVATE torchbridge::headers)
  target_compile_definitions(rmsnorm_cuda PUBLIC RMSNORM_CUDA)
  target_link_libraries(rmsnorm PRIVATE rmsnorm_cuda)
endif()

install(TARGETS rmsnorm LIBRARY DESTINATION .)
