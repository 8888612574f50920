"""The Ray actors of one vector env."""

import atexit
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from supersuit_next._backends.protocol import Answer, Backend, Progress, split, worker_error
from supersuit_next._backends.ray.cluster import Session, join, make_plan
from supersuit_next._backends.ray.handle import ActorHandle, Ref
from supersuit_next._backends.wire import CallerEnd
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.errors import WorkerError
from supersuit_next._core.layout import Layout
from supersuit_next._shard.commands import Command

_EXIT_GRACE = 2.0  # seconds for actors to exit by themselves
_AT_ONCE = 1024  # actors asked for and not yet started, so that an absurd count fails in time


class Actors(Backend):
    """An actor for each shard. See `Backend` for what the methods promise.

    Args:
        step_timeout: `progress` costs a call, so it looks only at commands that are older.
    """

    def __init__(
        self,
        num_copies: int,
        num_workers: int,
        ray_options: Mapping[str, Any] | None,
        step_timeout: float | None,
    ) -> None:
        self.shards = split(num_copies, num_workers)
        self._wire = CallerEnd(self.shards)
        self._step_timeout = step_timeout
        self._owner = os.getpid()
        join()
        self._session = Session()
        self._plan = make_plan(ray_options, self._session.actor_class)
        self._actors = self._start(self.shards)
        atexit.register(self.close)  # after Ray's own handler, so that it runs before it

    def allocate(self, layout: Layout) -> Buffers:
        self._wire.buffers = Buffers(layout)
        return self._wire.buffers

    def send(self, shard: int, command: Command) -> None:
        payload = self._wire.encode(shard, command)
        self._connected()
        self._actors[shard].send(payload)

    def receive(self, timeout: float) -> list[tuple[int, Answer]]:
        self._connected()
        owing = [(shard, actor) for shard, actor in enumerate(self._actors) if actor.owed]
        dead = [(shard, _exit_error(actor)) for shard, actor in owing if actor.gone]
        if dead or not owing:
            return list(dead)
        results = self._fetch([actor for _, actor in owing], timeout)
        answers: list[tuple[int, Answer]] = []
        for shard, actor in owing:
            while actor.owed and actor.owed[0] in results:
                result = results[actor.owed[0]]
                if isinstance(result, Exception):
                    # It may only be out of reach, but a reply that is lost cannot be made up.
                    actor.kill(f"died or was lost. Ray says:\n\n{result}")
                    answers.append((shard, _exit_error(actor)))
                    break
                actor.take()
                parts = (result,) if isinstance(result, bytes) else result
                answers.append((shard, self._wire.decode(shard, *parts)))
        return answers

    def progress(self, shard: int) -> Progress | None:
        actor = self._actors[shard]
        if self._step_timeout is None or not self._connected() or actor.gone or not actor.owed:
            return None
        return actor.progress(self._step_timeout)

    def forget(self) -> None:
        for actor in self._actors:
            actor.forget()

    def interrupt(self, shard: int) -> None:
        if self._connected() and not self._actors[shard].gone:
            self._actors[shard].interrupt()

    def kill(self, shard: int) -> None:
        self._actors[shard].forget()
        self._actors[shard].kill()

    def replace(self, shard: int) -> None:
        self.kill(shard)
        if not self._connected():
            self._session = Session()
        # Until Ray has noticed that a node is lost, it may put the new actor on that very node.
        deadline = time.monotonic() + self._plan.start_timeout
        while True:
            try:
                (self._actors[shard],) = self._start([self.shards[shard]])
                return
            except WorkerError:
                if time.monotonic() >= deadline:
                    raise

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._owner != os.getpid():
            return
        try:
            self._connected()
            exits = {actor.ask_to_exit(): actor for actor in self._actors if not actor.gone}
            if exits:
                wait = self._session.ray.wait
                for ref in wait(list(exits), num_returns=len(exits), timeout=_EXIT_GRACE)[0]:
                    exits[ref].gone = "has exited"
        finally:
            for actor in self._actors:
                actor.kill()
            self._wire.buffers = None

    def _connected(self) -> bool:
        """Whether Ray may be called. If not, all the actors count as gone."""
        if self._session.alive:
            return True
        for actor in self._actors:
            actor.kill("ended with ray.shutdown(). Call ray.init() again, or close() this first.")
        return False

    def _fetch(self, actors: Sequence[ActorHandle], timeout: float) -> dict[Ref, Any]:
        """Wait for any actor's oldest reply, then get all that have come, or Ray's errors."""
        ray = self._session.ray
        ready, _ = ray.wait([actor.owed[0] for actor in actors], timeout=timeout)
        refs = [ref for actor in actors for ref in actor.owed]
        if ready and len(refs) > 1:
            ready, _ = ray.wait(refs, num_returns=len(refs), timeout=0)
        try:
            return dict(zip(ready, ray.get(ready), strict=True)) if ready else {}
        except ray.exceptions.RayError:
            return {ref: self._result_or_error(ref) for ref in ready}

    def _result_or_error(self, ref: Ref) -> Any:
        try:
            return self._session.ray.get(ref)
        except self._session.ray.exceptions.RayError as error:
            return error

    def _start(self, shards: Sequence[range]) -> list[ActorHandle]:
        """Start an actor for each, or none. The wait ends when none has started for too long."""
        actors: list[ActorHandle] = []
        try:
            waiting: dict[Ref, ActorHandle] = {}
            deadline = time.monotonic() + self._plan.start_timeout
            while waiting or len(actors) < len(shards):
                for copies in shards[len(actors) : len(actors) + _AT_ONCE - len(waiting)]:
                    actors.append(ActorHandle(self._session, self._plan, copies))
                    waiting[actors[-1].starting] = actors[-1]
                left = deadline - time.monotonic()
                if left <= 0:
                    unplaced = [actor.copies for actor in waiting.values()]
                    raise self._no_room([*unplaced, *shards[len(actors) :]])
                for ref in self._session.ray.wait(list(waiting), timeout=min(left, 1.0))[0]:
                    waiting.pop(ref).finish_start()
                    deadline = time.monotonic() + self._plan.start_timeout
        except BaseException:
            for actor in actors:
                actor.kill()
            raise
        return actors

    def _no_room(self, unplaced: Sequence[range]) -> WorkerError:
        ray, options = self._session.ray, self._plan.options
        needs = {"CPU": options["num_cpus"], "GPU": options.get("num_gpus")}
        needs |= {"memory": options.get("memory"), **(options.get("resources") or {})}
        total, free = ray.cluster_resources(), ray.available_resources()
        amounts = [
            f"{need:g} {name} (the cluster has {total.get(name, 0):g}, with "
            f"{free.get(name, 0):g} free)"
            for name, need in needs.items()
            if need
        ]
        message = (
            f"Ray did not start {len(unplaced)} of the {len(self.shards)} actors within "
            f"{self._plan.start_timeout:g} seconds. Each needs "
            f"{' and '.join(amounts) or 'no resources'}. Use fewer workers, ask for less or loosen "
            "the placement in ray_options, or add nodes. If nodes or a runtime_env are only slow "
            'to come up, raise ray_options["start_timeout"].'
        )
        return worker_error([copy for own in unplaced for copy in own], message)


def _exit_error(actor: ActorHandle) -> WorkerError:
    """The answer to all that a dead actor owes."""
    actor.owed.clear()
    return actor.error(str(actor.gone))
