# shellcheck shell=bash disable=SC2154,SC2034 # The settings, and what create_yml publishes.

change_passwd() {
    password=$(create_passwd 8)
    spassword=${spassword:-$(create_passwd 8)}
    (umask 077 && printf '%s\n%s\n' "$password" "$spassword" | vncpasswd -f >"$_vnc_passwd")
}

_start_turbovnc() {
    local output no_http=()
    if vncserver --help 2>&1 | grep -q nohttpd; then no_http=(-nohttpd); fi
    output=$(vncserver -log "$_vnc_log" -rfbauth "$_vnc_passwd" "${no_http[@]}" -noxstartup "$@" 2>&1)
    echo "$output"
    display=$(grep '^Desktop' <<<"$output") && display=${display##*:}
}

# TigerVNC's vncserver takes different options on each system, so its X server is started directly.
_start_tigervnc() {
    local cookie option options=()
    display=$(find_port localhost 5910 5999) && display=$((display - 5900)) || return
    for option; do
        case $option in
        -name) options+=(-desktop) ;;
        -idletimeout) options+=(-IdleTimeout) ;;
        *) options+=("$option") ;;
        esac
    done
    # Without a cookie, any user of the node could use the display.
    cookie=$(create_passwd 16)
    export XAUTHORITY=$_directory/vnc.authority
    (umask 077 && printf '\xff\xff\0\0\0\0\0\x12MIT-MAGIC-COOKIE-1\0\x10%s' "$cookie" >"$XAUTHORITY")
    "$_tigervnc" ":$display" -auth "$XAUTHORITY" -nolisten tcp -localhost -AlwaysShared \
        -SecurityTypes VncAuth -rfbauth "$_vnc_passwd" -displayfd 3 "${options[@]}" \
        3>"$_directory/vnc.display" >>"$_vnc_log" 2>&1 &
    _vnc_pid=$!
    until [[ -s $_directory/vnc.display ]]; do
        kill -0 "$_vnc_pid" 2>/dev/null || return
        sleep 0.1
    done
}

_begin_desktop() {
    local tries start=_start_turbovnc
    if ! command -v vncserver >/dev/null || vncserver --help 2>&1 | grep -qi 'tigervnc\|systemd'; then
        _tigervnc=$(command -v Xtigervnc || command -v Xvnc) start=_start_tigervnc
    fi
    if ! command -v vncpasswd >/dev/null || [[ $start == _start_tigervnc && -z $_tigervnc ]]; then
        echo "$(hostname) has no VNC server with vncpasswd. Install TurboVNC or TigerVNC there." >&2
        exit 1
    fi
    change_passwd
    for ((tries = 10; tries > 0; tries--)); do
        rm -f "$_directory/vnc.display"
        if "$start" "$@"; then
            port=$((5900 + display))
            return
        fi
    done
    echo "The VNC server did not start." >&2
    tail -n 20 "$_vnc_log" >&2
    exit 1
}

# _open_desktop WEBSOCKIFY...
_open_desktop() {
    local line prefix=${ONEQUEUE_APP_LISTEN:+$ONEQUEUE_APP_LISTEN:}
    websocket=$(find_port) || clean_up 1
    "$@" "$prefix$websocket" --heartbeat="$_heartbeat" "localhost:$port" >"$_directory/websockify.log" 2>&1 &
    if ! wait_until_port_used "$prefix$websocket" "$_websockify_timeout"; then
        echo "websockify did not start." >&2
        tail -n 20 "$_directory/websockify.log" >&2
        clean_up 1
    fi
    # The password is changed after each connection, if the server's log reports connections.
    tail -f --pid="$SCRIPT_PID" "$_vnc_log" | while read -r line; do
        if [[ $line == *"Full-control authentication enabled"* ]]; then
            change_passwd
            create_yml
        fi
    done &
}

_end_desktop() {
    if [[ -n ${_vnc_pid:-} ]]; then kill "$_vnc_pid"; else vncserver -kill ":$display"; fi
}
