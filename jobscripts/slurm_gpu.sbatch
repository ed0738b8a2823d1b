#!/bin/bash
# Trains on GPU nodes, with a rank for each GPU, and requeues itself until the run is finished.
#
# THIS SCRIPT HAS NEVER RUN. It needs a CUDA build of Weft; another leaves the GPUs idle.
#
#   sbatch [SBATCH_OPTION...] slurm_gpu.sbatch DECK... [key.path=value...]
#
# WEFT_ENV names a file that sets up the site's software, such as a copy of environment.sh.
# GPUs are asked for by node: ranks that are each given their own cannot reach one another's.
#
#SBATCH --job-name=weft
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=weft-%j.out

# shellcheck source=/dev/null
if [[ -n ${WEFT_ENV:-} ]]; then source "$WEFT_ENV" || exit; fi
set -u
export OMP_NUM_THREADS=1

# srun would kill the slower ranks once the first has left with 75, and report that in its place.
# So a rank that stops early tells srun that all is well, and the first leaves this file.
export WEFT_STOPPED=$PWD/.weft-$SLURM_JOB_ID.stopped
rm -f "$WEFT_STOPPED"
# shellcheck disable=SC2016
rank='
  trap : USR1 TERM
  "$@"
  status=$?
  if ((status != 75)); then exit $status; fi
  if ((SLURM_PROCID == 0)); then touch "$WEFT_STOPPED"; fi'

srun --mpi="${SLURM_MPI_TYPE:-pmix}" --kill-on-bad-exit=1 \
  --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --cpu-bind=cores --gpu-bind=none \
  bash -c "$rank" rank "${WEFT:-weft}" run "$@" || exit

if [[ -e $WEFT_STOPPED ]]; then
  rm "$WEFT_STOPPED"
  echo "Stopped early with a checkpoint; requeueing job $SLURM_JOB_ID."
  scontrol requeue "$SLURM_JOB_ID" || exit 75
fi
