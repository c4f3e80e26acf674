# Defines onestream::onestream (shared), onestream::static, and onestream::c10 (the c10 headers, over the shared one).
if(TARGET onestream::onestream)
  return()
endif()
get_filename_component(_onestream_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(onestream_VERSION @VERSION@)

add_library(onestream::onestream SHARED IMPORTED)
set_target_properties(onestream::onestream PROPERTIES
  IMPORTED_LOCATION "${_onestream_prefix}/lib/libonestream.so.1"
  INTERFACE_INCLUDE_DIRECTORIES "${_onestream_prefix}/include")

add_library(onestream::static STATIC IMPORTED)
set_target_properties(onestream::static PROPERTIES
  IMPORTED_LOCATION "${_onestream_prefix}/lib/libonestream.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_onestream_prefix}/include"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m")

add_library(onestream::c10 INTERFACE IMPORTED)
set_target_properties(onestream::c10 PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES "${_onestream_prefix}/include/c10-compat"
  INTERFACE_LINK_LIBRARIES onestream::onestream)
