add_executable(weft weft.cpp)
target_link_libraries(weft PRIVATE weft_cli)

add_executable(weft-darcy darcy.cpp)
target_link_libraries(weft-darcy PRIVATE weft_base)
target_compile_options(weft-darcy PRIVATE -O2)

# The fields of inputs/unet.yaml lie beside it, so that it runs as it stands wherever the program is.
set(fields ${PROJECT_SOURCE_DIR}/inputs/darcy)
add_custom_command(OUTPUT ${fields}/log_permeability.npy ${fields}/pressure.npy
  COMMAND weft-darcy ${fields} 640 32
  DEPENDS darcy.cpp
  COMMENT "Computing the fields for inputs/unet.yaml")
add_custom_target(darcy_fields DEPENDS ${fields}/log_permeability.npy ${fields}/pressure.npy)
add_dependencies(weft darcy_fields)

add_subdirectory(corpus)
