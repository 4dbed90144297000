# shellcheck shell=bash disable=SC2154 # A line ": NAME" is replaced by the part of that name.
: settings
export host port
: bash_helpers
source_helpers

create_yml() {
    local _name
    (
        umask 077
        for _name in "${_published[@]}"; do
            echo "$_name: ${!_name:-}"
        done >"$_directory/.connection.yml.$BASHPID" &&
            mv -f "$_directory/.connection.yml.$BASHPID" "$_directory/connection.yml"
    )
}

clean_up() {
    # The app's own scripts may have run `set -e`, and pkill fails if no process is left.
    set +e
    : clean_script
    : end_desktop
    [[ -z ${SCRIPT_PID:-} ]] || pkill -P "$SCRIPT_PID"
    pkill -P $$
    exit "${1:-0}"
}

: set_host
: begin_desktop
: before_script

: run_script
SCRIPT_PID=$!

: after_script
: open_desktop
create_yml

wait "$SCRIPT_PID" || clean_up 1
clean_up
