# Runs in the script's place: writes the job's own commands, puts them first on the PATH, and then
# becomes the script. Its first argument is their code, and the rest are the script's command line.
# shellcheck shell=bash disable=SC2154,SC2034 # the settings, which the commands get too

# shellcheck disable=SC2153 # the wrapper sets both variables
_oq_bin=$ONEQUEUE_JOB_BIN _oq_job=$ONEQUEUE_JOB_ID _oq_native=$SLURM_JOB_ID _oq_pid=$$
# For a task of a native array this is ARRAY_INDEX, since the last task's bare id is also the array's.
_oq_exact=${ONEQUEUE_JOB_NATIVE_ID:-$_oq_native} _oq_onequeues=$_oq_job
unset ONEQUEUE_JOB_NATIVE_ID
((!_oq_keeps_native)) || _oq_job=$_oq_native
_oq_array=${SLURM_ARRAY_JOB_ID:-} _oq_index=${SLURM_ARRAY_TASK_ID:-} _oq_conf=${SLURM_CONF:-}
_oq_left=$((${SLURM_JOB_END_TIME:-0} ? SLURM_JOB_END_TIME - $(printf '%(%s)T' -1) : _oq_limit))

# shellcheck disable=SC2016 # the job's shells expand these
_oq_write_commands() {
    local _oq_name
    [[ -d $_oq_bin ]] || command -p mkdir -- "$_oq_bin" || return
    { declare -p "${!_oq_@}" && printf '%s' "$1"; } >"$_oq_bin/.code" || return
    for _oq_name in "${_oq_commands[@]}"; do
        printf '#!/bin/bash -p\n. %q\n' "$_oq_bin/.code" >"$_oq_bin/$_oq_name" || return
    done
    # Any shell can read this file to put the commands first again, and to have each bash do so.
    printf '%s\n' 'if [ -n "${ONEQUEUE_JOB_BIN:-}" ]; then' \
        'case $PATH in "$ONEQUEUE_JOB_BIN":*) ;; *) PATH=$ONEQUEUE_JOB_BIN:$PATH ;; esac' \
        'case ${BASH_ENV:-} in */.onequeue-path) ;; *) export ONEQUEUE_JOB_BASH_ENV="${BASH_ENV:-}" ;; esac' \
        'export BASH_ENV="$ONEQUEUE_JOB_BIN/.onequeue-path"' 'fi' >"$_oq_bin/.first" || return
    printf '%s\n' '[[ ! -r ${ONEQUEUE_JOB_BASH_ENV:-} ]] || . "$ONEQUEUE_JOB_BASH_ENV"' \
        '[[ ! -r ${ONEQUEUE_JOB_BIN:-}/.first ]] || . "$ONEQUEUE_JOB_BIN/.first"' >"$_oq_bin/.onequeue-path" || return
    command -p chmod 700 -- "${_oq_commands[@]/#/$_oq_bin/}" && [[ -x $_oq_bin/scontrol ]]
}

if _oq_write_commands "$1"; then
    export SLURM_JOB_ID=$_oq_job SLURM_JOBID=$_oq_job ONEQUEUE_JOB_SLURM_ID=$_oq_job PATH
    # shellcheck disable=SC1091 # it was written just now
    . "$_oq_bin/.first"
    # Lmod keeps a directory with a negative priority ahead of those that modules add.
    export __LMOD_Priority_PATH="$_oq_bin:-1000000${__LMOD_Priority_PATH:+;$__LMOD_Priority_PATH}"
    ((_oq_on_slurm)) || (command -p env -i "$_oq_bin/.signals" </dev/null &>/dev/null &)
    # A login shell's profile may set the PATH and BASH_ENV anew, so they are mended after it.
    for ((_oq_at = 2; _oq_is_login && _oq_at <= $#; _oq_at++)); do
        [[ ${!_oq_at} == "${_oq_bin%/*}/script" ]] || continue
        # shellcheck disable=SC2016 # the login shell expands these
        exec -- "${@:2:_oq_at-2}" -c '. "$ONEQUEUE_JOB_BIN/.first"; . "$0"' "${@:_oq_at}"
    done
else
    ((_oq_keeps_native)) ||
        echo "onequeue: no program can be run from $_oq_bin, so this job lacks Onequeue's srun" \
            "and signals, and on Slurm has its native id" >&2
    ONEQUEUE_JOB_BIN=
fi
exec -- "${@:2}"
