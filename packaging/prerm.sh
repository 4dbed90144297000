#!/bin/sh
set -e

# dpkg passes its action. RPM passes the number of versions that will be left.
case $1 in
remove | 0) ;;
*) exit 0 ;;
esac
# The ledger and the account stay, even after a purge: jobs may still be running.
if [ -d /run/systemd/system ]; then
    systemctl disable --now onequeue.service
fi
