# A CPU head and autoscaling GPU workers on AWS, for `ray up cluster.yaml` from a checkout. See docs/clusters.md.
# Fill in the four REPLACE_ME values. Without its own security group and profile, Ray would open SSH to the world and
# grant full access to EC2 and S3.
cluster_name: curvescan
auth_mode: token  # `ray up` sends ~/.ray/auth_token to the nodes
max_workers: 16
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  container_name: curvescan
  head_image: rayproject/ray:2.61.0-py311-cpu
  worker_image: rayproject/ray:2.61.0-py311-gpu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0, GPU: 0}  # it runs the driver, and no actors
    node_config:
      InstanceType: m6i.2xlarge
      # Inbound: everything from the group itself, and port 22 from your own addresses.
      SecurityGroupIds: &group [REPLACE_ME_security_group]
      # May start and end workers, pass them their role, read the corpus and write the output.
      IamInstanceProfile: {Name: REPLACE_ME_head_profile}
      # With Docker and NVIDIA's driver, such as the Deep Learning Base AMI for Ubuntu.
      ImageId: &image REPLACE_ME_image
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  gpu:
    min_workers: 1
    max_workers: 16
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      SecurityGroupIds: *group
      IamInstanceProfile: {Name: REPLACE_ME_worker_profile}  # may read the corpus
      ImageId: *image
      BlockDeviceMappings: *disk

file_mounts:
  /tmp/curvescan: .
rsync_exclude: ["**/.git", "**/.venv", "**/curvescan-demo"]
rsync_filter: [.gitignore]

setup_commands:
  - cp -r /tmp/curvescan ~/ && pip install --constraint ~/curvescan/constraints.txt ~/curvescan
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
