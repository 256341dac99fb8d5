"""HTTP as proxies and load balancers speak it, from a server that follows a script."""

import asyncio
import gzip
import json
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

import aiohttp
import anyio
import pytest

from reconciler.kube.connection import Connection
from reconciler.kube.connection.timing import Timing
from reconciler.kube.errors import ApiError, Unreachable

OK = b"HTTP/1.1 200 OK\r\n"
FINE = OK + b"Content-Length: 4\r\n\r\nfine"
STREAM = OK + b"Transfer-Encoding: chunked\r\n\r\n"
HANG_UP, SILENCE = b"", None


@pytest.fixture
def scripted(tmp_path):
    """A reply is a list of writes. `HANG_UP` closes the socket. Yields a connection, and the heads by socket."""

    @asynccontextmanager
    async def serve(*replies, **timing):
        script, sockets, writers, tasks = list(replies), [], [], []

        async def answer(reader, writer):
            sockets.append(heads := [])
            writers.append(writer)
            tasks.append(asyncio.current_task())
            while line := await reader.readline():
                heads.append(line + await reader.readuntil(b"\r\n\r\n"))
                for part in script.pop(0):
                    if part == HANG_UP:
                        writer.close()
                        return
                    if part is not SILENCE:
                        writer.write(part)
                        await asyncio.sleep(0)

        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            cluster = {"server": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/prefix"}
            contexts = [{"name": "c", "context": {"cluster": "c"}}]
            config = {"current-context": "c", "contexts": contexts, "clusters": [{"name": "c", "cluster": cluster}]}
            (tmp_path / "config").write_text(json.dumps(config))
            async with Connection.open(tmp_path / "config", timing=Timing(**timing)) as connection:
                yield connection, sockets
            for writer in writers:
                writer.close()
            await asyncio.gather(*tasks, return_exceptions=True)

    return serve


def in_bytes(reply):
    return [bytes([each]) for each in reply]


ZIPPED = gzip.compress(b"fine")


async def test_requests_keep_the_servers_prefix_share_a_connection_and_take_gzip(scripted):
    zipped = OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s" % (len(ZIPPED), ZIPPED)
    async with scripted([zipped], [FINE]) as (connection, sockets):
        assert await connection.request("ask", "GET", "/api", {"q": "a b&c"}) == b"fine"
        assert await connection.request("ask", "GET", "/a%2Fb") == b"fine"
    [[first, second]] = sockets
    assert first.startswith(b"GET /prefix/api?q=a+b%26c HTTP/1.1\r\nHost: 127.0.0.1:")
    assert second.startswith(b"GET /prefix/a%2Fb HTTP/1.1\r\n")
    assert b"User-Agent: reconciler\r\n" in first


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ([FINE[:-1], HANG_UP], "disconnected"),
        ([STREAM + b"1\r\nf\r\n", HANG_UP], "disconnected"),
        ([b"SSH-2.0-OpenSSH\r\n"], "not HTTP"),
        ([OK + b"Content-Encoding: gzip\r\nContent-Length: 4\r\n\r\nfine"], "garbled"),
        ([OK, SILENCE], "timed out"),
    ],
)
async def test_a_broken_answer_is_an_error_and_the_next_request_is_unharmed(scripted, reply, cause):
    async with scripted(reply, [FINE], request=1 if SILENCE in reply else 30) as (connection, _):
        with pytest.raises(Unreachable, match=cause):
            await connection.request("ask", "GET", "/api")
        assert await connection.request("ask", "GET", "/api") == b"fine"


@pytest.mark.parametrize("write", ["DELETE", "PUT", "PATCH", "POST"])
async def test_when_a_reused_connection_is_closed_a_read_is_sent_again_and_a_write_is_not(scripted, write):
    async with scripted([FINE], [HANG_UP], [FINE], [HANG_UP], [FINE]) as (connection, sockets):
        tries = []
        for _ in range(2):
            assert await connection.request("ask", "GET", "/api", before_send=lambda: tries.append(1)) == b"fine"
        with pytest.raises(Unreachable, match="disconnected"):
            await connection.request("write", write, "/api", body=b"")
    assert [head.split()[0].decode() for heads in sockets for head in heads] == ["GET", "GET", "GET", write]
    assert len(tries) == 3


async def test_before_send_runs_once_connected_and_stops_the_request(scripted, monkeypatch):
    connect, connected = aiohttp.TCPConnector.connect, []

    async def noted(*arguments, **options):
        connected.append(await connect(*arguments, **options))
        return connected[-1]

    def refuse():
        raise LookupError(len(connected))

    monkeypatch.setattr(aiohttp.TCPConnector, "connect", noted)
    async with scripted([FINE]) as (connection, sockets):
        with pytest.raises(LookupError, match="1"):
            await connection.request("write", "PUT", "/stopped", body=b"{}", before_send=refuse)
        await connection.request("ask", "GET", "/api")
    assert [head.split()[1] for heads in sockets for head in heads] == [b"/prefix/api"]


def answer(code, retry_after=None):
    header = b"" if retry_after is None else b"Retry-After: %d\r\n" % retry_after
    return [b"HTTP/1.1 %d No\r\n%sContent-Length: 0\r\n\r\n" % (code, header)]


async def test_retry_after_is_followed_ten_times_and_each_send_is_checked(scripted):
    busy, checks = [answer(code, 0) for code in (429, 500, 503, 504, 429)] * 2, []
    async with scripted(*busy, [FINE], *[answer(429, 0)] * 11) as (connection, _):
        assert await connection.request("write", "PUT", "/api", before_send=lambda: checks.append(1)) == b"fine"
        assert len(checks) == 11
        with pytest.raises(ApiError) as failure:
            await connection.request("write", "PUT", "/api")
        assert failure.value.refused


@pytest.mark.parametrize(
    ("path", "reply"),
    [("/api", answer(503)), ("/api", answer(403, 0)), ("/api", answer(429, 60)), ("/pod/eviction", answer(429, 0))],
    ids=["not asked to", "not a busy server", "past the deadline", "a disruption budget"],
)
async def test_some_answers_are_raised_at_once(scripted, path, reply):
    async with scripted(reply, [FINE]) as (connection, _):
        with anyio.fail_after(30), pytest.raises(ApiError):
            await connection.request("write", "POST", path)


@pytest.mark.parametrize("code", [404, 409, 429, 500])
async def test_a_refusal_after_a_write_that_may_have_landed_is_not_reported_as_one(scripted, code):
    async with scripted(*[answer(504, 0), answer(code)] * 2) as (connection, _):
        with pytest.raises(Unreachable, match="may have taken effect: HTTP 504"):
            await connection.request("write", "POST", "/api")
        with pytest.raises(ApiError, match=str(code)):
            await connection.request("ask", "GET", "/api")


async def test_a_redirect_is_not_followed(scripted):
    moved = b"HTTP/1.1 307 Moved\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n"
    async with scripted([moved], [FINE]) as (connection, _):
        with pytest.raises(ApiError, match="HTTP 307"):
            await connection.request("write", "POST", "/api", body=b"")


async def test_open_streams_leave_room_for_requests(scripted):
    async with scripted(*[[STREAM]] * 101, [FINE]) as (connection, _), AsyncExitStack() as streams, asyncio.timeout(30):
        for _ in range(101):
            await anext(await streams.enter_async_context(aclosing(connection.lines("watch", "/", {}, {}))))
        assert await connection.request("ask", "GET", "/api") == b"fine"


@pytest.mark.parametrize(("ending", "cause"), [(SILENCE, "timed out"), (HANG_UP, "disconnected")])
async def test_a_stream_that_breaks_is_an_error(scripted, ending, cause):
    async with scripted([STREAM, ending], stream_silence=0.2 if ending is SILENCE else 90) as (connection, _):
        with pytest.raises(Unreachable, match=cause):
            async for _ in connection.lines("watch", "/", {}, {}):
                pass


async def test_the_answer_to_a_cancelled_request_is_never_given_to_the_next(scripted):
    async with scripted([OK + b"Content-Length: 5\r\n\r\nst"], [FINE]) as (connection, sockets):
        abandoned = asyncio.create_task(connection.request("ask", "GET", "/first"))
        while not any(sockets):
            await asyncio.sleep(0)
        abandoned.cancel()
        await asyncio.wait([abandoned])
        assert await connection.request("ask", "GET", "/second") == b"fine"
    assert len(sockets) == 2


async def test_a_stream_gives_whole_lines_however_they_were_split(scripted):
    reply = STREAM + b"3\r\na\nb\r\n5\r\nb\ncc\n\r\n0\r\n\r\n"
    async with scripted(in_bytes(reply)) as (connection, _), aclosing(connection.lines("watch", "/", {}, {})) as lines:
        assert [line async for line in lines] == [b"", b"a\n", b"bb\n", b"cc\n"]


async def test_text_cannot_add_a_header_or_a_request(scripted):
    async with scripted() as (connection, sockets):
        with pytest.raises(ValueError, match="encoded path"):
            await connection.request("ask", "GET", "/api HTTP/1.1\r\nX: y")
        with pytest.raises(ValueError, match=r"(?i)control character|newline"):
            await connection.request("ask", "GET", "/api", headers={"Accept": "a\r\nX: y"})
    assert not any(sockets)


async def test_a_connection_apart_waits_for_no_other_request(scripted):
    async with scripted(*[[SILENCE]] * 100, [FINE]) as (connection, sockets), anyio.create_task_group() as tasks:
        for _ in range(101):
            tasks.start_soon(connection.request, "ask", "GET", "/slow")
        while sum(map(len, sockets)) < 100:
            await anyio.sleep(0.01)
        assert await connection.apart().request("ask", "GET", "/lease") == b"fine"
        tasks.cancel_scope.cancel()
