"""What is in deploy/, checked without a cloud or a cluster."""

import json
import re
import runpy
import socket
import subprocess

import pytest
import typer.main
import yaml
from apache_beam.options.pipeline_options import PipelineOptions

from llp_core.errors import InputError
from llp_core.formats import FORMAT_VERSION
from pipelines.cli.app import app
from pipelines.config.load import load_config
from pipelines.execution.scratch import JobEnded, Scratch
from pipelines.runs.folder import open_run
from pipelines.stages.run import run_all, run_stage
from tests.pipelines.months import month_rows
from tests.pipelines.servers import ROOT

DEPLOY = ROOT / "deploy"
TEMPLATE = runpy.run_path(str(DEPLOY / "dataflow/template.py"))
METADATA = {
    one["name"]: one for one in json.loads((DEPLOY / "dataflow/metadata.json").read_text())["parameters"]
}
DRY_RUN = [
    *(
        "--runner=DataflowRunner",
        "--dry_run=True",
        "--no_auth",
        "--project=test-project",
        "--region=us-central1",
    ),
    *("--temp_location=gs://test-bucket/tmp", "--sdk_container_image=test-image", "--sdk_location=container"),
]


def parsed(arguments):
    """The parameters that genbags finds in a command line. What is left must be Beam's."""
    group = typer.main.get_command(app)
    name, *rest = [argument for argument in arguments if argument != "--log-format=json"]
    context = group.commands[name].make_context(name, rest)
    known = PipelineOptions([]).get_all_options()
    assert all(argument.removeprefix("--").partition("=")[0] in known for argument in context.args)
    return context.params


def manifests(name):
    return list(yaml.safe_load_all((DEPLOY / name).read_text()))


@pytest.fixture
def submitted(monkeypatch):
    """The Dataflow jobs that get built, while no name can be looked up and no connection made."""
    pytest.importorskip("google.cloud.dataflow_v1beta3", reason="Dataflow needs the gcp extra")
    from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner

    jobs, run = [], DataflowRunner.run_pipeline

    def recording(*arguments):
        result = run(*arguments)
        jobs.append(result.job)
        return result

    monkeypatch.setattr(DataflowRunner, "run_pipeline", recording)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *given, **_: pytest.fail(f"looked up {given}"))
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: pytest.fail(f"connected to {address}"))
    return jobs


@pytest.fixture
def config_file(tmp_path):
    month_rows(1).to_csv(tmp_path / "rows.csv", index=False)
    config = {"data": {"path": "rows.csv"}, "label": {"column": "sold"}, "bags": [{"keys": ["shop"]}]}
    config |= {"features": {"categorical": ["kind"]}, "train": {"method": "joint"}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    return tmp_path / "config.yaml"


def launch(**parameters):
    line = TEMPLATE["command_line"]([*(f"--{name}={value}" for name, value in parameters.items()), *DRY_RUN])
    assert line[-len(DRY_RUN) :] == DRY_RUN
    name, *rest = line
    typer.main.get_command(app).commands[name].main(rest, standalone_mode=False)


def steps_of(job):
    components = job.proto_pipeline.components
    assert all(b"test-image" in environment.payload for environment in components.environments.values())
    return {transform.unique_name for transform in components.transforms.values()}


def test_prepare_is_one_dataflow_job_that_solve_waits_for(submitted, config_file, tmp_path):
    launch(
        command="prepare", config=config_file, out=tmp_path / "run", set="seed=3 'features.numeric=[size]'"
    )
    [job] = submitted
    assert steps_of(job) >= {"store_block", "fit_encoding", "assemble_bags", "write_marker"}
    manifest = json.loads((tmp_path / "run/manifest.json").read_text())
    assert manifest["stages"] == {"prepare": {"state": "submitted"}}
    assert (manifest["config"]["seed"], manifest["config"]["features"]["numeric"]) == (3, ["size"])
    with pytest.raises(InputError, match="has not finished"):
        run_stage("solve", load_config(config_file), tmp_path / "run")


def test_a_templates_job_outlasts_solve_but_not_a_later_prepare(config_file, tmp_path):
    config, run = load_config(config_file), tmp_path / "run"
    with open_run(config, run) as held:
        held.manifest["stages"]["prepare"] = {"state": "submitted"}
        held.save()
    (scratch := Scratch.within(str(run))).permit()
    with pytest.raises(InputError, match="has not finished"):
        run_stage("solve", config, run)
    assert scratch.first_error() is None
    run_stage("prepare", config, run)
    with pytest.raises(JobEnded):
        scratch.first_error()


@pytest.mark.slow
def test_predict_is_one_dataflow_job(submitted, config_file, tmp_path):
    run_all(load_config(config_file), tmp_path / "run")
    launch(
        command="predict",
        model=tmp_path / "run",
        rows=tmp_path / "rows.csv",
        out=tmp_path / "s.csv",
        keep="shop kind",
    )
    [job] = submitted
    assert steps_of(job) >= {"score_rows", "gather_scores"}


def test_the_metadata_describes_the_templates_parameters():
    actions = TEMPLATE["parameters"]()._actions
    beams = PipelineOptions([]).get_all_options().keys()
    assert {name: not one.get("isOptional") for name, one in METADATA.items() if name not in beams} == {
        action.dest: action.required for action in actions
    }
    assert all(re.match(METADATA["command"]["regexes"][0], command) for command in TEMPLATE["NEEDS"])


def test_the_launch_script_sends_what_the_template_takes(tmp_path):
    (tmp_path / "gcloud").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "gcloud").chmod(0o755)
    environment = dict.fromkeys(["PROJECT", "REGION", "IMAGE", "STAGING"], "x") | {
        "PATH": f"{tmp_path}:/usr/bin:/bin"
    }
    given = ["config=gs://b/c.yaml", "out=gs://b/run", "set='bags.0.keys=[a, b]' seed=1"]
    sent = subprocess.check_output(
        [DEPLOY / "dataflow/launch.sh", "prepare", *given], env=environment, text=True
    )
    assert "--num-workers\n4\n" in sent
    parameters = sent.splitlines()[-1].removeprefix("^~^").split("~")
    assert {parameter.partition("=")[0] for parameter in parameters} <= METADATA.keys()
    found = parsed(TEMPLATE["command_line"]([f"--{parameter}" for parameter in parameters]))
    assert (found["config"], found["out"]) == ("gs://b/c.yaml", "gs://b/run")
    assert list(found["overrides"]) == ["bags.0.keys=[a, b]", "seed=1"]


def test_the_image_and_the_manifests_agree():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    pinned = dict(re.findall(r"^ARG (\w+)=(.+)", dockerfile, re.M))
    assert f"apache-beam>={pinned['BEAM_VERSION'].rpartition('.')[0]}," in (ROOT / "setup.py").read_text()
    assert f"FLINK_VERSION={pinned['FLINK_VERSION']}." in (DEPLOY / "flink/cluster.sh").read_text()
    copied = [
        name for line in re.findall(r"^COPY (?!--)(.+) \S+$", dockerfile, re.M) for name in line.split()
    ]
    assert all((ROOT / name).exists() for name in copied)
    assert set(copied) == set(re.findall(r"^!(.+)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M))

    session = manifests("flink/session.yaml")[0]["spec"]
    assert session["flinkVersion"] == f"v{pinned['FLINK_VERSION'].replace('.', '_')}"
    [submitter] = manifests("flink/job.yaml")[0]["spec"]["template"]["spec"]["containers"]
    assert session["taskManager"]["podTemplate"]["spec"]["containers"][1]["image"] == submitter["image"]
    assert f"--flink_version={pinned['FLINK_VERSION']}" in submitter["args"]
    assert parsed(submitter["args"])["out"] == "s3://my-bucket/runs/first"
    [retrainer] = manifests("schedule/cronjob.yaml")[0]["spec"]["jobTemplate"]["spec"]["template"]["spec"][
        "containers"
    ]
    assert parsed(retrainer["args"])["registry"] == "s3://my-bucket/registry"


def test_each_release_has_a_version_of_its_own_and_every_tag_names_it():
    [version] = re.findall(r'version="(.+)"', (ROOT / "setup.py").read_text())
    assert tuple(map(int, version.split(".")[:2])) >= (0, FORMAT_VERSION)  # a new format takes a new version
    assert version in (ROOT / "CHANGELOG.md").read_text()
    pages = (
        path
        for name in ("deploy", "docs")
        for path in (ROOT / name).rglob("*")
        if path.suffix in (".yaml", ".py", ".md")
    )
    tags = {tag for path in pages for tag in re.findall(r"/genbags:([\d.]*\d)", path.read_text())}
    assert tags == {version}, "run .ci/stamp"


def test_no_two_manifests_name_the_same_object():
    named = [
        (one["kind"], one["metadata"]["name"]) for path in DEPLOY.rglob("*.yaml") for one in manifests(path)
    ]
    assert len(set(named)) == len(named) > 10


def test_the_dask_job_reaches_its_cluster_and_no_other_pod_does():
    scheduler, service, workers, policy = manifests("dask/cluster.yaml")
    pods = [one["spec"]["template"] for one in (scheduler, workers, *manifests("dask/job.yaml"))]
    _, worker, driver = containers = [pod["spec"]["containers"][0] for pod in pods]
    address = f"tcp://{service['metadata']['name']}:{service['spec']['ports'][0]['port']}"
    assert address in worker["args"]
    assert f"--dask_client_address={address}" in driver["args"]
    assert len({container["image"] for container in containers}) == 1
    assert service["spec"]["selector"] == pods[0]["metadata"]["labels"]
    [[allowed]] = [rule["from"] for rule in policy["spec"]["ingress"]]
    assert allowed["podSelector"] == policy["spec"]["podSelector"]
    assert all(
        allowed["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items() for pod in pods
    )


def test_each_trainer_is_named_in_tf_config_and_no_other_pod_reaches_it():
    job, service, policy = manifests("trainers/job.yaml")
    pod, count = job["spec"]["template"], job["spec"]["completions"]
    [container], [rule] = pod["spec"]["containers"], policy["spec"]["ingress"]
    index, described = container["env"]
    found = json.loads(described["value"].replace(f"$({index['name']})", "1"))
    hosts = [f"{job['metadata']['name']}-{number}.{service['metadata']['name']}" for number in range(count)]
    assert found["cluster"]["worker"] == [f"{host}:{rule['ports'][0]['port']}" for host in hosts]
    assert (job["spec"]["parallelism"], pod["spec"]["subdomain"]) == (count, service["metadata"]["name"])
    assert rule["from"] == [{"podSelector": policy["spec"]["podSelector"]}]
    assert (
        policy["spec"]["podSelector"]["matchLabels"]
        == service["spec"]["selector"]
        == pod["metadata"]["labels"]
    )
    assert parsed(container["args"])["out"] == "s3://my-bucket/runs/first"
