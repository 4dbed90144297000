# The commands of a job whose scheduler is not Slurm: a small srun, and the signals that Slurm sends.
# shellcheck shell=bash disable=SC2154 # the settings

_oq_name=${0##*/}
# Slurm checks time limits twice a minute, so it warns no job in its first seconds. Neither does
# this script.
readonly _oq_soonest_warning=30

_oq_fail() {
    echo "$_oq_name: error: $*" >&2
    exit 1
}

# _oq_signal steps|batch|full SIGNAL
_oq_signal() {
    local file mark=ONEQUEUE_JOB_STEP
    [[ $1 == steps ]] || kill -s "$2" "$_oq_pid"
    [[ $1 != batch ]] || return
    [[ $1 == steps ]] || mark=ONEQUEUE_JOB_BIN
    while read -r file; do
        [[ ${file//[^0-9]/} == "$_oq_pid" && $1 == full ]] || kill -s "$2" "${file//[^0-9]/}"
    done < <(command -p grep -lsFxz "$mark=$_oq_bin" /proc/[0-9]*/environ)
}

# The daemon asks for a signal by leaving a file.
_oq_pass_signals() {
    local file reach signal never warn_at=$((_oq_left - ${_oq_warning[2]:-0}))
    ((_oq_left > 0 && ${#_oq_warning[@]})) || warn_at=
    exec {never}<> <(:)
    while kill -0 "$_oq_pid"; do
        for file in "$_oq_bin"/signal.*; do
            [[ -e $file ]] && read -r reach signal <"$file" && command -p rm -- "$file" &&
                _oq_signal "$reach" "$signal"
        done
        if [[ -n $warn_at ]] && ((SECONDS >= warn_at && SECONDS >= _oq_soonest_warning)); then
            warn_at=
            _oq_signal "${_oq_warning[@]}"
        fi
        read -r -t 0.5 -u "$never"
    done
}

_oq_label() { while IFS= read -r _oq_line || [[ -n $_oq_line ]]; do printf '%s\n' "$1: $_oq_line"; done; }

# _oq_name_file PATTERN TASK
_oq_name_file() {
    [[ $1 != none ]] || set -- /dev/null "$2"
    _oq_expand "$1" "j=$SLURM_JOB_ID" "J=$SLURM_JOB_ID.$_oq_step" "A=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}" \
        "a=${SLURM_ARRAY_TASK_ID:-4294967294}" "s=$_oq_step" "t=$2" n=0 "N=${HOSTNAME%%.*}" "u=${USER:-}" \
        "x=${SLURM_JOB_NAME:-}" %=%
}

# Replaces this process with the task of the given number.
_oq_task() {
    export SLURM_PROCID=$1 SLURM_LOCALID=$1 SLURM_NODEID=0 ONEQUEUE_JOB_STEP=${_oq_bin:-}
    [[ -z $_oq_input ]] || { _oq_name_file "$_oq_input" "$1" && exec <"$_oq_file"; } || exit
    [[ -z $_oq_output ]] || { _oq_name_file "$_oq_output" "$1" && exec >>"$_oq_file" 2>&1; } || exit
    [[ -z $_oq_error ]] || { _oq_name_file "$_oq_error" "$1" && exec 2>>"$_oq_file"; } || exit
    type -P -- "${_oq_payload[0]}" >/dev/null ||
        { echo "srun: error: execve(): ${_oq_payload[0]}: No such file or directory" >&2 && exit 2; }
    ((_oq_labels)) || exec -- "${_oq_payload[@]}"
    set -o pipefail
    unset ONEQUEUE_JOB_STEP
    { ONEQUEUE_JOB_STEP=${_oq_bin:-} "${_oq_payload[@]}" 2>&1 >&3 3>&- | _oq_label "$1" >&2; } 3>&1 | _oq_label "$1"
}

_oq_srun() {
    local option task pattern nodes=${SLURM_JOB_NUM_NODES:-1} tasks=${SLURM_NTASKS:-1} code worst=0 pids=()
    local appends=${SLURM_OPEN_MODE:-t} stops=0
    _oq_labels=0 _oq_input='' _oq_output='' _oq_error='' _oq_step=0
    _oq_read_options "$@"
    for option in "${_oq_options[@]}"; do
        case $option in
        nodes=*) nodes=${option#*=} nodes=${nodes%%-*} ;;
        ntasks=* | ntasks-per-node=*) tasks=${option#*=} ;;
        cpus-per-task=*) export SLURM_CPUS_PER_TASK=${option#*=} ;;
        chdir=*) cd -- "${option#*=}" || exit ;;
        input=* | output=* | error=*) printf -v "_oq_${option%%=*}" %s "${option#*=}" ;;
        open-mode=*) appends=${option#*=} ;;
        label) _oq_labels=1 ;;
        kill-on-bad-exit | kill-on-bad-exit=1) stops=1 ;;
        # The tasks share all that the job has, and their output is not buffered here.
        cpu-bind=* | cpus-per-gpu=* | exact | exclusive | export=ALL | gpus=* | gres=* | job-name=* | \
            kill-on-bad-exit=0 | mem=* | mem-per-cpu=* | mpi=none | overcommit | overlap | quiet | unbuffered) ;;
        *) _oq_fail "--${option%%=*} is not supported where the scheduler is not Slurm" ;;
        esac
    done
    [[ $tasks =~ ^[1-9][0-9]{0,3}$ ]] || _oq_fail "'$tasks' is not a number of tasks up to 9999"
    [[ $nodes == 1 || ($tasks == 1 && " ${_oq_options[*]} " == *" ntasks=1 "*) ]] ||
        _oq_fail "a step cannot span nodes where the scheduler is not Slurm; give -N1, or use mpirun"
    ((${#_oq_payload[@]})) || _oq_fail "No command given to execute."
    if [[ -n ${_oq_bin:-} ]]; then
        until (set -C && : >"$_oq_bin/.step.$_oq_step") 2>/dev/null || [[ ! -e $_oq_bin/.step.$_oq_step ]]; do
            _oq_step=$((_oq_step + 1))
        done
    fi
    export SLURM_NTASKS=$tasks SLURM_NPROCS=$tasks SLURM_STEP_ID=$_oq_step SLURM_STEPID=$_oq_step
    for ((task = 0; task < tasks; task++)); do
        for pattern in "$_oq_output" "$_oq_error"; do
            [[ -z $pattern || $appends == [aA]* ]] || { _oq_name_file "$pattern" $task && : >"$_oq_file"; } || exit
        done
    done
    ((tasks > 1)) || { _oq_task 0; exit; }

    trap 'kill "${pids[@]}" 2>/dev/null' INT TERM
    for ((task = 0; task < tasks; task++)); do
        (
            trap - INT QUIT TERM
            ((task == 0)) || exec </dev/null
            _oq_task $task
        ) <&0 &
        pids+=($!)
    done
    while ((stops)) && [[ -n $(jobs -pr) ]]; do
        wait -n || { worst=$? stops=0 && kill "${pids[@]}" 2>/dev/null; }
    done
    for task in "${pids[@]}"; do
        while wait "$task" 2>/dev/null; code=$?; ((code > 128)) && kill -0 "$task" 2>/dev/null; do :; done
        worst=$((code > worst && (code != 127 || worst == 0) ? code : worst))
    done
    exit $worst
}

case $_oq_name in
.signals) _oq_pass_signals ;;
srun) _oq_srun "$@" ;;
scontrol)
    if [[ -x $_oq_program ]]; then
        unset ONEQUEUE_JOB_BIN
        [[ -z $_oq_home ]] || export ONEQUEUE_HOME=${ONEQUEUE_HOME:-$_oq_home}
        exec -a scontrol "$_oq_program" "$@"
    fi
    _oq_hosts=${3:-$SLURM_JOB_NODELIST}
    [[ "$1 $2" == "show hostname"* && $_oq_hosts != *[* ]] || _oq_fail "this node does not have $_oq_program"
    echo "${_oq_hosts//,/$'\n'}"
    ;;
esac
