"""The Kubernetes manifests before a real API server, and the Compose file before Compose."""

import json
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from app.config.settings import read_settings
from tests.support.programs import CONFIG, free_ports, make_certificate, program, running


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dry_run(tmp_path_factory):
    """Applies on the server, where an unknown field or a breach of `restricted` is an error."""
    kubectl = Path(program("kube-apiserver")).with_name("kubectl")
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex()
    client_port, peer_port, api_port = free_ports(3)
    etcd, peer = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
    api = f"https://127.0.0.1:{api_port}"
    make_certificate(folder)
    (folder / "tokens.csv").write_text(f"{token},test,test,system:masters\n")

    def run(*arguments, stdin=None):
        access = [f"--server={api}", f"--token={token}", "--certificate-authority=cert.pem"]
        command = [kubectl, *access, "--warnings-as-errors", *arguments]
        return output_of(*command, input=stdin, cwd=folder, env={"HOME": str(folder)})

    with (
        running(
            *("etcd", f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            f"--initial-cluster=default={peer}",
            folder=folder,
            probe=f"{etcd}/health",
        ),
        running(
            *("kube-apiserver", f"--etcd-servers={etcd}", f"--secure-port={api_port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
            *("--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem"),
            *("--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"),
            *(f"--service-account-issuer={api}", "--token-auth-file=tokens.csv"),
            folder=folder,
            probe=f"{api}/readyz",
            headers={"Authorization": f"Bearer {token}"},
            verify=str(folder / "cert.pem"),
        ),
    ):
        run("create", "namespace", "test")
        run("label", "namespace", "test", "pod-security.kubernetes.io/warn=restricted")
        run("create", "serviceaccount", "default", "--namespace=test")
        apply = ["apply", "--namespace=test", "--dry-run=server", "--validate=strict", "-ojson"]
        yield lambda *source, stdin=None: json.loads(run(*apply, *source, stdin=stdin))


@pytest.mark.parametrize(("overlay", "gpus"), [("base", None), ("gpu", "1")])
def test_kubernetes(dry_run, caplog, overlay, gpus):
    objects = {
        o["kind"]: o["spec"] for o in dry_run("-k", CONFIG / "kubernetes" / overlay)["items"]
    }
    template = objects["Deployment"]["template"]
    (container,) = template["spec"]["containers"]
    assert container["resources"]["limits"].get("nvidia.com/gpu") == gpus
    assert ("HorizontalPodAutoscaler" in objects) == (gpus is None)
    labels = template["metadata"]["labels"]
    assert objects["Service"]["selector"] == labels
    assert objects["PodDisruptionBudget"]["selector"]["matchLabels"] == labels

    settings = read_settings(container["args"], {})
    assert not caplog.text  # no flag is unknown
    assert settings.device == ("cuda" if gpus else "auto")
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {"grpc": settings.port, "http": settings.rest_api_port}
    draining = settings.shutdown_delay_seconds + settings.shutdown_grace_seconds
    assert draining < template["spec"]["terminationGracePeriodSeconds"]


def test_kserves_container_makes_a_valid_pod(dry_run, caplog):
    runtime = yaml.safe_load((CONFIG / "kserve" / "serving-runtime.yaml").read_text())
    spec = {"containers": runtime["spec"]["containers"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kserve"}, "spec": spec}
    (container,) = dry_run("-f-", stdin=json.dumps(pod))["spec"]["containers"]
    settings = read_settings(container["args"], {})
    assert not caplog.text
    assert runtime["spec"]["annotations"]["prometheus.kserve.io/port"] == str(
        settings.rest_api_port
    )


def test_compose_has_the_replicas_and_files_that_its_services_name():
    command = [program("docker-compose"), "-f", CONFIG / "compose.yaml", "--profile=monitoring"]
    services = json.loads(output_of(*command, "config", "--format=json", env={}))["services"]
    for replica in services.keys() - {"nginx", "prometheus"}:
        assert Path(services[replica]["build"]["context"], "Dockerfile").exists()
        for config in ("nginx/nginx.conf", "prometheus/prometheus.yml"):
            assert f"{replica}:8501" in (CONFIG / config).read_text()
    mounted = [volume["source"] for service in services.values() for volume in service["volumes"]]
    assert len(mounted) == 4
    assert all(Path(source).exists() for source in mounted)


def test_the_gpu_overlay_follows_a_renamed_image(tmp_path):
    base = shutil.copytree(CONFIG / "kubernetes", tmp_path / "k") / "base" / "kustomization.yaml"
    text = base.read_text().replace("newName: savedserve", "newName: registry.example:5/a-b/serve")
    base.write_text(text.replace("0.1.0", "v7"))
    rendered = output_of(program("kubectl"), "kustomize", tmp_path / "k" / "gpu", env={})
    assert re.findall("image: (.*)", rendered) == ["registry.example:5/a-b/serve:v7-gpu"]
