"""Changes a tracker's state when its run is copied to another database."""

from collections.abc import Mapping

from monitor.tracking.state import TrackerState


def renumber_sources(state: TrackerState, ids: Mapping[int, int]) -> None:
    def new(source_id: int | None) -> int | None:
        return None if source_id is None else ids.get(source_id, source_id)

    for file in state.files.values():
        file.source_id = ids.get(file.source_id, file.source_id)
    state.files = {file.source_id: file for file in state.files.values()}
    state.pace.source_id = new(state.pace.source_id)
    for notes in state.attempts:
        notes.progress_source = new(notes.progress_source)
        notes.doubtful_bar_source = new(notes.doubtful_bar_source)
        notes.stepless_nan_source = new(notes.stepless_nan_source)
        notes.metric_sources = {name: ids.get(i, i) for name, i in notes.metric_sources.items()}
        notes.ending.failure_source = new(notes.ending.failure_source)
        notes.ending.finish_source = new(notes.ending.finish_source)
