# Debian's Kokkos, a part of Trilinos, gives its target an include path that does not exist.
if(TARGET trilinos_kokkoscore)
  find_path(Kokkos_HEADER_DIR Kokkos_Core.hpp PATH_SUFFIXES trilinos REQUIRED)
  set_target_properties(Kokkos::kokkos PROPERTIES INTERFACE_INCLUDE_DIRECTORIES ${Kokkos_HEADER_DIR})
endif()
