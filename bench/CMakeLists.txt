add_executable(weft-limit limit.cpp)
target_link_libraries(weft-limit PRIVATE weft_kernels Weft::dnnl)

add_subdirectory(checkpoint)
