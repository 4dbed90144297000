# Runs a command under another primary group, where the scheduler does not do that. The first argument
# is the group, and the rest are the command.
# shellcheck shell=bash

_oq_group=$1 _oq_line=-i _oq_count=0
shift
[[ $(command -p id -gn) != "$_oq_group" ]] || exec -- "$@"

# The output files have been made under the other group. Some versions of sg lose the exit code.
_oq_files=
for _oq_file in /dev/fd/{1,2}; do [[ ! -f $_oq_file || ! -G $_oq_file ]] || _oq_files+=" $_oq_file"; done
/usr/bin/sg "$_oq_group" -c "${_oq_files:+/bin/chgrp -f \$(/usr/bin/id -g)$_oq_files;} exit 3" </dev/null
if (($? != 3)); then
    echo "onequeue: sg cannot run the job under the group $_oq_group on $HOSTNAME" >&2
    exit 1
fi

# sg and its shell drop some variables, so each travels in another variable, as do the arguments.
_oq_carry() {
    export "_oqg_$_oq_count=$1"
    _oq_line+=" \${_oqg_$((_oq_count++))}"
}
while LC_ALL=C IFS= read -r -d '' _oq_entry; do _oq_carry "$_oq_entry"; done </proc/$$/environ
for _oq_entry; do _oq_carry "$_oq_entry"; done

# sg may stay as the command's parent, and must then outlive the signals that the job gets.
if /usr/bin/env --default-signal true 2>/dev/null; then
    trap '' HUP INT QUIT USR1 USR2 PIPE ALRM TERM XCPU {34..64}
    _oq_line="--default-signal $_oq_line"
fi
# The kernel lowers the limit on the stack for a program such as sg.
_oqg_line=$_oq_line exec /usr/bin/sg "$_oq_group" -c "ulimit -S -s $(ulimit -S -s); exec /usr/bin/env -S \"\$_oqg_line\""
