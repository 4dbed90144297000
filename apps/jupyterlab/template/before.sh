# shellcheck shell=bash disable=SC2034 # The job publishes them.
port=$(find_port)
password=$(create_passwd 32)
# Not on a command line, where the node's other users could read it.
export JUPYTER_TOKEN=$password
