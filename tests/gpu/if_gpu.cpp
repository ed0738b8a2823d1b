// usage: if-gpu COMMAND...
// Runs the command if there is a GPU, and otherwise says why there is none. Unlike the programs
// that use Kokkos, it starts without NVIDIA's driver.

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: if-gpu COMMAND...\n", stderr);
    return 2;
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) {
    std::printf("Skipped: there is no GPU: %s\n",
                cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status));
    return 77;
  }
  execvp(argv[1], argv + 1);
  std::perror(argv[1]);
  return 1;
}
