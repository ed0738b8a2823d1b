# The kernels of these tests are loops on the host.
if(NOT WEFT_CUDA)
  weft_test(library LINKS weft_library weft_inference weft_test_command weft_mpi_main RANKS 4)
endif()
