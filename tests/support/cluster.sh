#!/bin/sh
# Runs a Slurm cluster of `login`, `node1` and `node2` in the current folder's `cluster/`, as the first
# process of new network, mount, pid and host name namespaces. Nothing outside can reach it.
set -eu
state=$PWD/cluster
mkdir -p "$state/controller"
cd "$state"

hostname login
ip link set lo up
# Slurm resolves no name on a machine whose only address is 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
printf '127.0.0.1 localhost login\n127.0.0.3 node1\n127.0.0.4 node2\n' >hosts
mount --bind hosts /etc/hosts
mount -t tmpfs none /run

cat >slurm.conf <<CONF
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=/run/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/%n.pid
MailProg=/bin/true
TmpFS=/run/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
MessageTimeout=60
ReturnToService=2
NodeName=node1 NodeAddr=127.0.0.1 Port=7001 CPUs=32
NodeName=node2 NodeAddr=127.0.0.1 Port=7002 CPUs=32
PartitionName=all Nodes=ALL Default=YES
CONF
export SLURM_CONF="$state/slurm.conf"

# Stands in for ssh as a launcher's way to the nodes: `hop [OPTION...] NODE COMMAND...`.
cat >hop <<'HOP'
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
node=$1
shift
exec nsenter --uts --pid --ipc --mount --wd="$PWD" --target "$(pgrep -f "^slurmd -D -N $node")" sh -c "$*"
HOP
chmod +x hop

mkdir /run/node1 /run/node2
mungekey --create --keyfile=/run/munge.key
munged --force --socket=/run/munge.socket --key-file=/run/munge.key --pid-file=/run/munge.pid \
    --seed-file=/run/munge.seed --log-file=/run/munge.log
slurmctld -D &
for node in node1 node2; do
    unshare --uts --pid --ipc --mount-proc --fork sh -c \
        "hostname $node; mount -t tmpfs none /dev/shm; slurmd -D -N $node & wait" &
done
wait
