#!/bin/bash
# An action for `trainmon watch`: cancels the job, and submits its script again with the last good
# checkpoint in TRAINMON_CHECKPOINT. The argument is how many times one run may be submitted again.
set -euo pipefail

job=${TRAINMON_ALERT_JOB_ID:?SLURM does not know this job}
checkpoint=${TRAINMON_ALERT_CHECKPOINT_PATH:?there is no good checkpoint}
ask() { squeue --noheader --states=all --jobs="$job" --format="$1"; }

# The count travels in the job's comment, so it holds however the logs are grouped into runs.
count=0
[[ $(ask %k) =~ ^resubmission\ ([0-9]+)$ ]] && count=${BASH_REMATCH[1]}
if ((count >= ${1:-3})); then
    echo "gave up after $count resubmissions" >&2
    exit 1
fi
queued=$(squeue --noheader --me --states=PENDING --format='%i %E')
if grep -qw "$job" <<<"$queued"; then
    echo "a job is already queued to go on from $job" >&2
    exit 1
fi

script=$(ask %o) folder=$(ask %Z) name=$(ask %j)
cd "$folder"
[[ -f $script ]] || { echo "job $job has no script to submit" >&2; exit 1; }

# The dependency keeps the new job waiting until the old one has left its nodes.
options=(--job-name="$name" --dependency="afterany:$job" --comment="resubmission $((count + 1))")
if [[ $job == *_* ]]; then
    options+=(--array="${job#*_}") # Or the script's own line would start every task again.
fi
# sbatch refuses a node that it does not know, and this option replaces those excluded so far.
host=${TRAINMON_ALERT_CULPRIT_HOST:-}
blamed=$(sinfo --noheader --Node --format=%N | grep -Fxm1 -e "$host" -e "${host%%.*}" || true)
excluded=$(ask %x)
excluded+=${blamed:+${excluded:+,}$blamed}
if [[ $excluded ]]; then
    options+=(--exclude="$excluded")
fi
TRAINMON_CHECKPOINT=$checkpoint sbatch "${options[@]}" "$script"
scancel --quiet "$job"
