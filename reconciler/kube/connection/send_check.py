"""A check that comes after a request's last wait, so that a write which was held up cannot outlast a Lease."""

from collections.abc import Callable
from contextvars import ContextVar


class SendCheck:
    """A `with` block around a request. If `before_send` raises, nothing is sent, and the block raises that error."""

    __slots__ = ("_before_send", "_refusal", "_token")

    def __init__(self, before_send: Callable[[], None] | None) -> None:
        self._before_send = before_send
        self._refusal: Exception | None = None

    def __enter__(self) -> None:
        self._token = _ACTIVE.set(self)

    def __exit__(self, _: object, error: BaseException | None, trace: object) -> None:
        _ACTIVE.reset(self._token)
        # aiohttp reports a refused body as a broken connection, in words that can quote a proxy's password.
        if self._refusal and isinstance(error, Exception):
            raise self._refusal from None

    def run(self) -> None:
        try:
            if self._before_send:
                self._before_send()
        except Exception as error:
            self._refusal = error
            raise


_ACTIVE = ContextVar[SendCheck | None]("send_check", default=None)


async def run_check(*_: object) -> None:
    """For aiohttp's hooks on headers and on chunks, which despite their names come before the write.

    Both are needed: before Python 3.12, a request with a body waits for a turn of the event loop between them.
    """
    if check := _ACTIVE.get():
        check.run()
