#!/bin/bash
# Refuses the prompts of the ssh to a jump host, to which BatchMode does not apply. If an askpass
# program merely fails, ssh sends an empty password, so this script kills the ssh that asks. The
# stderr of that ssh is discarded, so the reason is written to the stderr of the outer ssh.
case $SSH_ASKPASS_PROMPT:$1 in
none:* | *:"Enter passphrase for"*) exit 1 ;;
*"(yes/no"*) said='Host key verification failed.' ;;
*) said='jump host: Permission denied (password).' ;;
esac
echo "$said" >>"/proc/$ONEQUEUE_SSH_PID/fd/2"
kill "$PPID"
exit 1
