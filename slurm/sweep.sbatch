#!/bin/bash
# A sweep over all the nodes of a Slurm job. It stops before the time limit, is requeued, and goes on where it was.
# Submit it from your project's folder, with bp on the PATH. docs/slurm.md has the rest.
#
#   sbatch sweep.sbatch --data churn.csv --target Churn sweep.trials=500
#
#SBATCH --job-name=bp
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Libraries would otherwise start a thread for each core of the host.
export OMP_NUM_THREADS=$SLURM_CPUS_ON_NODE

bp sweep --resume "$@" cluster.address=slurm &
sweep=$!

trap 'is_out_of_time=true; kill -TERM "$sweep"' USR1
trap 'kill -TERM "$sweep"' TERM

# A signal ends a wait, while the sweep is still stopping.
wait "$sweep"
status=$?
while kill -0 "$sweep" 2>/dev/null; do
  wait "$sweep"
  status=$?
done

if [ "$is_out_of_time" = true ] && [ "$status" = 143 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
