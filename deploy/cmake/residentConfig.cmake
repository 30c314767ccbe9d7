# find_package(resident) defines the target resident::resident: libresident and its headers.
get_filename_component(resident_ROOT_DIR "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET resident::resident)
  add_library(resident::resident SHARED IMPORTED)
  set_target_properties(resident::resident PROPERTIES
    IMPORTED_LOCATION "${resident_ROOT_DIR}/lib/libresident.so.1"
    IMPORTED_SONAME libresident.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${resident_ROOT_DIR}/include")
endif()
