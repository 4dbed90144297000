#!/bin/bash
# Answers for the daemon when the ssh to a jump host asks something: BatchMode does not reach that.
# An askpass that only fails makes ssh send an empty password, so this one ends the ssh that asks.
# That one's stderr is thrown away, so the question goes to the first ssh's.
case $SSH_ASKPASS_PROMPT:$1 in
none:* | *:"Enter passphrase for"*) exit 1 ;;
*"(yes/no"*) said='Host key verification failed.' ;;
*) said='jump host: Permission denied (password).' ;;
esac
echo "$said" >>"/proc/$ONEQUEUE_SSH_PID/fd/2"
kill "$PPID"
exit 1
