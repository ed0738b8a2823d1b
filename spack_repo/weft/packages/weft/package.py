from pathlib import Path

from spack.package import conflicts, depends_on, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage
from spack_repo.builtin.build_systems.cuda import CudaPackage


# Spack is not installed where the types are checked.
class Weft(CMakePackage, CudaPackage):  # type: ignore[misc]
    """Trains neural networks on MPI clusters from a YAML deck."""

    # The clone that holds this recipe.
    git = Path(__file__).resolve().parents[4].as_uri()
    version("main", branch="main")

    variant("openmp", default=True, description="Use several threads in each rank")
    conflicts("cuda_arch=none", when="+cuda", msg="Name the GPU, as in cuda_arch=90")
    conflicts("%gcc@:11", msg="Weft needs the C++20 of GCC 12 or later")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.22:", type="build")
    depends_on("googletest +gmock", type="test")

    depends_on("mpi")
    depends_on("hdf5@1.10: +mpi")
    depends_on("yaml-cpp@0.7:")
    depends_on("cli11@2.1:")
    depends_on("fmt@9:")
    depends_on("nlohmann-json@3.11:")
    depends_on("xxhash@0.8:")
    depends_on("zlib-api")

    depends_on("kokkos@4: cxxstd=20")
    depends_on("kokkos +openmp", when="+openmp")
    depends_on("kokkos ~openmp +serial", when="~openmp")
    depends_on("onednn@2.6:", when="~cuda")
    depends_on("onednn cpu_runtime=omp", when="~cuda +openmp")
    depends_on("onednn cpu_runtime=seq", when="~cuda ~openmp")

    depends_on("kokkos ~cuda", when="~cuda")
    depends_on("kokkos +cuda ~cuda_relocatable_device_code", when="+cuda")
    depends_on("kokkos +wrapper", when="+cuda %gcc")
    depends_on("cuda@12:", when="+cuda")
    depends_on("cudnn@9:", when="+cuda")
    for arch in CudaPackage.cuda_arch_values:
        depends_on(f"kokkos +cuda cuda_arch={arch}", when=f"+cuda cuda_arch={arch}")
        depends_on(f"nccl +cuda cuda_arch={arch}", when=f"+cuda cuda_arch={arch}")

    def cmake_args(self) -> "list[str]":
        return [
            # Spack's compiler wrapper already passes the flags of the spec's target.
            self.define("WEFT_NATIVE", False),
            self.define_from_variant("WEFT_REQUIRE_CUDA", "cuda"),
            self.define("WEFT_TESTS", self.run_tests),
        ]
