"""A session whose credentials are current. The library loads them only once, so a change means a new session.

Guarantees: at most one refresh runs at a time, and everyone who needs it shares it. No request waits for a refresh
while the old credential is good. A refresh that fails changes nothing. An old session stays open while it is in use.
Caveats: a refresh is a task of its own, so that a caller's deadline cannot end it for the others. It is in no task
group, because pytest enters and leaves an async fixture in different tasks; `aclose` ends it.
"""

import asyncio
import copy
import math
from time import monotonic

import anyio
import structlog

from reconciler.kube.connection.kubeconfig import Fields, Profile, flatten
from reconciler.kube.connection.plugins import Plugin
from reconciler.kube.connection.session import Session
from reconciler.kube.connection.timing import Timing
from reconciler.kube.errors import ConfigurationError

_RETRY_PERIOD = 5.0
_LONGEST_HEAD_START = 120.0

log = structlog.get_logger()


class Credentials:
    session: Session

    def __init__(self, profile: Profile, agent: str, timing: Timing) -> None:
        self.profile, self.timing, self._agent = profile, timing, agent
        self._open: list[Session] = []
        self._refreshing: asyncio.Task[str] | None = None
        self._loaded: Fields = {}
        """The flattened profile behind `session`."""
        self._issued: Fields = {}
        """What a plugin or an auth-provider has added to `_loaded`."""
        self._reissue_at = self._expires_at = math.inf
        self._refresh_at = self._plugin_rests_until = -math.inf

    async def load(self) -> None:
        if failure := await self._refresh(self.profile, rejected=False):
            raise ConfigurationError(failure)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            if self._refreshing:
                self._refreshing.cancel()
                await asyncio.wait([self._refreshing])
            for session in self._open:
                await session.api_client.close()

    async def freshen(self) -> None:
        """Start a refresh if one is due, and wait for it only if the credential has expired."""
        if monotonic() >= self._expires_at:
            await self.reread()
        elif monotonic() >= self._refresh_at:
            self._start(rejected=False)

    async def reread(self, *, rejected: bool = False) -> None:
        if failure := await asyncio.shield(self._start(rejected=rejected)):
            raise ConfigurationError(failure)

    async def replace(self, rejected: Session) -> None:
        # A routine refresh that is under way may find nothing new. The next one then asks the plugin too.
        while self.session is rejected:
            await self.reread(rejected=True)

    def _start(self, *, rejected: bool) -> asyncio.Task[str]:
        async def refresh() -> str:
            for retired in [each for each in self._open if each is not self.session and not each.in_flight]:
                await retired.api_client.close()
                self._open.remove(retired)
            if failure := await self._refresh(self.profile.reread(), rejected=rejected):
                log.warning("credentials not refreshed", error=failure)
            return failure

        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(refresh())
        return self._refreshing

    async def _refresh(self, profile: Profile, *, rejected: bool) -> str:
        """Returns why it failed, if it did: there may be nobody waiting to catch an error."""
        try:
            fields, reissue = flatten(profile.fields), rejected or monotonic() >= self._reissue_at
            if reissue or fields != self._loaded:
                await self._swap_session(fields, reissue=reissue)
        except ConfigurationError as error:
            self._refresh_at = monotonic() + _RETRY_PERIOD
            return f"cannot use {profile.origin}: {error}"
        self.profile, self._refresh_at = profile, min(monotonic() + self.timing.reread, self._reissue_at)
        return ""

    async def _swap_session(self, fields: Fields, *, reissue: bool) -> None:
        issued, reissue_at, expires_at = self._issued, self._reissue_at, self._expires_at
        if any(fields.get(issuer) != self._loaded.get(issuer) for issuer in ("exec", "auth-provider")):
            # The library renews a provider's tokens in place. The copy is kept, as a refresh token may work only once.
            issued = {"auth-provider": copy.deepcopy(fields["auth-provider"])} if "auth-provider" in fields else {}
            reissue, reissue_at, expires_at = True, math.inf, math.inf
        if reissue and "exec" in fields:
            await asyncio.sleep(self._plugin_rests_until - monotonic())
            try:
                issued, lifetime = await Plugin(fields, self.timing.plugin).issue()
            finally:
                self._plugin_rests_until = monotonic() + self.timing.plugin_pause
            lifetime = max(lifetime, self.timing.plugin_pause)
            expires_at = monotonic() + lifetime
            reissue_at = expires_at - min(lifetime / 4, _LONGEST_HEAD_START)
        self.session = await Session.load(fields | issued, self.profile.proxy, self._agent, self.profile.open_socket)
        self._open.append(self.session)
        self._loaded, self._issued, self._reissue_at, self._expires_at = fields, issued, reissue_at, expires_at
