#!/bin/bash
# Runs a command beside a real one-node SLURM (Debian's slurm-wlm and munge). It needs root.
# The cluster has loopback only, and ends with its own network and process namespaces.
set -euo pipefail

if [ -z "${KMHAS_TEST_SLURM:-}" ]; then
    KMHAS_TEST_SLURM=$(mktemp -d)
    export KMHAS_TEST_SLURM
    trap 'rm -rf "$KMHAS_TEST_SLURM"' EXIT
    unshare --net --pid --fork --mount-proc bash "$0" "$@"
    exit
fi

home=$KMHAS_TEST_SLURM
node=$(hostname -s)
chmod 755 "$home"
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # name look-ups fail with 127.0.0.1 alone
mkdir "$home/state" "$home/spool"
for gpu in 0 1; do mknod "$home/gpu$gpu" c 1 3; done
echo "Name=gpu File=$home/gpu[0-1]" > "$home/gres.conf"

export SLURM_CONF=$home/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
NodeName=$node NodeAddr=127.0.0.1 CPUs=8 RealMemory=100000 Gres=gpu:2
PartitionName=test Nodes=ALL Default=YES State=UP
CONF

mungekey --create --keyfile "$home/munge.key"
munged --force --key-file "$home/munge.key" --socket "$home/munge.socket" \
    --pid-file "$home/munge.pid" --log-file "$home/munge.log" --seed-file "$home/munge.seed"
slurmctld
slurmd
timeout 30 bash -c 'until sinfo --noheader --format=%t | grep -qx idle; do sleep 0.5; done'
"$@"
