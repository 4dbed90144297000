#!/bin/bash
# job.sh RECORD SECONDS CODE_ON_TERM CODE...: notes its own start and exit in the file RECORD.
# Task N of an array exits with the Nth CODE, and writes to RECORD_N.

record=$1${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID} seconds=$2 code_on_term=$3 run=$$-$SRANDOM
shift $((2 + ${SLURM_ARRAY_TASK_ID:-1}))
code=$1

note() { echo "$run $EPOCHREALTIME $*" >>"$record"; }

finish() {
    trap '' TERM
    # The lab's Slurm has no cgroups, so a script that is just starting can escape the kill of its job.
    read -r _ _ _ _ group _ </proc/$$/stat
    [[ ! -e /proc/$group ]] || note "$1" "$2"
    exit "$2"
}

trap 'finish signalled "$code_on_term"' TERM
# A job lingers only so that it can be preempted, which has happened by its second start.
[[ ! -s $record ]] || seconds=0.2
note start "${SLURM_CLUSTER_NAME:-unknown}" "${SLURM_JOB_ID:-unknown}"
sleep "$seconds" &
# The scheduler's TERM can reach the child first.
wait $! || finish signalled "$code_on_term"
finish exit "$code"
