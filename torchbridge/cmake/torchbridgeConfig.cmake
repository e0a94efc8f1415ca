# Defines torchbridge::headers. There is nothing to link. Python's own headers are not added, since
# whatever makes your module adds them, and torchbridge/span.hpp needs none.
get_filename_component(torchbridge_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../include" ABSOLUTE)

if(NOT TARGET torchbridge::headers)
  add_library(torchbridge::headers INTERFACE IMPORTED)
  set_target_properties(torchbridge::headers PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${torchbridge_INCLUDE_DIR}"
    INTERFACE_COMPILE_FEATURES cxx_std_17)
endif()
