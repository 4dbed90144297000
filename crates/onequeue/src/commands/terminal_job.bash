#!/bin/bash
# The script of `onequeue run --pty`. It runs its arguments in a terminal, which it connects to the
# waiting command. Each side first proves that it knows the other's secret.

read -r _oq_address _oq_port _oq_own _oq_peer <<<"$ONEQUEUE_TERMINAL"
unset ONEQUEUE_TERMINAL

# _oq_connect: sets _oq_socket.
_oq_connect() {
    local answer
    exec {_oq_socket}<>"/dev/tcp/$_oq_address/$_oq_port" && echo "$_oq_own" >&"$_oq_socket" &&
        read -r -t 60 -u "$_oq_socket" answer && [[ $answer == "$_oq_peer" ]] && return
    echo "onequeue: $HOSTNAME cannot reach the waiting command at $_oq_address port $_oq_port" >&2
    exit 1
}
_oq_connect
_oq_sizes=$_oq_socket
_oq_connect

# This runs in the terminal. It follows the window's size, and hangs up when the other side has gone.
_oq_inside() {
    local rows columns sizes=$1
    unset -f _oq_inside
    read -r -u "$sizes" rows columns && stty rows "$rows" cols "$columns"
    (
        trap '' INT QUIT TSTP TTOU
        while read -r -u "$sizes" rows columns; do stty -F /dev/tty rows "$rows" cols "$columns"; done
        kill -s HUP $$
    ) </dev/null &>/dev/null &
    SHELL=$2 exec -- "${@:3}" {sizes}<&-
}
export -f _oq_inside
printf -v _oq_line '%q ' _oq_inside "$_oq_sizes" "${SHELL:-/bin/bash}" "$@"
SHELL=/bin/bash exec script --quiet --return --command "$_oq_line" /dev/null <&"$_oq_socket" >&"$_oq_socket" {_oq_socket}<&-
