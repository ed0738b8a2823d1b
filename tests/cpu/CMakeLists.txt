# These also serve the GPU back end.
weft_test_objects(backend products_test.cpp windows_test.cpp)
target_compile_options(weft_tests_backend PRIVATE -fopenmp-simd)
if(WEFT_CUDA)
  return()
endif()

weft_test(cpu SOURCES blocked_test.cpp onednn_test.cpp LINKS weft_tests_backend weft_kernels GTest::gtest_main)

# oneDNN picks other implementations without AVX-512, and refuses bf16.
add_test(NAME cpu.avx2 COMMAND test_cpu --gtest_brief=1 --gtest_filter=*Matmul*:*Attention*bf16:*Convolution*)
set_tests_properties(cpu.avx2 PROPERTIES
  ENVIRONMENT "${WEFT_TEST_ENVIRONMENT};DNNL_MAX_CPU_ISA=AVX2" TIMEOUT ${WEFT_TEST_SECONDS})

# On a CPU with a matrix unit, the vectors' bf16 would go untested.
add_test(NAME cpu.no_amx COMMAND test_cpu --gtest_brief=1 --gtest_filter=*Matmul*bf16:*Attention*bf16)
set_tests_properties(cpu.no_amx PROPERTIES
  ENVIRONMENT "${WEFT_TEST_ENVIRONMENT};DNNL_MAX_CPU_ISA=AVX512_CORE_BF16" TIMEOUT ${WEFT_TEST_SECONDS})

# One test starts more threads than there may be cores.
set_property(TEST cpu cpu.avx2 APPEND PROPERTY ENVIRONMENT OMP_WAIT_POLICY=passive)
