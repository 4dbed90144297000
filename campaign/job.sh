#!/bin/bash
# job.sh RECORD SECONDS CODE CODE_ON_TERM: notes its own start and exit in the file RECORD.

record=$1 seconds=$2 code=$3 code_on_term=$4 run=$$-$SRANDOM

note() { echo "$run $EPOCHREALTIME $*" >>"$record"; }

finish() {
    trap '' TERM
    note "$1" "$2"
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
