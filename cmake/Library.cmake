# Weft::weft, which applications link: one archive of every folder's objects, so that the split
# into folders is no part of what is installed.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

get_directory_property(parts DIRECTORY src/weft BUILDSYSTEM_TARGETS)
get_target_property(back_end weft_kernels LINK_LIBRARIES)
list(FILTER back_end INCLUDE REGEX "^weft_kernels_")
list(APPEND parts weft_fabric ${back_end})
list(TRANSFORM parts REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>")
add_library(weft_archive STATIC ${parts})
add_library(Weft::weft ALIAS weft_archive)
set_target_properties(weft_archive PROPERTIES OUTPUT_NAME weft EXPORT_NAME weft LINKER_LANGUAGE CXX)
target_compile_features(weft_archive INTERFACE cxx_std_20)
target_include_directories(weft_archive INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(weft_archive INTERFACE Kokkos::kokkos MPI::MPI_CXX Threads::Threads)
target_link_options(weft_archive INTERFACE ${WEFT_SANITIZERS})

# The other libraries appear in no header. They are named by their files, so that an application
# need not find them, and cannot find other versions.
function(weft_link_files)
  foreach(item IN LISTS ARGN)
    string(REGEX REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1" item "${item}")
    if(NOT TARGET "${item}")
      target_link_libraries(weft_archive INTERFACE ${item})
      continue()
    endif()
    get_target_property(type ${item} TYPE)
    if(NOT type STREQUAL INTERFACE_LIBRARY)
      get_target_property(file ${item} LOCATION)
      target_link_libraries(weft_archive INTERFACE ${file})
    endif()
    get_target_property(needed ${item} INTERFACE_LINK_LIBRARIES)
    if(needed)
      weft_link_files(${needed})
    endif()
  endforeach()
endfunction()

weft_link_files(fmt::fmt yaml-cpp::yaml-cpp HDF5::HDF5 ZLIB::ZLIB Weft::xxhash)
if(WEFT_CUDA)
  weft_link_files(CUDA::cublasLt Weft::cudnn Weft::nccl)
else()
  weft_link_files(Weft::dnnl)
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/Weft)
install(TARGETS weft_archive EXPORT WeftTargets)
install(EXPORT WeftTargets NAMESPACE Weft:: DESTINATION ${package})
install(DIRECTORY src/weft/api DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/weft)
install(FILES src/weft/base/error.hpp DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/weft/base)
install(FILES src/weft/comm/agreed_error.hpp DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/weft/comm)
configure_file(cmake/WeftConfig.cmake.in package/WeftConfig.cmake @ONLY)
write_basic_package_version_file(package/WeftConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/WeftConfig.cmake
  ${PROJECT_BINARY_DIR}/package/WeftConfigVersion.cmake cmake/DebianKokkos.cmake
  DESTINATION ${package})
install(DIRECTORY apps/heat apps/custom_op DESTINATION ${CMAKE_INSTALL_DATADIR}/weft/apps)
