"""The pairs that wait for a worker, grouped by reference so that each reference is decoded once."""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterable

from jaxpeaq.scoring.messages import Audio, Request


class RequestQueue:
    """Thread-safe. Groups leave in the order of their first rows."""

    def __init__(self) -> None:
        self._groups: OrderedDict[Audio, list[Request]] = OrderedDict()
        self._condition = threading.Condition()
        self.request_count = 0
        self.is_closed = False

    def put_requests(self, requests: Iterable[Request], *, is_urgent: bool = False) -> None:
        """Adds each of `requests` to its reference's group. With `is_urgent`, that group moves to the front."""
        with self._condition:
            for request in requests:
                self._groups.setdefault(request.pair[0], []).append(request)
                self.request_count += 1
                if is_urgent:
                    self._groups.move_to_end(request.pair[0], last=False)
            self._condition.notify_all()

    def take_requests(self, quota: int, worker_count: int, *, min_request_count: int = 1) -> list[Request]:
        """Removes requests one group at a time, without waiting.

        So that workers finish together, one stops at half of the remaining requests per worker. It never gets more
        than the remaining requests per worker, even if that splits a group.

        Args:
            quota: no further group is added once there are this many requests.
            worker_count: that take from this queue.
            min_request_count: a lower bound on both of the per-worker limits.

        Returns:
            The requests, which may be none.
        """
        requests: list[Request] = []
        with self._condition:
            max_count = max(math.ceil(self.request_count / worker_count), min_request_count)
            while self._groups and len(requests) < min(quota, max(max_count / 2, min_request_count)):
                reference, group = next(iter(self._groups.items()))
                if requests and len(requests) + len(group) > max_count:
                    break
                requests += group[:max_count]
                del group[:max_count]
                if not group:
                    del self._groups[reference]
            self.request_count -= len(requests)
        return requests

    def wait_for_requests(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._groups or self.is_closed)

    def close(self) -> None:
        with self._condition:
            self.is_closed = True
            self._condition.notify_all()
