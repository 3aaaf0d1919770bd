#!/usr/bin/env bash
# Trains on a Slurm allocation. When the job is preempted or nears its time limit, it saves a
# checkpoint, goes back into the queue, and later resumes. The arguments are those of `yoke launch`:
#
#     sbatch --gpus=8 --cpus-per-gpu=8 --time=4:00:00 deploy/yoke.sbatch job.yaml -- python train.py
#
#SBATCH --job-name=yoke
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -uo pipefail

# The launcher runs in the background, since a shell runs no trap while a foreground command runs.
"${YOKE:-yoke}" launch "$@" &
launcher=$!
trap 'kill -TERM "$launcher" 2>/dev/null' TERM USR1 USR2
while kill -0 "$launcher" 2>/dev/null; do wait "$launcher"; done
wait "$launcher"
status=$?
((status > 128)) && [[ $(kill -l "$status") =~ ^(TERM|USR1|USR2)$ ]] || exit "$status"

# The last job of an array has the array's own id, which stands for all of its jobs.
job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_JOB_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
read -r state limit < <(squeue -h -j "$job" -o '%T %l')
# A job that scancel has stopped is COMPLETING, and must not come back.
[[ $state == RUNNING || $state == SIGNALING ]] || exit "$status"
# The warning may come three minutes early, so such a job could be requeued for ever without a step.
if [[ $limit == [0-3]:?? ]]; then
    echo "yoke.sbatch: a time limit of $limit is too short to requeue the job; give --time=4 or more" >&2
else
    scontrol requeue "$job"
fi
exit "$status"
