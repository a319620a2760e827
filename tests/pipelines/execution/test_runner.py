import threading

import grpc

from pipelines.execution.runner import ignore_lost_connections


def test_a_thread_that_loses_its_job_server_is_silent_and_any_other_fault_is_reported(monkeypatch):
    reported = []
    monkeypatch.setattr(threading, "excepthook", lambda fault: reported.append(fault.exc_type))
    ignore_lost_connections.__wrapped__()

    def fail(kind):
        raise kind

    for kind in (grpc.RpcError, KeyError):
        (thread := threading.Thread(target=fail, args=(kind,))).start()
        thread.join()
    assert reported == [KeyError]
