#!/bin/sh
set -e

# The ledger and the account stay, even after a purge: jobs may still be running.
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
    systemctl disable --now onequeue.service
fi
