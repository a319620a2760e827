"""Runs the shipped DAG under Airflow's Python, once for each line of JSON on standard input."""

import json
import runpy
import sys
from datetime import datetime, timedelta
from pathlib import Path

from airflow.timetables.base import TimeRestriction

if __name__ == "__main__":
    dag, answers = runpy.run_path(sys.argv[1])["dag"], Path(sys.argv[2])
    dag.tasks[0].retry_delay = timedelta(seconds=1)
    since = TimeRestriction(dag.start_date, None, True)
    first = dag.timetable.next_dagrun_info(last_automated_data_interval=None, restriction=since)
    found = [[dag.max_active_runs, str(first.data_interval.start.date()), str(first.run_after.date())]]
    for order in map(json.loads, sys.stdin):
        moment = datetime.fromisoformat(order["at"])
        run = dag.test(moment, None if order.get("by_hand") else moment, order.get("params"))
        [task] = run.get_task_instances()
        found.append(str(task.state))
        answers.with_suffix(".new").write_text(json.dumps(found))
        answers.with_suffix(".new").replace(answers)
