weft_test_objects(gpu forms_test.cpp)
set(sweep weft_tests_ops weft_tests_backend weft_tests_gpu weft_sweep weft_autodiff)

if(WEFT_CUDA_TOOLKIT)
  weft_test(no_gpu SOURCES no_gpu_test.cpp LINKS weft_kernels_cuda GTest::gtest_main)
  set_property(TEST no_gpu APPEND PROPERTY ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
  weft_test_objects(libraries libraries_test.cpp)
  add_executable(if-gpu if_gpu.cpp)
  target_link_libraries(if-gpu PRIVATE CUDA::cudart)
endif()

if(WEFT_CUDA)
  add_executable(test_gpu)
  target_link_libraries(test_gpu PRIVATE ${sweep} weft_tests_libraries weft_kernels)
  # CUDA allocates when it first launches a kernel.
  add_test(NAME gpu.kernels COMMAND if-gpu $<TARGET_FILE:test_gpu> --gtest_brief=1
    --gtest_filter=-Kernels.AllocateNothingWhenTheyRun)
  add_test(NAME gpu.fixtures COMMAND if-gpu ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 8
    $<TARGET_FILE:test_scenarios> --gtest_brief=1 --gtest_filter=PyTorch.*)
  # A program that uses Kokkos for CUDA cannot even be loaded without NVIDIA's driver.
  set_tests_properties(no_gpu PROPERTIES SKIP_REGULAR_EXPRESSION "libcuda.so.1: cannot open")
else()
  foreach(name IN ITEMS kernels fixtures)
    add_test(NAME gpu.${name} COMMAND ${CMAKE_COMMAND} -E echo
      "Skipped: this build has no GPU back end, since its Kokkos is not built for CUDA")
  endforeach()

  # The GPU's kernels on the host: once with every fallback, and once with doubles of the libraries.
  weft_test(gpu_forms SOURCES no_libraries.cpp LINKS ${sweep} weft_kernels_on_host)
  if(WEFT_CUDA_TOOLKIT)
    file(GLOB doubles CONFIGURE_DEPENDS doubles/*.cpp)
    weft_test(gpu_libraries SOURCES ${doubles} LINKS weft_tests_backend weft_tests_libraries
      weft_kernels_libraries weft_kernels_on_host GTest::gtest_main)
    target_include_directories(test_gpu_libraries SYSTEM
      PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${cudnn_INCLUDE_DIR})
    target_compile_options(test_gpu_libraries PRIVATE -O1)

    weft_test(cudnn_plans SOURCES cudnn_plans_test.cpp LINKS weft_kernels_libraries
      weft_kernels_on_host Weft::cudnn CUDA::cublasLt GTest::gtest_main)
    target_link_options(test_cudnn_plans PRIVATE
      LINKER:--wrap=cudnnCreate,--wrap=cudnnSetStream,--wrap=cudnnBackendSetAttribute)
    # cuDNN opens the driver, NVRTC and its own engines by name.
    find_file(WEFT_DRIVER_STUB libcuda.so PATHS ${CUDAToolkit_LIBRARY_DIR}/stubs NO_DEFAULT_PATH)
    if(WEFT_DRIVER_STUB)
      file(CREATE_LINK ${WEFT_DRIVER_STUB} ${CMAKE_CURRENT_BINARY_DIR}/libcuda.so.1 SYMBOLIC)
    endif()
    cmake_path(GET cudnn_LIBRARY PARENT_PATH cudnn_folder)
    set_property(TEST cudnn_plans PROPERTY ENVIRONMENT_MODIFICATION
      LD_LIBRARY_PATH=path_list_prepend:${CUDAToolkit_LIBRARY_DIR}
      LD_LIBRARY_PATH=path_list_prepend:${cudnn_folder}
      LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR})
  endif()
endif()
set_tests_properties(gpu.kernels gpu.fixtures PROPERTIES LABELS gpu TIMEOUT 1800
  SKIP_REGULAR_EXPRESSION "^Skipped: " ENVIRONMENT "${WEFT_TEST_ENVIRONMENT}")
