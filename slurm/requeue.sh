# Sourced by the sbatch scripts. `run_or_requeue COMMAND...` runs kmhas under srun; if the job is
# warned of its time limit, kmhas saves its state, and only then is the job requeued.
#
# The warning reaches kmhas as a file, because a signal would kill srun's launchers on its way.

export KMHAS_STOP_FILE="$SLURM_SUBMIT_DIR/.kmhas-stop-$SLURM_JOB_ID"
# From SLURM 22.05 to 23.11, srun does not inherit the job's --cpus-per-task.
export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"

run_or_requeue() {
    local warned="" step status
    rm -f "$KMHAS_STOP_FILE"
    trap 'warned=yes; touch "$KMHAS_STOP_FILE"' USR1
    # After scancel or a pre-emption, kmhas saves too, but SLURM decides whether it runs again.
    trap 'warned=""; touch "$KMHAS_STOP_FILE"' TERM
    srun --kill-on-bad-exit "$@" &
    step=$!
    # A trap cuts `wait` short, so wait until srun has really ended.
    while kill -0 "$step" 2>/dev/null; do wait "$step"; done
    wait "$step"
    status=$?
    rm -f "$KMHAS_STOP_FILE"
    if [ "$status" -ne 0 ] && [ -n "$warned" ]; then
        # One task of an array has the array's own id, which would requeue every task.
        local task=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
        scontrol requeue "${task:-$SLURM_JOB_ID}"
    fi
    return "$status"
}
