#!/bin/sh
set -e

# dpkg passes its action. RPM passes the number of versions that are installed.
case $1 in
configure | [0-9]*) ;;
*) exit 0 ;;
esac
getent passwd onequeue >/dev/null ||
    useradd --system --home-dir /var/lib/onequeue --shell /usr/sbin/nologin onequeue
# The site's daemon is never enabled here: without cluster files it would let everybody run jobs on
# this host. One that runs is restarted, and its jobs run on.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart onequeue.service
fi
