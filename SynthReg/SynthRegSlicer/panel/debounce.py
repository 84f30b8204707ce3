"""Coalesces a burst of VTK events into one callback, which runs when control returns to the event loop."""

from collections.abc import Callable, Iterable
from typing import Any

import qt

_DELAY_MS = 10


class Debouncer:
    def __init__(self, callback: Callable[[], None]) -> None:
        self._observers: list[tuple[Any, int]] = []
        self.timer = qt.QTimer()
        self.timer.setSingleShot(True)
        self.timer.connect("timeout()", callback)

    def set_observers(
        self, subjects: Iterable[tuple[Any, Iterable[int]]], is_suppressed: Callable[[], bool] = bool
    ) -> None:
        """Replace all observers with those for the (object, events) `subjects`. Skip events while `is_suppressed()`."""

        def handle_event(*_: Any) -> None:
            if not is_suppressed():
                self.schedule_callback()

        for subject, tag in self._observers:
            subject.RemoveObserver(tag)
        self._observers = [
            (subject, subject.AddObserver(event, handle_event))
            for subject, events in subjects
            if subject is not None
            for event in events
        ]

    def schedule_callback(self) -> None:
        if not self.timer.isActive():
            self.timer.start(_DELAY_MS)
