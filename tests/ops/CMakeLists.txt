# The sweep brings a `main`, and also serves the GPU back end.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
weft_test_objects(ops ${sources})
if(NOT WEFT_CUDA)
  weft_test(ops SOURCES $<TARGET_OBJECTS:weft_tests_ops> LINKS weft_sweep weft_kernels weft_autodiff)
endif()
