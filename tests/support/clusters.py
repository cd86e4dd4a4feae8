"""A stand-in for a cluster, which needs no Java."""

import pickle

from pyspark import cloudpickle


class Cluster:
    """An engine that counts as a cluster. It runs each task here, pickled, through ``attempt``."""

    name, parallelism, is_in_task = "spark", 2, False

    def attempt(self, function, item):
        return function(item)

    def map(self, function, items):
        for item in items:
            self.is_in_task = True
            try:
                result = self.attempt(*pickle.loads(cloudpickle.dumps((function, item))))
            finally:
                self.is_in_task = False
            yield pickle.loads(cloudpickle.dumps(result))

    def map_python(self, function, items, count):
        return self.map(function, items)
