"""A worker node for local_cluster.py: ADDRESS CPUS GPUS.

`ray start --address` refuses to run with the setting that keeps Ray on loopback, so this starts the node the way that
`ray.cluster_utils` does.
"""

import os
import sys
import time

from ray._private.node import Node
from ray._private.parameter import RayParams

address, cpus, gpus = sys.argv[1:]
parameters = RayParams(
    gcs_address=address,
    node_ip_address="127.0.0.1",
    num_cpus=int(cpus),
    num_gpus=int(gpus),
    object_store_memory=200_000_000,
    min_worker_port=0,
    max_worker_port=0,
    dashboard_agent_listen_port=0,
    runtime_env_dir_name=f"runtime_resources_{os.getpid()}",  # its own copy of a job's files, as on another machine
)
node = Node(parameters, head=False, shutdown_at_exit=True, spawn_reaper=True)
print("Ray runtime started", flush=True)
while not node.dead_processes():
    time.sleep(1)
