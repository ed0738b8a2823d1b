#!/usr/bin/env bash
# Takes jobscripts/slurm_cpu.sbatch through Slurm's early signal, a requeue and the end of its run.
#
# usage, as root: slurm_requeue.sh PATH_TO_WEFT
#
# Slurm and munge run in namespaces of their own. They see only a private loopback interface and a
# temporary configuration, and cannot outlive this script.
set -euo pipefail

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

if (($$ != 1)); then
  (($# == 1)) || fail "usage: ${0##*/} PATH_TO_WEFT"
  ((EUID == 0)) || fail "slurmd has to run as root"
  for tool in slurmctld slurmd munged ip; do
    command -v "$tool" >/dev/null || fail "$tool is missing; run scripts/setup --slurm"
  done
  exec unshare --net --uts --pid --mount-proc --kill-child "$0" "$@"
fi

WEFT=$(realpath "$1")
source_dir=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
finish() {
  if (($? != 0)); then tail -n 30 ./*.log ./*.out || true; fi
  cd /
  rm -rf "$work"
}
trap finish EXIT

hostname localhost
ip link set lo up
# The resolver gives no IPv4 answers on a machine whose only address is 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

mkdir state spool
export SLURM_CONF=$work/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=weft
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket,cred_expire=10
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
TmpFS=$work
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES State=UP
END

# await WHAT COMMAND... polls until the command succeeds.
await() {
  local what=$1 deadline=$((SECONDS + 180))
  shift
  until "$@" 2>/dev/null; do
    ((SECONDS < deadline)) || fail "timed out waiting for $what"
    sleep 0.5
  done
  echo "$what"
}
node_is_idle() { [[ $(sinfo --noheader --format=%T) == idle ]]; }
job_has() { [[ $(scontrol show job "$job") == *"$1"* ]]; }
last_step() { tail -n 1 run/metrics.jsonl | sed -E 's/.*"step": ?([0-9]+).*/\1/'; }
# A later deck's section replaces an earlier one's, and every start of the job reads it anew.
set_steps() { echo "train: {steps: $1, optimizer: {kind: sgd, lr: 0.01}}" >length.yaml; }

(umask 077 && head -c 128 /dev/urandom >munge.key)
munged --foreground --force --key-file="$work/munge.key" --socket="$work/munge.socket" \
  --pid-file="$work/munge.pid" --seed-file="$work/munge.seed" &>munge.log &
await "munge's socket" test -S munge.socket
slurmctld -D &>slurmctld.log &
slurmd -D &>slurmd.log &
await "an idle node" node_is_idle

export WEFT WEFT_ENV=$source_dir/jobscripts/environment.sh OMPI_MCA_mpi_yield_when_idle=1
submit() {
  sbatch --parsable --nodes=1 --ntasks-per-node=2 "$source_dir/jobscripts/slurm_cpu.sbatch" \
    "$source_dir/inputs/mlp.yaml" length.yaml data.batch=4096 "$@"
}
set_steps 1e9
job=$(submit output.dir=run)
await "the first steps" test -s run/metrics.jsonl

# A shorter limit puts the job inside the margin of its early signal. The closed partition holds it
# back after the requeue, while its run is given an end.
scontrol update PartitionName=main State=DOWN
scontrol update JobId="$job" TimeLimit=5
await "the requeue" job_has JobState=PENDING
stopped_at=$(last_step)
[[ -e run/latest.h5 ]] || fail "the early stop left no checkpoint"
set_steps $((stopped_at + 20))
scontrol update JobId="$job" TimeLimit=60 StartTime=now
scontrol update PartitionName=main State=UP
await "the end of the job" job_has JobState=COMPLETED

job_has Restarts=1 || fail "the job was not restarted exactly once"
grep -q SIGUSR1 "weft-$job.out" || fail "the log does not name the early signal"
grep -qiE "resum.* $stopped_at\b" "weft-$job.out" || fail "the run did not resume at step $stopped_at"
sed -E 's/.*"step": ?([0-9]+).*/\1/' run/metrics.jsonl | cmp - <(seq $((stopped_at + 20))) ||
  fail "the metrics do not have each step once"
grep -v '^step' "weft-$job.out"

job=$(submit output.dir=bad train.steps=many)
await "the failure of a job with a bad deck" job_has JobState=FAILED
job_has Restarts=0 || fail "a failed job was requeued"
echo "PASSED: stopped at step $stopped_at, requeued and finished"
