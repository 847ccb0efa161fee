"""Works out which rank and which host each clue is about."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

from msgspec import structs

from monitor.model.clues import Clue, Sign

_T = TypeVar("_T")
_OF_A_LAUNCHER = (Sign.TOLD_TO_STOP, Sign.FORCED_TO_STOP, Sign.EXITED)


def only(values: Iterable[_T | None]) -> _T | None:
    """The one value that is given, or None if they disagree."""
    known = set(values) - {None}
    return known.pop() if len(known) == 1 else None


class Processes:
    """The job's layout, as far as its clues show it. Where they disagree, nothing is known."""

    def __init__(self, clues: Sequence[Clue]) -> None:
        stated = max((clue.world_size or 0 for clue in clues), default=0)
        # NCCL numbers the ranks of each smaller group from 0 again.
        clues = [clue for clue in clues if clue.world_size in (None, stated)]
        self.hosts = {clue.host for clue in clues if clue.host}
        self._ranks: defaultdict[Hashable, set[int]] = defaultdict(set)
        self._hosts: defaultdict[Hashable, set[str]] = defaultdict(set)
        for clue in clues:
            self._learn(clue)
        launched = [c for c in clues if c.sign in _OF_A_LAUNCHER]
        self._learn_nodes(launched)
        self.has_launcher = bool(launched) or any(c.local_rank is not None for c in clues)
        self._tasks_are_ranks = not self.has_launcher and self._has_a_task_a_gpu(clues)
        self._file_ranks = self._ranks_of_files(clues, stated)
        self.clues = [self._identify(clue) for clue in clues]
        highest = max((clue.rank or 0 for clue in self.clues), default=0)
        workers = len({clue.pid for clue in launched} - {None})
        self.count = max(stated, highest + 1, workers)
        """There are at least so many ranks."""

    def host_of(self, rank: int | None) -> str | None:
        return only(self._hosts["rank", rank])

    def host_at(self, address: str) -> str:
        return only(self._hosts["address", address]) or address

    def _learn(self, clue: Clue) -> None:
        if clue.rank is not None and clue.sign is not Sign.ABSENT:
            for name in (("pid", clue.pid), ("gpu", clue.gpu)):
                for place in (None, clue.host, (clue.source_id, clue.task)):
                    self._ranks[*name, place].add(clue.rank)
            if clue.local_rank is not None:
                for node in (None, clue.host, ("file", clue.source_id), ("task", clue.task)):
                    self._ranks["first", node].add(clue.rank - clue.local_rank)
        if clue.host:
            address = clue.address if clue.sign is Sign.STARTED else None
            for key in (("rank", clue.rank), ("task", clue.task), ("address", address)):
                if key[1] is not None:
                    self._hosts[key].add(clue.host)

    def _learn_nodes(self, launched: list[Clue]) -> None:
        """A node's ranks are consecutive, so one entry of torchrun's table places its fellows."""
        by_launcher = defaultdict(list)
        for clue in launched:
            by_launcher[clue.source_id, clue.task].append(clue)
        for clues in by_launcher.values():
            # Each torchrun reports one exit ahead of its table.
            is_alone = sum(c.local_rank is not None and c.rank is None for c in clues) == 1
            workers = len({clue.pid for clue in clues} - {None}) if is_alone else 0
            for clue in clues:
                if clue.host and clue.rank is not None and clue.local_rank is not None:
                    first = clue.rank - clue.local_rank
                    for local in range(min(max(workers, clue.local_rank), 256)):
                        self._hosts["rank", first + local].add(clue.host)

    def _has_a_task_a_gpu(self, clues: Sequence[Clue]) -> bool:
        """With one task on each node, that task may well have started the node's ranks."""
        tasks = {(clue.host, clue.task) for clue in clues if clue.host and clue.task is not None}
        agree = {clue.task == clue.rank for clue in clues if clue.task and clue.rank is not None}
        is_shared = any(count > 1 for count in Counter(host for host, _ in tasks).values())
        agree |= {host == self.host_of(task) for host, task in tasks if task and self.host_of(task)}
        return False not in agree and (is_shared or True in agree)

    def _ranks_of_files(self, clues: Sequence[Clue], stated: int) -> dict[int, int]:
        """A file is one rank's if it names no other, and each of the ranks has such a file."""
        named, shared = defaultdict(set), set()
        for clue in clues:
            if clue.sign in _OF_A_LAUNCHER:
                shared.add(clue.source_id)
            elif clue.rank is not None and clue.sign is not Sign.ABSENT:
                named[clue.source_id].add(clue.rank)
        ranks = {file: min(each) for file, each in named.items() if len(each) == 1}
        distinct = set(ranks.values())
        if distinct != set(range(max(stated, len(distinct), 2))):
            return {}
        return {file: rank for file, rank in ranks.items() if file not in shared}

    def _identify(self, clue: Clue) -> Clue:
        host = clue.host or only(self._hosts["task", clue.task])
        rank = self._rank_of(clue, host) if clue.rank is None else clue.rank
        return structs.replace(clue, rank=rank, host=host or self.host_of(rank))

    def _rank_of(self, clue: Clue, host: str | None) -> int | None:
        for kind, name in (("pid", clue.pid), ("gpu", clue.gpu)):
            # Containers give the same process ids on every node.
            nearby = self._ranks[kind, name, host or (clue.source_id, clue.task)]
            ranks = nearby if nearby or host else self._ranks[kind, name, None]
            if name is not None and len(ranks) == 1:
                return min(ranks)
        if clue.local_rank is not None:
            first = self._first_rank(clue, host)
            return None if first is None else first + clue.local_rank
        if clue.task is not None:
            return clue.task if self._tasks_are_ranks else None
        return None if clue.sign in _OF_A_LAUNCHER else self._file_ranks.get(clue.source_id)

    def _first_rank(self, clue: Clue, host: str | None) -> int | None:
        """The rank whose local rank is 0, on the node that this clue is from."""
        place = host or (("file", clue.source_id) if clue.task is None else ("task", clue.task))
        if firsts := self._ranks["first", place]:
            return only(firsts)
        has_other_nodes = len(self.hosts) > 1 or clue.task or self._ranks["first", None]
        return None if has_other_nodes else 0
