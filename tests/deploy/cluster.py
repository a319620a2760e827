"""A real Kubernetes control plane on loopback, and a stand-in for its node."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.folders import ROOT
from tests.pipelines.months import month_rows
from tests.pipelines.servers import free_ports, installed, server, wait_for

TOKEN = "for-this-test-alone"


def program(name):
    return installed(f"kubernetes-*/bin/{name}")


@dataclass(frozen=True)
class Cluster:
    folder: Path

    @property
    def kubeconfig(self):
        return self.folder / "kubeconfig"

    def kubectl(self, *arguments, given=(), check=True):
        """`given` are objects for `-f -`."""
        command = [program("kubectl"), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache"]
        done = subprocess.run(
            [*command, *arguments], input=yaml.safe_dump_all(given), capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done

    def get(self, namespace, kind):
        return json.loads(self.kubectl("get", kind, "-n", namespace, "-o", "json").stdout)["items"]

    def restricted_namespace(self, name):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        created = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        self.kubectl("create", "-f", "-", given=[created])
        wait_for(lambda: self.get(name, "serviceaccounts"))
        return name


@contextmanager
def control_plane(folder):
    """etcd, the API server and the controllers. Every client is given the server's address."""
    clients, peers, port = free_ports(3)
    etcd, key, found = f"http://127.0.0.1:{clients}", folder / "accounts.key", Cluster(folder)
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{TOKEN},admin,admin,system:masters\n")
    place = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": place}],
        "users": [{"name": "test", "user": {"token": TOKEN}}],
        "contexts": [
            {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "airflow"}}
        ],
        "current-context": "test",
    }
    found.kubeconfig.write_text(yaml.safe_dump(config))
    store = [
        *(program("etcd"), f"--data-dir={folder}/etcd", "--unsafe-no-fsync"),
        *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
        f"--listen-peer-urls=http://127.0.0.1:{peers}",
    ]
    api = [
        *(program("kube-apiserver"), f"--etcd-servers={etcd}", f"--cert-dir={folder}/certificates"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
        *(f"--token-auth-file={folder}/tokens.csv", "--service-account-issuer=https://127.0.0.1"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
    ]
    controllers = [
        *(program("kube-controller-manager"), f"--kubeconfig={found.kubeconfig}", "--leader-elect=false"),
        *("--secure-port=0", "--controllers=serviceaccount,job,deployment,replicaset"),
    ]
    with ExitStack() as stack:
        stack.enter_context(server(store, clients, folder / "etcd.log"))
        stack.enter_context(server(api, port, folder / "api.log"))
        wait_for(lambda: not found.kubectl("get", "--raw=/readyz", check=False).returncode)
        log = stack.enter_context((folder / "controllers.log").open("w"))
        manager = subprocess.Popen(controllers, stdout=log, stderr=log)
        stack.callback(manager.wait)
        stack.callback(manager.kill)
        yield found


@dataclass
class Node:
    """Runs each pending pod's `genbags` command as a process, with a folder in place of the bucket."""

    cluster: Cluster
    namespace: str
    bucket: Path
    after_each: object = None
    """Called with the pods that have run, before the last one's end is reported."""
    ran: list = field(default_factory=list)
    """For each pod: its spec, its exit status, and what it wrote."""

    def run_pending(self):
        seen = {pod["metadata"]["uid"] for pod, _, _ in self.ran}
        for pod in self.cluster.get(self.namespace, "pods"):
            if pod["metadata"]["uid"] not in seen:
                self._run(pod)

    def _run(self, pod):
        [container] = pod["spec"]["containers"]
        assert container["command"] == ["genbags"]
        arguments = [one.replace("s3://my-bucket", str(self.bucket)) for one in container["args"]]
        done = subprocess.run(
            [sys.executable, "-m", "pipelines", *arguments], cwd=ROOT, capture_output=True, text=True
        )
        self.ran.append((pod, done.returncode, done.stderr))
        if self.after_each:
            self.after_each(self.ran)
        now = pod["metadata"]["creationTimestamp"]
        ended = {"exitCode": done.returncode, "startedAt": now, "finishedAt": now}
        described = {"name": container["name"], "image": container["image"], "imageID": "", "ready": False}
        status = {
            "phase": "Failed" if done.returncode else "Succeeded",
            "containerStatuses": [described | {"restartCount": 0, "state": {"terminated": ended}}],
        }
        patch = "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
        self.cluster.kubectl("patch", "pod", pod["metadata"]["name"], "-n", self.namespace, *patch)

    def run_until(self, condition, seconds=600):
        return wait_for(lambda: self.run_pending() or time.sleep(0.5) or condition(), seconds)


def write_day(bucket, day, arrived=1.0):
    """Every day has the same rows and labels, so that only `arrived` can move the gate."""
    table = month_rows(1, rows=9000, shops=300)
    sold = table.sold * (table.index % 10 < 10 * arrived)
    for name, part in {
        "rows": table.drop(columns="sold"),
        "sold": sold.groupby(table.shop).sum().reset_index(),
    }.items():
        (bucket / name).mkdir(exist_ok=True)
        part.rename(columns={0: "sold"}).to_csv(bucket / name / f"{day}.csv", index=False)
