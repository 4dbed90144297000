# Runs in the script's place: writes the job's own commands, puts them first on the PATH, and then
# becomes the script. Its first argument is their code, and the rest are the script's command line.
# shellcheck shell=bash disable=SC2154,SC2034 # the settings, which the commands get too

_oq_bin=$ONEQUEUE_JOB_BIN _oq_job=$ONEQUEUE_JOB_ID _oq_native=$SLURM_JOB_ID _oq_pid=$$
# For a task of a native array this is ARRAY_INDEX, since the last task's bare id is also the array's.
_oq_exact=${ONEQUEUE_JOB_NATIVE_ID:-$_oq_native} _oq_onequeues=$_oq_job
unset ONEQUEUE_JOB_NATIVE_ID
((!_oq_keeps_native)) || _oq_job=$_oq_native
_oq_array=${SLURM_ARRAY_JOB_ID:-} _oq_index=${SLURM_ARRAY_TASK_ID:-} _oq_conf=${SLURM_CONF:-}
_oq_left=$((${SLURM_JOB_END_TIME:-0} ? SLURM_JOB_END_TIME - $(printf '%(%s)T' -1) : _oq_limit))

_oq_write_commands() {
    local _oq_name
    [[ -d $_oq_bin ]] || command -p mkdir -- "$_oq_bin" || return
    { declare -p "${!_oq_@}" && printf '%s' "$1"; } >"$_oq_bin/.code" || return
    for _oq_name in "${_oq_commands[@]}"; do
        printf '#!/bin/bash -p\n. %q\n' "$_oq_bin/.code" >"$_oq_bin/$_oq_name" || return
    done
    # shellcheck disable=SC2016 # for the job's shells to expand
    printf '[[ -z ${ONEQUEUE_JOB_BIN:-} || :$PATH: == *":$ONEQUEUE_JOB_BIN:"* ]] || %s\n' \
        'PATH=$ONEQUEUE_JOB_BIN:$PATH' >"$_oq_bin/.onequeue-path" || return
    command -p chmod 700 -- "${_oq_commands[@]/#/$_oq_bin/}" && [[ -x $_oq_bin/scontrol ]]
}

if _oq_write_commands "$1"; then
    export PATH=$_oq_bin:$PATH SLURM_JOB_ID=$_oq_job SLURM_JOBID=$_oq_job
    # A login shell's profile may set the PATH anew. Bash reads this file after it.
    [[ -n ${BASH_ENV:-} && $BASH_ENV != */.onequeue-path ]] || export BASH_ENV=$_oq_bin/.onequeue-path
    ((_oq_on_slurm)) || (command -p env -i "$_oq_bin/.signals" </dev/null &>/dev/null &)
else
    ((_oq_keeps_native)) ||
        echo "onequeue: no program can be run from $_oq_bin, so this job lacks Onequeue's srun" \
            "and signals, and on Slurm has its native id" >&2
    unset ONEQUEUE_JOB_BIN
fi
exec -- "${@:2}"
