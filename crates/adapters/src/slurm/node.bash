# The part of the wrapper that is Slurm's.
# shellcheck shell=bash disable=SC2154 # the settings

_oq_restart=${SLURM_RESTART_COUNT:-0}

_oq_enter() { :; }

# Sets _oq_answer to the output of one of Slurm's own commands, untouched by the user's settings for
# them. It inherits the wrapper's ignoring of signals, which timeout(1) would undo.
_oq_ask() {
    local pipe
    exec {pipe}< <(
        unset "${!SQUEUE_@}" "${!SCONTROL_@}" SLURM_CLUSTERS SLURM_TIME_FORMAT
        PATH=${_oq_slurm_bin:+$_oq_slurm_bin:}${PATH:+$PATH:}/usr/bin:/bin
        ONEQUEUE_WANTS_REAL=1 LC_ALL=C exec "$@" 2>/dev/null </dev/null
    )
    read -r -d '' -t 10 -u "$pipe" _oq_answer
    (($? <= 128)) || kill -s KILL $!
    exec {pipe}<&-
}

# Whether the controller is cancelling, preempting or requeueing the job. A script that asks for that
# itself can exit before the signal comes, so only the controller knows. No answer is no evidence.
_oq_is_being_stopped() {
    local state restarts preempted reason
    _oq_ask squeue "$_oq_scope" -h -t all -j "$_oq_native_id" -O 'State:|,RestartCnt:|,PreemptTime:|,Reason:'
    # Not a here-string, which may need room in a temporary directory.
    while IFS='|' read -r state restarts preempted reason; do
        # A controller that has forgotten the launch tries another, which the node refuses.
        [[ $restarts =~ ^[0-9]+$ && $reason != launch*failed* ]] || continue
        if ((restarts > _oq_restart)) || [[ $preempted == [0-9]* || $state =~ ^(COMPLETING|REQUEUE) ]]; then
            return 0
        fi
    done < <(printf '%s\n' "$_oq_answer")
    return 1
}

# Whether the site's RequeueExit or RequeueExitHold has this code. The settings as of the submit
# count if the controller does not answer.
_oq_is_requeue_code() {
    local range codes=$_oq_requeue_codes
    _oq_ask scontrol show config
    if [[ $_oq_answer =~ RequeueExit\ +=\ ([^[:space:]]*) ]]; then
        codes=${BASH_REMATCH[1]}
        [[ ! $_oq_answer =~ RequeueExitHold\ +=\ ([^[:space:]]*) ]] || codes+=,${BASH_REMATCH[1]}
    fi
    for range in ${codes//,/ }; do
        [[ $range =~ ^[0-9]+(-[0-9]+)?$ ]] && ((10#${range%-*} <= $1 && $1 <= 10#${range#*-})) && return
    done
    return 1
}

# _oq_may_restart CODE: whether the scheduler has a good reason to start this job again, or to end it.
_oq_may_restart() {
    _oq_is_being_stopped || { (($1)) && _oq_is_requeue_code "$1"; }
}
