add_executable(weft weft.cpp)
target_link_libraries(weft PRIVATE weft_cli)
