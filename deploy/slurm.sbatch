#!/bin/bash
#SBATCH --job-name=tokenswarm
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --signal=B:TERM@30
#
# Runs a coordinator on the first node and an agent on each. The arguments are tokenswarm's:
#
#   sbatch --nodes 3 deploy/slurm.sbatch run --url gpu-01:8000
#
# The working directory and the binary must be on a file system that the nodes share.
#   TOKENSWARM         the binary [tokenswarm]
#   TOKENSWARM_OUTPUT  the result directory, resumed if it holds a run [tokenswarm-JOBID]
#   TOKENSWARM_PORT    the coordinator's port [from the job's id]
set -euo pipefail
tokenswarm=${TOKENSWARM:-tokenswarm}
port=${TOKENSWARM_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

private=$(mktemp -d "$PWD/.tokenswarm-XXXXXX")
trap 'rm -rf "$private"' EXIT
"$tokenswarm" credentials "$private/fleet" --days 30

# Each task expands its own node's name.
# shellcheck disable=SC2016
srun --ntasks "$SLURM_JOB_NUM_NODES" --ntasks-per-node 1 --cpus-per-task "$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait 0 \
  sh -c 'exec "$0" agent --name "$SLURMD_NODENAME" "$@"' \
  "$tokenswarm" --join "$SLURMD_NODENAME:$port" --credentials "$private/fleet" &
agents=$!

"$tokenswarm" "$@" --listen "0.0.0.0:$port" --expect-agents "$SLURM_JOB_NUM_NODES" --credentials "$private/fleet" \
  --resume "${TOKENSWARM_OUTPUT:-tokenswarm-$SLURM_JOB_ID}" &
coordinator=$!

# A signal ends the first wait at once, and the second lets the coordinator save.
trap 'kill "$coordinator"; wait "$coordinator"' TERM INT
code=0
wait "$coordinator" || code=$?
# Agents leave by themselves when the run has ended, and otherwise wait for the coordinator to return.
timeout 5 tail --pid "$agents" -f /dev/null || kill "$agents"
exit "$code"
