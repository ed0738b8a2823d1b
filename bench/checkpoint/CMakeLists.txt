add_executable(weft-bench-checkpoint main.cpp)
target_link_libraries(weft-bench-checkpoint PRIVATE weft_io)
