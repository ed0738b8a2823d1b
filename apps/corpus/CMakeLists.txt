add_executable(weft-corpus fortunes.cpp main.cpp speech.cpp)
target_link_libraries(weft-corpus PRIVATE weft_io HDF5::HDF5)
set_target_properties(weft-corpus PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS weft-corpus)

# The sequences of the example decks lie beside them. Those from real text need Debian's fortunes.
set(WEFT_FORTUNES /usr/share/games/fortunes CACHE PATH "The texts for the example decks")
set(kinds speech)
if(EXISTS ${WEFT_FORTUNES}/computers)
  list(APPEND kinds topics punctuation)
endif()
foreach(kind IN LISTS kinds)
  set(file ${PROJECT_SOURCE_DIR}/inputs/corpus/${kind}.h5)
  add_custom_command(OUTPUT ${file}
    COMMAND weft-corpus ${kind} ${file} ${WEFT_FORTUNES}
    DEPENDS fortunes.cpp main.cpp speech.cpp
    COMMENT "Writing inputs/corpus/${kind}.h5")
  list(APPEND files ${file})
endforeach()
add_custom_target(corpus_files DEPENDS ${files})
add_dependencies(weft corpus_files)
