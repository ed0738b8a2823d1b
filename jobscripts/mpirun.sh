#!/usr/bin/env bash
# Trains with Open MPI's mpirun, with a rank in each slot of a host file ("node1 slots=32").
#
#   mpirun.sh HOSTFILE DECK... [key.path=value...]
#
#   WEFT_ENV         a file that sets up the site's software, such as a copy of environment.sh
#   WEFT_STOP_AFTER  when to send the early signal, as sleep takes it: 235m
#   WEFT_REQUEUE     a shell command to run after an early stop: "qsub job.pbs"
#   WEFT_BIND        mpirun's --bind-to; the default is core
#
# SIGUSR1 to this script is an early signal too. SIGINT and SIGTERM stop the run with a checkpoint,
# however long that takes, and do not requeue it; a second one ends it at once.

# shellcheck source=/dev/null
if [[ -n ${WEFT_ENV:-} ]]; then source "$WEFT_ENV" || exit; fi
set -u
refuse() {
  echo "$1" >&2
  exit 2
}
(($# >= 2)) || refuse "usage: ${0##*/} HOSTFILE DECK... [key.path=value...]"
[[ -r $1 ]] || refuse "cannot read the host file '$1'"
program=$(command -v "${WEFT:-weft}") || refuse "cannot find '${WEFT:-weft}'; set WEFT or PATH"
[[ ${WEFT_STOP_AFTER:-1} =~ ^[0-9]+(\.[0-9]+)?[smhd]?$ ]] ||
  refuse "WEFT_STOP_AFTER is '$WEFT_STOP_AFTER', not a time such as 235m"

# Other nodes get none of this environment unless mpirun is told to pass it on.
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
passed=()
for name in OMP_NUM_THREADS LD_LIBRARY_PATH HDF5_USE_FILE_LOCKING; do
  if [[ -v $name ]]; then passed+=(-x "$name"); fi
done

# mpirun gets a process group of its own. On Ctrl-C it would kill the ranks a second later.
set -m
mpirun --hostfile "$1" --bind-to "${WEFT_BIND:-core}" "${passed[@]}" \
  "$program" run "${@:2}" </dev/null &
job=$!
if [[ -n ${WEFT_STOP_AFTER:-} ]]; then
  (sleep "$WEFT_STOP_AFTER" && kill -USR1 "$job") &
  timer=$!
  trap 'kill -- "-$timer" 2>/dev/null' EXIT
fi
set +m

cancelled=false
trap 'kill -USR1 "$job"' USR1
trap 'if $cancelled; then kill -TERM "$job"; else cancelled=true; kill -USR1 "$job"; fi' INT TERM

# A trap ends a wait, too.
while kill -0 "$job" 2>/dev/null; do wait "$job"; done
wait "$job"
status=$?

if ((status == 75)) && ! $cancelled && [[ -n ${WEFT_REQUEUE:-} ]]; then
  echo "Stopped early with a checkpoint; running: $WEFT_REQUEUE"
  bash -c "$WEFT_REQUEUE"
  status=$?
fi
exit "$status"
