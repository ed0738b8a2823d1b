weft_test(cpu LINKS weft_kernels GTest::gtest_main)
target_compile_options(test_cpu PRIVATE -fopenmp-simd)

# oneDNN picks other implementations without AVX-512, and refuses bf16.
add_test(NAME cpu.avx2 COMMAND test_cpu --gtest_brief=1 --gtest_filter=*Matmul*:*Convolution*)
set_tests_properties(cpu.avx2 PROPERTIES
  ENVIRONMENT "${WEFT_TEST_ENVIRONMENT};DNNL_MAX_CPU_ISA=AVX2" TIMEOUT 900)

# One test starts more threads than there may be cores.
set_property(TEST cpu cpu.avx2 APPEND PROPERTY ENVIRONMENT OMP_WAIT_POLICY=passive)
