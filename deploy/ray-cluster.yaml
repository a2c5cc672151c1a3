# Three machines of your own, for `ray up deploy/ray-cluster.yaml`. Replace the example addresses,
# and first build the wheel: pip wheel --no-deps -w dist .
cluster_name: ndcmh
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]
auth:
  ssh_user: ndcmh
auth_mode: token
file_mounts:
  ~/dist: dist
setup_commands:
  - python3 -m venv ~/venv && ~/venv/bin/pip install ~/dist/ndcmh-*.whl 'ray[default]'
head_start_ray_commands:
  - ~/venv/bin/ray stop
  - >-
    ~/venv/bin/ray start --head --port 6379 --disable-usage-stats
    --autoscaling-config ~/ray_bootstrap_config.yaml
    --system-config '{"health_check_period_ms": 1000, "health_check_timeout_ms": 2000,
    "health_check_failure_threshold": 3}'
worker_start_ray_commands:
  - ~/venv/bin/ray stop
  - ~/venv/bin/ray start --address $RAY_HEAD_IP:6379 --labels tier=fog
