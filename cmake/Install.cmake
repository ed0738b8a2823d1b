include(GNUInstallDirs)

# Libraries outside the system's folders, as modules and Spack provide them, are found at run time.
set_target_properties(weft weft-darcy PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS weft weft-darcy)
install(DIRECTORY inputs jobscripts DESTINATION ${CMAKE_INSTALL_DATADIR}/weft
  USE_SOURCE_PERMISSIONS PATTERN .gitignore EXCLUDE PATTERN runs EXCLUDE)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/weft)

set(CPACK_GENERATOR TGZ)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/\\.git/;_cache/;/\\.cache/;/runs/;${PROJECT_SOURCE_DIR}/build[^/]*/")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_NAME weft)
set(CPACK_PACKAGE_CONTACT "The Weft developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains neural networks on MPI clusters from a YAML deck")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "openmpi-bin, dataset-fashion-mnist, fortunes")
include(CPack)
