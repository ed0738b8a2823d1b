# shellcheck shell=bash
# What the scripts in this folder share. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
# Outside the checkout, so that every clone and build directory shares it.
cache=${XDG_CACHE_HOME:-${HOME:-$root}/.cache}/weft
# shellcheck disable=SC2034
venv=$cache/venv

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# The cores that can really be used: a container may see all of its host's, yet have a quota.
usable_cores() {
  local cores quota period
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  if [[ -r /sys/fs/cgroup/cpu.max ]] && read -r quota period </sys/fs/cgroup/cpu.max &&
    [[ $quota != max ]] && ((quota < cores * period)); then
    cores=$(((quota + period - 1) / period))
  fi
  echo "$cores"
}

# How many compilers or linters to run at once: WEFT_JOBS, or one for each core that has 1 GiB.
parallel_jobs() {
  local jobs bytes limit=max
  jobs=$(usable_cores)
  bytes=$(($(getconf _PHYS_PAGES) * $(getconf PAGE_SIZE)))
  if [[ -r /sys/fs/cgroup/memory.max ]]; then limit=$(</sys/fs/cgroup/memory.max); fi
  if [[ $limit != max ]] && ((limit < bytes)); then bytes=$limit; fi
  if ((bytes >> 30 < jobs)); then jobs=$((bytes >> 30)); fi
  echo "${WEFT_JOBS:-$((jobs > 0 ? jobs : 1))}"
}

# build PRESET [TARGET...] configures and builds in build/, and leaves the caller in the checkout.
build() {
  local preset=$1
  shift
  cd "$root" || exit
  # Only a default, so a build directory that another generator made keeps working.
  CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake --preset "$preset"
  cmake --build build --parallel "$(parallel_jobs)" --target "${@:-all}"
}
