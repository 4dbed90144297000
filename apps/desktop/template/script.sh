#!/bin/bash -l

cd ~ || exit
# Those of a login would lead to another session's bus, or to a directory that this node lacks.
unset DBUS_SESSION_BUS_ADDRESS SESSION_MANAGER
XDG_RUNTIME_DIR=$(mktemp -d) || exit
export XDG_RUNTIME_DIR
trap 'rm -rf "$XDG_RUNTIME_DIR"' EXIT

if [[ -n $ONEQUEUE_FORM_PROGRAM ]]; then
    eval "$ONEQUEUE_FORM_PROGRAM"
    exit
fi
for program in xfce4-session mate-session startlxqt xterm; do
    if command -v "$program" >/dev/null; then
        if command -v dbus-run-session >/dev/null; then dbus-run-session -- "$program"; else "$program"; fi
        exit
    fi
done
echo "$(hostname) has no desktop and no xterm. Name a program in the form." >&2
exit 1
