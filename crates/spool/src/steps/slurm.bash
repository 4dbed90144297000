# The commands of a job on Slurm that sees Onequeue's id for itself or for its array. They pass the
# native id to Slurm's real commands.
# shellcheck shell=bash disable=SC2154 # the settings

_oq_name=${0##*/}

# Sets _oq_next to the command that this one stands in front of.
_oq_find_next() {
    local dir dirs
    IFS=: read -ra dirs <<<"$PATH:$_oq_slurm_bin:/usr/bin"
    for dir in "${dirs[@]}"; do
        _oq_next=$dir/$_oq_name
        [[ $dir != /* || -e $dir/.code || ! -x $_oq_next ]] || return 0
    done
    echo "$_oq_name: error: Slurm's own $_oq_name is not on this node's PATH" >&2
    exit 1
}

_oq_real() {
    [[ ! -x $_oq_slurm_bin/$_oq_name ]] || _oq_next=$_oq_slurm_bin/$_oq_name
    [[ -z $_oq_conf ]] || export SLURM_CONF=${SLURM_CONF:-$_oq_conf}
    SLURM_JOB_ID=$_oq_native SLURM_JOBID=$_oq_native ONEQUEUE_WANTS_REAL=1 exec "$_oq_next" "$@"
}

# _oq_translate ID WORD...: sets _oq_words to the words with ID wherever one names this job, and fails
# if none does. Sets _oq_others if a word may be another job's id, and _oq_relative to a word that
# names this job's array or other tasks of it.
_oq_translate() {
    local word own=$_oq_job found=1 option='^(-j|-*[Jj][A-Za-z]*=)?'
    [[ -z $_oq_array ]] || own+="|${_oq_array}_$_oq_index|${_oq_array}_\[$_oq_index]"
    _oq_words=() _oq_others=0 _oq_relative=
    for word in "${@:2}"; do
        if [[ $word =~ $option($own)(\..*)?$ ]]; then
            word=${BASH_REMATCH[1]}$1${BASH_REMATCH[3]} found=0
        elif [[ -n $_oq_array && $word =~ $option(.*,)?$_oq_array([_,.].*)?$ ]]; then
            _oq_others=1 _oq_relative=$word
            if ((_oq_is_whole_array)) && ! _oq_next_is_drop_in; then
                word=${word//"$_oq_array"/${_oq_exact%_*}} found=0 _oq_relative=
            fi
        elif [[ $word =~ ^[0-9]+([_,].*)?$ ]]; then
            _oq_others=1
        fi
        _oq_words+=("$word")
    done
    return $found
}

# Slurm sets the native id again for each task. It then applies what this task prolog prints.
if [[ $_oq_name == .prolog ]]; then
    printf 'export %s\n' "SLURM_JOB_ID=$_oq_job" "SLURM_JOBID=$_oq_job" "ONEQUEUE_JOB_BIN=$_oq_bin"
    [[ -z $_oq_array ]] ||
        printf 'export %s\n' "SLURM_ARRAY_JOB_ID=$_oq_array" "SLURM_ARRAY_TASK_ID=$_oq_index"
    printf 'unset %s\n' ONEQUEUE_WANTS_REAL SLURM_TASK_PROLOG SLURM_ONEQUEUE_PROLOG
    [[ -z ${SLURM_ONEQUEUE_PROLOG:-} ]] ||
        SLURM_JOB_ID=$_oq_job SLURM_JOBID=$_oq_job exec "$SLURM_ONEQUEUE_PROLOG"
    exit 0
fi

_oq_find_next
# Another job may have inherited this one's PATH, or been allocated from within it.
if [[ ${SLURM_JOB_ID:-$_oq_job} != "$_oq_job" && $SLURM_JOB_ID != "$_oq_native" ]]; then
    unset ONEQUEUE_JOB_BIN
    exec "$_oq_next" "$@"
fi

_oq_next_is_drop_in() { [[ -e ${_oq_next%/*}/.onequeue-shims ]]; }

# _oq_drop_in ARGUMENT...: becomes the drop-in command, unless this node has none.
_oq_drop_in() {
    # An empty value keeps it from coming back here, and still says that the job's ids are not Slurm's.
    export ONEQUEUE_JOB_BIN=
    ! _oq_next_is_drop_in || exec "$_oq_next" "$@"
    [[ -z $_oq_home ]] || export ONEQUEUE_HOME=${ONEQUEUE_HOME:-$_oq_home}
    [[ ! -x $_oq_program ]] || exec -a "$_oq_name" "$_oq_program" "$@"
    return 1
}

# _oq_for_array ARGUMENT...: runs a command whose word _oq_relative names this job's array, for which
# Slurm has no one id. To Slurm, that word would mean no job, or somebody else's.
_oq_for_array() {
    _oq_drop_in "$@"
    echo "$_oq_name: error: $_oq_relative has an id of Onequeue's that Slurm does not know;" \
        "put the drop-in commands on this job's PATH" >&2
    exit 1
}

# Sets _oq_words to sbatch's arguments with native ids in the dependency.
_oq_translate_dependency() {
    local word before='' rest
    _oq_words=() _oq_relative=
    for word; do
        if [[ $word =~ ^(-d|--dep[a-z]*=). || $before =~ ^(-d|--dep[a-z]*)$ ]]; then
            rest=$word word=
            while [[ $rest =~ ^([^0-9]*)([0-9]+)([_+][0-9]+)?(.*)$ ]]; do
                case ${BASH_REMATCH[2]} in
                "$_oq_job") word+=${BASH_REMATCH[1]}$_oq_native ;;
                "$_oq_array")
                    word+=${BASH_REMATCH[1]}${_oq_exact%_*}
                    ((_oq_is_whole_array)) || _oq_relative=$_oq_array
                    ;;
                *) word+=${BASH_REMATCH[1]}${BASH_REMATCH[2]} ;;
                esac
                word+=${BASH_REMATCH[3]} rest=${BASH_REMATCH[4]}
            done
            word+=$rest
        fi
        _oq_words+=("$word") before=$word
    done
}

case $_oq_name in
sbatch)
    ! _oq_next_is_drop_in || exec "$_oq_next" "$@"
    _oq_translate_dependency "$@"
    # The new job must not inherit this one's commands.
    export PATH=${PATH//"$_oq_bin:"/} BASH_ENV=${ONEQUEUE_JOB_BASH_ENV:-}
    [[ -n $BASH_ENV ]] || unset BASH_ENV
    [[ -z $_oq_relative ]] || _oq_for_array "$@"
    unset "${!ONEQUEUE_JOB_@}"
    exec "$_oq_next" "${_oq_words[@]}"
    ;;
srun)
    _oq_read_options "$@"
    _oq_words=()
    export SLURM_ONEQUEUE_PROLOG=${SLURM_TASK_PROLOG:-}
    for _oq_option in "${_oq_options[@]}"; do
        case $_oq_option in
        output=* | error=* | input=*)
            _oq_expand "$_oq_option" "j=$_oq_job" "J=$_oq_job.%s" "A=${_oq_array:-$_oq_job}" ${_oq_index:+"a=$_oq_index"}
            _oq_words+=("--$_oq_file")
            ;;
        task-prolog=*) SLURM_ONEQUEUE_PROLOG=${_oq_option#*=} ;;
        "jobid=$_oq_job") ;;
        -*) _oq_words+=("${_oq_option%%=*}") ;;
        *) _oq_words+=("--$_oq_option") ;;
        esac
    done
    # The prolog is set through the variable, which applies to every part of a heterogeneous step.
    export SLURM_TASK_PROLOG=$_oq_bin/.prolog
    _oq_real "${_oq_words[@]}" "${_oq_payload[@]}"
    ;;
sbcast | sstat)
    _oq_translate "$_oq_native" "$@"
    _oq_real "${_oq_words[@]}"
    ;;
esac

# Only Onequeue knows other jobs' ids, and records changes to a job.
_oq_is_onequeues() {
    [[ $_oq_others == 1 || " $* " == *" upd"* ]] || return
    _oq_next_is_drop_in || { [[ $_oq_name == scontrol ]] && (_oq_drop_in ping) &>/dev/null; }
}

# These verbs of scontrol read a plain number, and never take it for a whole array.
[[ $_oq_name != scontrol || ! " $* " =~ \ (listpids|liststeps|notify|wait_job|write)\  ]] ||
    _oq_exact=$_oq_native

_oq_translate "$_oq_exact" "$@"
_oq_names_this_job=$((!$?))
[[ -z $_oq_relative ]] || _oq_next_is_drop_in || _oq_for_array "$@"

if ((!_oq_names_this_job)); then
    ONEQUEUE_JOB_BIN='' exec "$_oq_next" "$@"
elif _oq_is_onequeues "$@"; then
    _oq_drop_in "$@"
elif [[ $_oq_name =~ ^(squeue|sacct)$ || ($_oq_name == scontrol && " $* " == *" sho"*) ]]; then
    # Only Onequeue knows the job by this id, with its script's name and files. Slurm answers if it cannot.
    ! (_oq_drop_in "$@") 2>/dev/null || exit 0
    _oq_shown=$( (_oq_real "${_oq_words[@]}") && echo .) || exit
    _oq_shown=${_oq_shown%.}
    printf '%s' "${_oq_shown/#"JobId=$_oq_native "/"JobId=$_oq_job "}"
    exit
fi
_oq_real "${_oq_words[@]}"
