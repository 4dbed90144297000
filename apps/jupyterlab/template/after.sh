# shellcheck shell=bash disable=SC2154 # Set before this.
until port_used "${ONEQUEUE_APP_LISTEN:-localhost}:$port"; do
    kill -0 "$SCRIPT_PID" 2>/dev/null || clean_up 1
    sleep 0.2
done
