# shellcheck shell=bash
# A site's software set-up, kept apart from the job scripts. Copy it, edit it, and name the copy in
# WEFT_ENV.

# The MPI and HDF5 that Weft was built with, by modules or by Spack:
#   module load gcc openmpi hdf5
#   source /path/to/spack/share/spack/setup-env.sh && spack env activate /path/to/weft

# The program, at a path that all nodes see. The default is the `weft` on PATH.
#   WEFT=$HOME/weft/bin/weft

# How srun starts MPI; `srun --mpi=list` shows the choices. The default is pmix.
#   SLURM_MPI_TYPE=pmi2

# For a file system on which HDF5's locks fail.
export HDF5_USE_FILE_LOCKING=FALSE
