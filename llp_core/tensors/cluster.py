"""A team of processes that `tf.distribute` connects, as the environment variable TF_CONFIG describes them."""

from __future__ import annotations

import numpy as np

from llp_core.arrays import Array
from llp_core.errors import InputError
from llp_core.team import Team
from llp_core.tensors.framework import tf

_TRAINING_JOBS = ("chief", "master", "worker")
"""All of them train, and the first one writes. Kubeflow calls its chief `master`."""
_EXAMPLE = '{"cluster": {"worker": ["one:2222", "two:2222"]}, "task": {"type": "worker", "index": 0}}'


class Cluster(Team):
    def __init__(self) -> None:
        """Waits until every member has started. It must come before any other use of TensorFlow."""
        resolvers = tf.distribute.cluster_resolver
        try:
            found = resolvers.TFConfigClusterResolver()
            jobs = found.cluster_spec().as_dict()
            members = [(job, task) for job in _TRAINING_JOBS for task in range(len(jobs.get(job, ())))]
            self.index, self.size = members.index((found.task_type, found.task_id)), len(members)
        except (ValueError, TypeError, AttributeError, KeyError):
            raise InputError(
                f"TF_CONFIG must list the workers, and name this process as one of them, as in {_EXAMPLE}."
            ) from None
        if self.size > 1:
            workers = tf.train.ClusterSpec({"worker": [jobs[job][task] for job, task in members]})
            # The sums are taken on the CPU, whatever devices a member has.
            on_cpu = resolvers.SimpleClusterResolver(
                workers, task_type="worker", task_id=self.index, num_accelerators={}
            )
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy(on_cpu)

    def sum(self, array: Array) -> Array:
        if self.size == 1:
            return array
        try:
            total = self._strategy.reduce("SUM", tf.convert_to_tensor(array), axis=None)
        except tf.errors.OpError as error:
            raise lost_worker(error) from None
        return total if tf.is_tensor(array) else np.array(total)


def lost_worker(error: Exception) -> OSError:
    return ConnectionError(
        "Another worker stopped or cannot be reached. Start the same command again on every machine, and "
        f"training goes on from the last checkpoint. TensorFlow says: {str(error).strip().splitlines()[-1]}"
    )
