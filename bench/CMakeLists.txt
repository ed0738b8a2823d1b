if(NOT WEFT_CUDA)
  add_executable(weft-limit limit.cpp)
  target_link_libraries(weft-limit PRIVATE weft_kernels Weft::dnnl)
endif()

add_subdirectory(checkpoint)
