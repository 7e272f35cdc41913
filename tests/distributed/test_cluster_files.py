"""What cannot be started in a test is checked against the schemas that there are."""

import json
from importlib.resources import files

import jsonschema
import kubernetes_validate
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler.tags import TAG_RAY_CLUSTER_NAME
from ray.runtime_env import RuntimeEnv
from support import ROOT

from mesa_ray.cli.flags import build_parser


def load(name):
    return yaml.safe_load((ROOT / name).read_text(encoding="utf-8"))


def workers(config):
    return [kind for name, kind in config["available_node_types"].items() if name != config["head_node_type"]]


def test_the_launcher_file():
    config = load("cluster/aws.yaml")
    jsonschema.validate(config, json.loads(files("ray.autoscaler").joinpath("ray-schema.json").read_text()))
    assert [(kind["min_workers"], kind["resources"].get("GPU", 0)) for kind in workers(config)] == [(0, 0), (0, 1)]
    assert (
        config["provider"]["use_internal_ips"] and "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    )


def test_the_launcher_files_nodes_can_pull_the_image_see_their_gpu_and_start_others():
    config = load("cluster/aws.yaml")
    kinds = config["available_node_types"]
    assert all(kind["node_config"]["ImageId"] for kind in kinds.values())
    assert config["initialization_commands"][0].endswith(config["docker"]["image"].partition("/")[0])
    assert "--env=NVIDIA_VISIBLE_DEVICES=all" in kinds["gpu"]["docker"]["worker_run_options"]
    assert "--env=MESA_RAY_CAN_START_GPUS=1" in config["docker"]["head_run_options"]
    (role,) = {kind["node_config"]["IamInstanceProfile"]["Name"] for kind in workers(config)}
    start, end, pass_role = load("cluster/aws-head-policy.json")["Statement"]
    assert "ec2:RunInstances" in start["Action"] and pass_role["Resource"].endswith(f"role/{role}")
    assert end["Condition"]["StringEquals"] == {f"aws:ResourceTag/{TAG_RAY_CLUSTER_NAME}": config["cluster_name"]}


def test_the_ray_job():
    job = load("cluster/rayjob.yaml")
    cluster = job["spec"]["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}} | group["template"]
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
    as_the_autoscaler_sees_it = _derive_autoscaling_config_from_ray_cr(
        {"metadata": {"name": "a", "namespace": "b"}, "spec": cluster}
    )
    assert [(kind["min_workers"], kind["resources"].get("GPU", 0)) for kind in workers(as_the_autoscaler_sees_it)] == [
        (0, 0),
        (0, 1),
    ]
    (head,) = cluster["headGroupSpec"]["template"]["spec"]["containers"]
    assert {"name": "MESA_RAY_CAN_START_GPUS", "value": "1"} in head["env"]
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().splitlines()
    _, entry, *arguments = job["spec"]["entrypoint"].split()
    assert (ROOT / entry.removeprefix("/opt/mesa-ray/")).is_file() and build_parser().parse_args(
        ["run", *arguments]
    ).out


def test_the_runtime_environments_and_the_images_files():
    assert all(RuntimeEnv(**load(path))["working_dir"] == "." for path in (ROOT / "jobs").glob("*.yaml"))
    copies = (
        line.split()[1:-1] for line in (ROOT / "cluster/Dockerfile").read_text().splitlines() if line.startswith("COPY")
    )
    assert all((ROOT / name).exists() for names in copies for name in names)
