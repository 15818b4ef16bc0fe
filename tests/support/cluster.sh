#!/bin/sh
# cluster.sh one-node|slurm SCRIPT
# Runs SCRIPT on the machine `login`. With `slurm`, that has a controller, and `node1` and `node2` to run jobs on.
# This is the first process of new namespaces, so nothing outside can reach the cluster, and it ends with SCRIPT.
set -eu
state=$PWD/cluster
mkdir -p "$state/controller"

hostname login
ip link set lo up
# Slurm resolves no name on a machine whose only address is 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
printf '127.0.0.1 localhost login\n127.0.0.3 node1\n127.0.0.4 node2\n' >"$state/hosts"
mount --bind "$state/hosts" /etc/hosts
mount -t tmpfs none /run
mount -t tmpfs none /dev/shm

PATH=$(dirname "$PROF"):$PATH
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_orte_tmpdir_base=/run
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=127.0.0.1/32 OMPI_MCA_oob_tcp_if_include=lo
# Over TCP, MPICH 4.0 now and then hangs in MPI_Finalize.
export UCX_TLS=self,sm
export SLURM_CONF="$state/slurm.conf"

# await CONDITION
await() {
    until eval "$1"; do sleep 0.1; done
}

parent() {
    ps -o ppid= -p "$1" | tr -d ' '
}

# as_user UID COMMAND...: hands the folder over, with a ./prof that the user can reach
as_user() {
    user=$1
    shift
    ln "$PROF" prof 2>/dev/null || cp "$PROF" prof
    chown "$user" . home
    setpriv --reuid="$user" --regid="$user" --clear-groups "$@"
}

start_slurm() {
    cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=/run/%n
TmpFS=/run/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
MessageTimeout=60
KillWait=2
ReturnToService=2
NodeName=node1 Port=7001 CPUs=32
NodeName=node2 Port=7002 CPUs=32
PartitionName=all Nodes=ALL Default=YES
CONF
    # Stands in for ssh as a launcher's way to the nodes: hop [OPTION...] NODE COMMAND...
    cat >"$state/hop" <<'HOP'
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
daemon=$(pgrep -of "^slurmd -D -N $1")
shift
exec nsenter --uts --pid --ipc --mount --wd="$PWD" --target "$daemon" sh -c "$*"
HOP
    chmod +x "$state/hop"
    mungekey --create --keyfile=/run/munge.key
    munged --force --socket=/run/munge.socket --key-file=/run/munge.key --pid-file=/run/munge.pid \
        --seed-file=/run/munge.seed --log-file=/run/munge.log
    slurmctld -D &
    for node in node1 node2; do
        mkdir "/run/$node"
        unshare --uts --pid --ipc --mount-proc --fork sh -c \
            "hostname $node; mount -t tmpfs none /dev/shm; slurmd -D -N $node & wait" &
    done
    until [ "$(sinfo --noheader --format '%D %t')" = '2 idle' ]; do sleep 0.2; done
}

if [ "$1" = slurm ]; then
    (start_slurm) >"$state/log" 2>&1
fi
eval "$2"
