#!/bin/bash -l
# shellcheck disable=SC2154 # host and port are exported to it.

PATH+=${ONEQUEUE_APP_PATH:+:$ONEQUEUE_APP_PATH}
eval "$ONEQUEUE_FORM_SETUP"
if ! command -v jupyter-lab >/dev/null; then
    echo "$(hostname) has no jupyter-lab on your PATH. Give the form the commands that put it there." >&2
    exit 1
fi
directory=${ONEQUEUE_FORM_DIRECTORY:-.}
cd ~ && cd -- "${directory/#\~/$HOME}" || exit
exec jupyter-lab --no-browser --allow-root --ip="${ONEQUEUE_APP_LISTEN:-0.0.0.0}" --port="$port" \
    --ServerApp.port_retries=0 --ServerApp.base_url="/node/$host/$port/" \
    --ServerApp.allow_remote_access=True --ServerApp.trust_xheaders=True
