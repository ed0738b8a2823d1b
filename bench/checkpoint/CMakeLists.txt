add_executable(bench_checkpoint main.cpp)
target_link_libraries(bench_checkpoint PRIVATE weft_io)
