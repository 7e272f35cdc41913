# Ray's cluster launcher: `ray up cluster/aws.yaml`. docs/clusters.md has the steps, and what to fill in.
cluster_name: mesa-ray
max_workers: 12
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # Run the launcher from inside the VPC, or over a VPN. With the group below, no port is open to the world.
  use_internal_ips: true

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/mesa-ray:0.2.0
  container_name: mesa-ray
  run_options: [--env=RAY_AUTH_MODE=token, --env=RAY_AUTH_TOKEN_PATH=/etc/ray/auth_token]
  # With this, `--device auto` asks for the GPU group while it is at zero. Remove it along with that group.
  head_run_options: [--env=MESA_RAY_CAN_START_GPUS=1]

# On each node, before its image is pulled.
initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin YOUR_REGISTRY

# Made by `ray get-auth-token --generate`.
file_mounts:
  /etc/ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config: &node
      InstanceType: m7i.xlarge
      # It needs Docker, NVIDIA's container toolkit, and a driver from 580 up; Ray's default image has an older one:
      # aws ssm get-parameter --query Parameter.Value \
      #   --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: YOUR_AMI
      # The group should admit traffic from itself, and SSH from where the launcher runs.
      SecurityGroupIds: [YOUR_SECURITY_GROUP]
      # This takes the place of Ray's own role, so it must start nodes too: aws-head-policy.json and aws-worker-policy.json.
      IamInstanceProfile: {Name: mesa-ray-head}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config: {<<: *node, InstanceType: c7a.4xlarge, IamInstanceProfile: {Name: mesa-ray-worker}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config: {<<: *node, InstanceType: g6.2xlarge, IamInstanceProfile: {Name: mesa-ray-worker}}
    docker:
      worker_run_options: [--gpus=all, --env=NVIDIA_VISIBLE_DEVICES=all, "--env=NVIDIA_DRIVER_CAPABILITIES=compute,utility"]

# The image has everything.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The dashboard, which also takes jobs, listens on the head's loopback. `ray dashboard` tunnels to it over SSH.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
