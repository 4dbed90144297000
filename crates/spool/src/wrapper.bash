#!/bin/bash -p
# Onequeue's job wrapper: wins the job's start gate, runs its script, and leaves a receipt.
#
# The settings (_oq_dir and so on) are inserted after the first line. Every name has the prefix
# _oq_, since assigning to a variable that the user exported would change it for the script too.
# With -p, bash passes the user's exported functions and BASH_ENV on, but does not run them here.
# shellcheck disable=SC2154 # the settings
# shellcheck disable=SC2317 # functions that only traps call

_oq_forwarded=(HUP INT QUIT ILL TRAP ABRT BUS FPE USR1 SEGV USR2 PIPE ALRM TERM TSTP TTIN TTOU URG
    XCPU XFSZ VTALRM PROF WINCH IO PWR SYS {34..64})
_oq_signals=
_oq_by_signal=0
_oq_before=()

# ---------------------------------------------------------------- the gate

# Sets _oq_listed to the names in the job's directory. Only those are looked up: a network file
# system remembers for a while that a name was missing, but checks a directory each time it is opened.
_oq_list() {
    local path
    declare -gA _oq_listed=()
    for path in "$_oq_dir"/*; do _oq_listed[${path##*/}]=1; done
}

_oq_has() { [[ -n ${_oq_listed[$1]:-} ]]; }

# Reads the gate from entry _oq_index to its end, and leaves the last entry in _oq_last.
_oq_read_gate() {
    _oq_list
    if ! { _oq_has gate.0 && _oq_has script && _oq_has environment; }; then
        echo "onequeue: the job's files are missing from $_oq_dir, so the script was not run" >&2
        exit 117
    fi
    while _oq_has "gate.$_oq_index"; do
        _oq_last=$(command -p readlink -- "$_oq_dir/gate.$_oq_index")
        _oq_index=$((_oq_index + 1))
    done
}

# Whether the gate admits this launch. It does after an open that names this attempt. It also does
# after this native job's own claim from before a requeue, unless that run's receipt is final.
_oq_is_admitted() {
    local receipt=receipt.$((_oq_index - 1))
    if [[ $_oq_last =~ ^open:([^:]*): ]]; then
        [[ ,${BASH_REMATCH[1]}, == *,$_oq_token,* ]]
    else
        [[ $_oq_last =~ ^claim:$_oq_token:"$_oq_native_id":([0-9]+): ]] &&
            ((10#${BASH_REMATCH[1]} < _oq_restart)) &&
            ! { _oq_has "$receipt" && [[ $(<"$_oq_dir/$receipt") == *$'\nfinal=1\nend' ]]; }
    fi
}

# Returns with _oq_index at this run's claim, or exits.
_oq_win_gate() {
    local now claim found
    _oq_index=0 _oq_last=
    while _oq_read_gate && _oq_is_admitted; do
        printf -v now '%(%s)T' -1
        claim=claim:$_oq_token:$_oq_native_id:$_oq_restart:$now:$_oq_host:$$-$RANDOM$RANDOM$RANDOM
        claim+=${_oq_task_id:+=$_oq_task_id}
        # Over NFS a link that was made can be reported as failed, so only reading it back decides.
        command -p ln -sn -- "$claim" "$_oq_dir/gate.$_oq_index"
        if ! found=$(command -p readlink -- "$_oq_dir/gate.$_oq_index"); then
            echo "onequeue: the claim cannot be written in $_oq_dir" >&2
            exit 74
        fi
        if [[ $found == "$claim" ]]; then
            # This keeps room for the receipt, in case the disk or the quota is full by then.
            echo 2>/dev/null >"$_oq_dir/receipt.$_oq_index.part"
            command -p sync -- "$_oq_dir" 2>/dev/null
            return
        fi
        _oq_last=$found _oq_index=$((_oq_index + 1))
    done
    echo "onequeue: the start gate is not open to this launch, so the script was not run" >&2
    exit 75
}

# ---------------------------------------------------------------- the id

# Waits until the daemon has said which number the job is known by. If it does not, the job keeps the
# ledger's id. The first to make the link in the first task's directory decides for both.
_oq_learn_id() {
    local link=$_oq_dir/id found deadline=$((SECONDS + 20))
    while _oq_list && _oq_has gate.0 && ! _oq_has id; do
        if ((SECONDS >= deadline)); then
            link=$_oq_first_dir/id
            command -p ln -sn -- "$_oq_id" "$link" 2>/dev/null
            break
        fi
        command -p sleep 0.05
    done
    found=$(command -p readlink -- "$link") && _oq_id=$found
}

# ---------------------------------------------------------------- the receipt

# _oq_write_receipt FILE TEXT IS_FINAL: writes in place, which needs no new room.
_oq_write_receipt() { printf '%sfinal=%s\nend\n' "$2" "$3" 1<>"$1"; }

# Sets _oq_answer to the output of one of the scheduler's commands, unaffected by the user's
# settings for that command. The command must ignore the signals that the wrapper ignores, so
# timeout(1), which resets them, is not used.
_oq_ask() {
    local pipe
    exec {pipe}< <(
        unset "${!SQUEUE_@}" "${!SCONTROL_@}" SLURM_CLUSTERS POSIXLY_CORRECT
        ONEQUEUE_WANTS_REAL=1 LC_ALL=C SLURM_TIME_FORMAT=%s exec "$@" 2>/dev/null </dev/null
    )
    read -r -d '' -t 10 -u "$pipe" _oq_answer
    (($? <= 128)) || kill -s KILL $!
    exec {pipe}<&-
}

# Whether this exit code is that of a death by KILL or TERM, with which schedulers stop a job.
_oq_is_kill_code() { (($1 == 137 || $1 == 143)); }

# _oq_finish CODE [ERROR]
_oq_finish() {
    local receipt=$_oq_dir/receipt.$_oq_index text written tries=60
    trap '' "${_oq_forwarded[@]}"
    printf -v text 'onequeue-receipt 1\nexit=%s\nby_signal=%s\nended=%(%s)T\nsignals=%s\nerror=%s\ncancels_by_term=%s\n' \
        "$1" "$_oq_by_signal" -1 "${_oq_signals# }" "${2//$'\n'/ }" "${_oq_cancels_by_term:-1}"
    _oq_is_final=1
    if [[ -n $_oq_signals ]] || _oq_is_kill_code "$1"; then _oq_is_final=0; fi
    written=$((_oq_is_final && !${_oq_end_is_doubtful:-0}))
    until _oq_write_receipt "$receipt.part" "$text" $written && command -p mv -fT -- "$receipt.part" "$receipt"; do
        if [[ ! -w $_oq_dir ]] || ((--tries == 0)); then break; fi
        command -p sleep 1
    done 2>/dev/null
    # The receipt comes first, since the scheduler may be slow to answer.
    if [[ -e $receipt ]]; then
        _oq_check_end "$1"
        ((_oq_is_final == written)) || _oq_write_receipt "$receipt" "$text" $_oq_is_final
    fi
    _oq_await_measurement
    # The receipt has the real code. The scheduler gets 1 in place of a code that has a special
    # meaning.
    [[ " 117 ${_oq_reserved_codes:-} " != *" $1 "* ]] || exit 1
    exit "$1"
}

# _oq_try WHAT COMMAND...: ends the run, with the cause, unless the command works in a subshell.
_oq_try() {
    local _oq_said
    _oq_said=$("${@:2}" 2>&1) || _oq_finish 1 "$1: ${_oq_said##*: }"
}

_oq_can_read() { true <"$1"; }

_oq_can_write() {
    if ((_oq_make_directories)) && [[ ! -e ${1%/*}/ ]]; then
        command -p mkdir -p -- "${1%/*}" || return
    fi
    if ((_oq_append)); then true >>"$1"; else true >"$1"; fi
}

# Records a line for each file to stage out, by which the daemon tells whether the run has written
# the file.
_oq_stamp_files() {
    local _oq_file
    for _oq_file in "${_oq_copy_out[@]}"; do
        LC_ALL=C command -p stat -Lc '%s %.9Z' -- "$_oq_file" 2>/dev/null || echo || return
    done >"$_oq_dir/$_oq_stamps"
}

# _oq_set_limits [OPTION VALUE RULE]...: sets soft limits as ulimit's options name them, up to the hard
# limits. With the rule "lower" or "raise", a limit changes only in that direction.
_oq_set_limits() {
    local now
    while (($#)); do
        now=$(ulimit -S "$1")
        if [[ $3 == any || $3 == "$([[ $2 != unlimited && ($now == unlimited || $2 -lt $now) ]] && echo lower || echo raise)" ]]; then
            ulimit -S "$1" "$2" || ulimit -S "$1" hard
        fi
        shift 3
    done
}

# ---------------------------------------------------------------- signals

# The scheduler sends some signals to every process of the job, and some to this one alone. A
# witness process tells which: if it got the signal, so did the script.
# It is no coprocess, since bash 5.3 forgets a new coprocess when it reaps the one before.
_oq_post_witness() {
    [[ -z $_oq_witness ]] || exec {_oq_witness}<&-
    exec {_oq_witness}< <(
        trap exit "${_oq_forwarded[@]}"
        exec <"/dev/fd/$_oq_alive" {_oq_alive}>&-
        while read -r _ || (($? > 128)); do :; done
    )
} 2>/dev/null

_oq_on_signal() {
    # A pause says nothing of how the run ended, so the receipt leaves it out.
    [[ "$_oq_signals TSTP TTIN TTOU " == *" $1 "* ]] || _oq_signals+=" $1"
    read -r -t 0.3 -u "$_oq_witness" _
    if (($? > 128)); then
        [[ $1 != T[ST]* ]] || trap 'kill -s CONT "$_oq_child"' CONT
        kill -s "$1" "$_oq_child"
    else
        _oq_post_witness
    fi
} 2>/dev/null

# ---------------------------------------------------------------- the run

((!_oq_id_is_open)) || _oq_learn_id
_oq_win_gate
echo "onequeue: run begins" >&2
_oq_job=${_oq_task:-$_oq_id}
_oq_run_id=${_oq_task_id:-$_oq_job}
_oq_name_files

if ((${#_oq_mail[@]})); then
    _oq_mail[${#_oq_mail[@]} - 1]+=${_oq_mail_id:-$_oq_native_id}
    ONEQUEUE_WANTS_REAL=1 command timeout 20 "${_oq_mail[@]}" >&2 ||
        echo "onequeue: mail could not be turned on for this job" >&2
fi

if [[ -n $_oq_own_directory && ! -d $_oq_workdir/. ]]; then
    _oq_remote_workdir=$(unset HOME && echo ~)/$_oq_own_directory
fi
if [[ -n $_oq_remote_workdir ]]; then
    _oq_try "its directory $_oq_remote_workdir" command -p mkdir -p -m 700 -- "$_oq_remote_workdir"
    # A new directory has none of the subdirectories that the output files' names may need.
    _oq_make_directories=1
    echo "onequeue: $_oq_host has no $_oq_workdir, so the job runs in $_oq_remote_workdir" >&2
    _oq_stdin=${_oq_stdin/#"$_oq_workdir/"/"$_oq_remote_workdir/"}
    _oq_stdout=${_oq_stdout/#"$_oq_workdir/"/"$_oq_remote_workdir/"}
    _oq_stderr=${_oq_stderr/#"$_oq_workdir/"/"$_oq_remote_workdir/"}
    _oq_copy_out=("${_oq_copy_out[@]/#"$_oq_workdir/"/"$_oq_remote_workdir/"}")
    _oq_workdir=$_oq_remote_workdir
fi
# A run that the scheduler restarts keeps what it wrote before.
if ((${#_oq_copy_out[@]})) && [[ ! -s $_oq_dir/$_oq_stamps ]]; then
    _oq_try "its directory $_oq_dir" _oq_stamp_files
fi

[[ -z $_oq_umask ]] || umask "$_oq_umask"
_oq_enter
export "${_oq_variables[@]}" "${_oq_own_variables[@]}" ONEQUEUE_JOB_ID="$_oq_job" ONEQUEUE_JOB_SLURM_ID="${SLURM_JOB_ID:-}"
# Snakemake removes most SLURM_ variables before it calls srun, so the drop-in srun goes by this one.
[[ ! -v SLURM_JOB_UID ]] || export ONEQUEUE_JOB_SLURM_CONF=${SLURM_CONF:-}
[[ -z $_oq_task ]] || export SLURM_ARRAY_JOB_ID=$_oq_id
((${#_oq_prelude[@]} == 0)) || export ONEQUEUE_JOB_BIN=$_oq_dir/bin ONEQUEUE_JOB_NATIVE_ID=$_oq_native_id
unset SLURM_OPEN_MODE ONEQUEUE_WANTS_REAL
[[ -z $_oq_open_mode ]] || export SLURM_OPEN_MODE=$_oq_open_mode
((_oq_earlier_restarts == 0)) || export SLURM_RESTART_COUNT=$((_oq_earlier_restarts + _oq_restart))

# If the working directory is missing, the job fails. Slurm would run the script in /tmp instead.
if [[ ! . -ef $_oq_workdir ]]; then
    _oq_try "its working directory $_oq_workdir" cd -- "$_oq_workdir"
    cd -- "$_oq_workdir" || _oq_finish 1 "its working directory $_oq_workdir is gone"
fi
[[ -z $_oq_stdin ]] || _oq_try "its input file $_oq_stdin" _oq_can_read "$_oq_stdin"
_oq_try "its output file $_oq_stdout" _oq_can_write "$_oq_stdout"
[[ -z $_oq_stderr ]] || _oq_try "its error file $_oq_stderr" _oq_can_write "$_oq_stderr"
type -P -- "${_oq_command[0]}" >/dev/null ||
    _oq_finish 127 "its interpreter ${_oq_command[0]} is not on $_oq_host"

# bash can lose the status of a child that ends just as a trapped signal interrupts `wait`, which is
# what a cancel does. So a keeper runs the script in the foreground, where traps are put off, and
# reports its pid and then its status. Each descriptor is both ends of a pipe.
exec {_oq_report}<> <(:) {_oq_ready}<> <(:) {_oq_notice}<> <(:) {_oq_meter}<> <(:) {_oq_busy}<> <(:)
_oq_keep() {
    trap : "${_oq_forwarded[@]}"
    # The keeper holds only the reading end, so its wait for the go-ahead ends if the wrapper is
    # killed.
    exec {_oq_word}<"/dev/fd/$_oq_ready" {_oq_ready}>&-
    (
        # A background command would ignore INT and QUIT, and get no stdin.
        trap - INT QUIT
        exec 2>/dev/null {_oq_notice}>&- {_oq_meter}>&- {_oq_busy}>&-
        echo "$BASHPID" >&"$_oq_report"
        read -r -u "$_oq_word" _oq_go || exit
        _oq_set_limits "${_oq_limits[@]}"
        # The script must not count this shell.
        SHLVL=$((SHLVL - 1))
        exec "${_oq_as_group[@]}" "${_oq_prelude[@]}" "${_oq_before[@]}" "${_oq_command[@]}" {_oq_report}>&- {_oq_word}<&- \
            >>"$_oq_stdout" 2>>"${_oq_stderr:-$_oq_stdout}" <"${_oq_stdin:-/dev/null}"
    )
    echo $? >&"$_oq_report"
    exec 2>/dev/null {_oq_busy}>&-
    _oq_tell_usage >&"$_oq_meter"
}
_oq_keep 2>&"$_oq_notice" &
_oq_keeper=$!
exec {_oq_idle}<"/dev/fd/$_oq_busy" {_oq_busy}>&-
read -r -t 60 -u "$_oq_report" _oq_child || _oq_finish 1 "its process could not be made"
_oq_start_measuring
# The keeper goes on to tell what the script used, and the outcome must not wait for that. So the
# wrapper waits for a stand-in, which ends as soon as the keeper has reported or has died.
_oq_start_stand_in() {
    (
        trap '' "${_oq_forwarded[@]}"
        exec {_oq_ready}>&-
        [[ -z ${_oq_alive:-} ]] || exec {_oq_alive}>&-
        read -r -u "$_oq_idle" _
    ) &
    _oq_stand_in=$!
}
_oq_start_stand_in
# Only this process holds the writing end, so a witness ends with it.
exec {_oq_alive}<> <(:)
_oq_witness=
_oq_post_witness
for _oq_signal in "${_oq_forwarded[@]}"; do
    # shellcheck disable=SC2064 # each trap gets its own signal's name
    trap "_oq_on_signal $_oq_signal" "$_oq_signal"
done
echo >&"$_oq_ready"

until read -r -t 0 -u "$_oq_idle" _; do
    kill -0 "$_oq_stand_in" || _oq_start_stand_in
    wait "$_oq_stand_in"
done 2>/dev/null
trap '' "${_oq_forwarded[@]}"
# Only KILL keeps the keeper from reporting.
read -r -t 1 -u "$_oq_report" _oq_code || _oq_code=137
# The keeper's shell remarks on a death by a signal, and not on an exit with the same code.
if ((_oq_code > 128)) && read -r -t 0 -u "$_oq_notice"; then _oq_by_signal=1; fi
_oq_finish "$_oq_code"
