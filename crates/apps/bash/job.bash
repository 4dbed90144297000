#!/bin/bash
# Starts an interactive app from the files that were rendered for the cluster which runs this
# attempt.
cd -- "$ONEQUEUE_APP_DIRECTORY" || exit
rm -f connection.yml
cp -fpPR ".clusters/$ONEQUEUE_APP_CLUSTER/." . || exit
# shellcheck source=/dev/null
source ./.start.sh
