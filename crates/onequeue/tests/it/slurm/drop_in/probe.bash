#!/bin/bash
# Prints what a job sees, and what Slurm's commands do for it.

env -0 | tr '\n\0' ' \n' | sort | sed 's/^/variable /'
ulimit -Sa
id
umask
pwd
echo descriptors /proc/self/fd/*
grep -E '^Sig(Blk|Ign)' /proc/self/status

job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_JOB_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
# shellcheck disable=SC2016 # the task expands these
srun /bin/bash -c 'echo "step $SLURM_JOB_ID $SLURM_ARRAY_JOB_ID $LAB_IMAGE $LAB_THREADS $(ulimit -Ss)"'
srun -o "$PWD/step-$1-%j" /bin/true && ls "step-$1-$SLURM_JOB_ID"
sbcast -f "$0" "$PWD/cast-$1" && cmp "$0" "cast-$1" && echo sbcast
scontrol update JobId="$job" Comment=changed
scontrol show job "$job" | grep -oE '(JobState|Comment|GroupId)=\w+' | sort
squeue -h -j "$job" -o 'squeue %i %T'
scancel --signal=CONT --batch "$job" && echo scancel
# The next link of a chain says whether this one had ended.
sbatch -Q -o /dev/null --dependency="afterok:$SLURM_JOB_ID" --wrap "ls end-$1 >link-$1.part 2>&1; mv link-$1.part link-$1"

# These hold only where the job has the id that Slurm gave it.
if [[ ! -e moved ]]; then
    /usr/bin/srun /bin/echo full path
    [[ -d ${LAB_SCRATCH%/*}/$SLURM_JOB_ID ]] && echo scratch
fi
until [[ -e go ]]; do sleep 0.2; done
touch "end-$1"
