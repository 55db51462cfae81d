#!/bin/bash
# One array task for each encoder, three seeds each. Every task ends by comparing the runs so far,
# so the last one leaves the whole table in runs/array-JOBID/comparison.md:
#   sbatch slurm/encoder_array.sbatch recipe=paper
# With KRBERT_SUBCHAR set to that encoder's .bin file, add it with: sbatch --array=0-4 ...
#SBATCH --job-name=kmhas
#SBATCH --array=0-3
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

encoders=(koelectra kobert krbert-char mbert krbert-subchar)

source slurm/requeue.sh
run_or_requeue kmhas train -m train.device=cuda "encoder=${encoders[SLURM_ARRAY_TASK_ID]}" \
    seed=1,2,3 "run_dir=runs/array-$SLURM_ARRAY_JOB_ID" "$@"
