"""The recipe of docs/serving.md, with MLflow's real server."""

import json
import os
import re
import shlex
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from pipelines.stages.predict import predict
from pipelines.stages.run import run_all
from tests.docs.pages import read_page
from tests.folders import ROOT
from tests.pipelines.months import month_rows, shop_config
from tests.pipelines.running import saved
from tests.pipelines.servers import DEPLOYED, free_ports, wait_for

pytestmark = DEPLOYED


def test_mlflow_serves_the_scores_of_predict(tmp_path):
    save, serve, post = re.findall(r"```\w+\n(.*?)```", read_page("serving.md"), re.DOTALL)
    run_all(shop_config(saved(month_rows(1), tmp_path / "rows.csv")), tmp_path / "runs/first")
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    environment = os.environ | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    subprocess.run([sys.executable, "-c", save], cwd=tmp_path, env=environment, check=True)
    [port], log = free_ports(1), tmp_path / "log"
    address, body = (shlex.split(post.replace("5000", str(port)))[place] for place in (1, -1))
    with log.open("w") as output:
        command = shlex.split(serve.replace("5000", str(port)))
        server = psutil.Popen(command, cwd=tmp_path, env=environment, stdout=output, stderr=output)
    try:
        wait_for(lambda: "Uvicorn running" in log.read_text() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        request = urllib.request.Request(address, body.encode(), {"Content-Type": "application/json"})
        answer = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))
    finally:
        for process in (*server.children(recursive=True), server) if server.poll() is None else ():
            process.kill()
        server.wait()

    rows = saved(pd.DataFrame(json.loads(body)["dataframe_records"]), tmp_path / "new.csv")
    predict(tmp_path / "runs/first", rows, tmp_path / "scores.csv")
    np.testing.assert_allclose(
        pd.DataFrame(answer["predictions"]), pd.read_csv(tmp_path / "scores.csv"), atol=1e-6
    )
