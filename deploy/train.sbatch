#!/bin/bash
#SBATCH --job-name=sft-7b
#SBATCH --gpus=8
#SBATCH --time=24:00:00

# Alerts go to TRAINMON_SLACK or TRAINMON_WEBHOOK, as exported where sbatch was called.
# `exec`, so that SLURM's signals reach the job and the job's exit code reaches SLURM.
exec trainmon run --name "$SLURM_JOB_NAME" -- srun python train.py --output_dir out
