# The part of the wrapper that gives a script the variables that did not come through its scheduler.
# shellcheck shell=bash disable=SC2154 # the settings

_oq_env_can_expand() { /usr/bin/env -S true 2>/dev/null; }

# _oq_hand_over NAME=VALUE...: sets _oq_before to a command that gives the script these variables,
# which bash cannot set. Any user can read a command line, so each travels in another variable.
_oq_hand_over() {
    local _oq_entry _oq_count=0 _oq_unset='' _oq_set=''
    for _oq_entry; do
        export "_oqc_$_oq_count=$_oq_entry"
        _oq_unset+="-u _oqc_$_oq_count " _oq_set+=" \${_oqc_$_oq_count}"
        _oq_count=$((_oq_count + 1))
    done
    if _oq_env_can_expand; then
        _oq_before=(/usr/bin/env -S "$_oq_unset--$_oq_set")
    elif [[ -x /usr/bin/perl ]]; then
        # Before coreutils 8.30, env has no -S.
        # shellcheck disable=SC2016 # this is Perl
        _oq_before=(/usr/bin/perl -e 'for (grep /^_oqc_/, keys %ENV) {
            my ($name, $value) = split /=/, delete $ENV{$_}, 2; $ENV{$name} = $value }
            exec { $ARGV[0] } @ARGV; exit 127' --)
    else
        unset "${!_oqc_@}"
        echo "onequeue: $_oq_host has neither Perl nor env -S, so the job lacks ${*%%=*}" >&2
    fi
}

# _oq_take_variables FILTER: sets each of the user's variables for which the command FILTER succeeds.
# FILTER finds the variable in _oq_name and _oq_entry, and may change the latter.
_oq_take_variables() {
    local _oq_entry _oq_name _oq_entries=() _oq_others=()
    local _oq_steers_bash='^(_oq_.*|BASH([^_].*|_[^E].*|_E[^N].*)?|SHELLOPTS|IFS|TMOUT|POSIXLY_CORRECT|FUNCNEST|EXECIGNORE|E?UID|PPID|GROUPS|S?RANDOM|SECONDS|LINENO)$'
    while LC_ALL=C IFS= read -r -d '' _oq_entry; do
        _oq_entries+=("$_oq_entry")
    done <"$_oq_dir/environment" || _oq_finish 1 "its environment cannot be read"
    for _oq_entry in "${_oq_entries[@]}"; do
        _oq_name=${_oq_entry%%=*}
        if [[ ! $_oq_name =~ ^[A-Za-z_][A-Za-z0-9_]*$ || $_oq_name =~ $_oq_steers_bash ]]; then
            # Exported functions are among these.
            _oq_others+=("$_oq_entry")
        elif [[ $_oq_name != PWD ]] && "$1"; then
            export "${_oq_entry?}"
        fi
    done
    ((${#_oq_others[@]} == 0)) || _oq_hand_over "${_oq_others[@]}"
}
