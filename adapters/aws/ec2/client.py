"""Every EC2 call in use. Each is one attempt: the SDK's own retry of AllocateHosts could buy a second host."""

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import anyio

from adapters.aws.ec2.errors import Ec2Error, ErrorKind
from adapters.aws.ec2.roles import Role, assumed
from reconciler import Clock, Object, Span, TerminalError

Filters = Mapping[str, Sequence[str]]

_OVERLAY = Path(__file__).with_name("data")
_WRITES = ("RunInstances", "TerminateInstances", "AllocateHosts", "ReleaseHosts", "CreateTags", "DeleteTags")
_LAUNCH_BURST, _LAUNCHES_PER_SECOND = 5, 2.0
_SSM_SECONDS = 10.0


class NotConfigured(TerminalError):
    pass


class NoRegion(NotConfigured):
    """Unlike credentials, a region cannot turn up while the process runs."""


def literal(text: str) -> str:
    """A filter value that matches this text and nothing else."""
    return text.replace("\\", "\\\\").replace("*", "\\*").replace("?", "\\?")


class Ec2:
    def __init__(self, session: Any, sdk: Any, before_write: Callable[[], None], clock: Clock) -> None:
        self._session, self._sdk, self._clock = session, sdk, clock
        self._before_write = before_write
        self._launches_paid_until = 0.0
        self.region: str = sdk.meta.region_name
        self.on_answer: Callable[[str, str], None] = lambda action, result: None
        for action in _WRITES:
            sdk.meta.events.register(f"before-send.ec2.{action}", self._before_send)

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        region: str = "",
        before_write: Callable[[], None] = lambda: None,
        clock: Clock | None = None,
        role: Role | None = None,
    ) -> AsyncIterator[Self]:
        """Raises `NotConfigured`, having made no call, without a region, credentials or a sound AWS configuration."""
        # Imported late: the SDK takes half a second and 40 MiB, which only users of AWS should pay.
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session

        async with AsyncExitStack() as stack:
            try:
                # Other AWS tools read AWS_REGION, and botocore does not.
                region = region or os.environ.get("AWS_REGION") or Session().get_config_variable("region")
                if not region:
                    raise NoRegion("no AWS region is configured; set AWS_REGION or pass --aws-region")
                session = _session(region)
                # A client that is made without credentials never looks for them again.
                if (own := await session.get_credentials()) is None:
                    raise NotConfigured("no AWS credentials were found")
                if role:
                    session = _session(region, assumed(role, own, partial(_client, session)))
                sdk = await _client(session, "ec2").__aenter__()
            except (BotoCoreError, ValueError) as error:
                raise NotConfigured(f"the AWS configuration cannot be used: {error}") from None
            stack.push_async_callback(_close, sdk)
            yield cls(session, sdk, before_write, clock or Clock())

    def _before_send(self, request: Any, **_: Any) -> None:
        # A dry run is not a write. Values are percent-encoded, so no value can be mistaken for this parameter.
        if "&DryRun=true" not in str(request.body):
            request.body = self._checked(request.body.encode())

    async def _checked(self, body: bytes) -> AsyncIterator[bytes]:
        """Credentials and a connection can take seconds. aiohttp asks for the body after every such wait."""
        self._before_write()
        yield body

    async def account_id(self) -> str:
        """Whose credentials these are. This needs no permission."""
        try:
            with self._span("STS", "GetCallerIdentity"):
                async with _client(self._session, "sts") as sts:
                    return str((await sts.get_caller_identity())["Account"])
        except Exception as error:
            raise _as_ec2_error("sts:GetCallerIdentity", error) from None

    async def parameter(self, name: str) -> str:
        """The value of an SSM parameter. A SecureString stays encrypted."""
        try:
            async with _client(self._session, "ssm") as ssm:
                # A pool that has its AMI can do without the answer, and must not wait long for it.
                with self._span("SSM", "GetParameter"), anyio.fail_after(_SSM_SECONDS):
                    return str((await ssm.get_parameter(Name=name, WithDecryption=False))["Parameter"]["Value"])
        except Exception as error:
            raise _as_ec2_error("ssm:GetParameter", error) from None

    async def instances(self, filters: Filters) -> AsyncIterator[Object]:
        # Parsing blocks the event loop for 0.4 ms per instance, so pages are kept small.
        reservations = self._pages("DescribeInstances", "Reservations", Filters=_filters(filters), MaxResults=250)
        async for reservation in reservations:
            for instance in reservation["Instances"]:
                yield instance

    def instance_statuses(self, filters: Filters) -> AsyncIterator[Object]:
        return self._pages("DescribeInstanceStatus", "InstanceStatuses", Filters=_filters(filters), MaxResults=1000)

    async def hosts(self, filters: Filters) -> list[Object]:
        return await self._list("Hosts", Filter=_filters(filters), MaxResults=500)

    async def hosts_by_id(self, ids: Sequence[str]) -> list[Object]:
        return await self._list("Hosts", HostIds=list(ids))

    async def instance_type(self, name: str) -> list[Object]:
        return await self._list("InstanceTypes", InstanceTypes=[name])

    async def image(self, id: str) -> list[Object]:
        return await self._list("Images", ImageIds=[id])

    async def capacity_reservation(self, id: str) -> list[Object]:
        return await self._list("CapacityReservations", CapacityReservationIds=[id])

    async def subnets(self, filters: Filters) -> list[Object]:
        return await self._list("Subnets", Filters=_filters(filters))

    async def security_groups(self, filters: Filters) -> list[Object]:
        return await self._list("SecurityGroups", Filters=_filters(filters))

    async def launch(self, request: Object, token: str) -> list[str]:
        await self._pace_launches()
        answer = await self._write("RunInstances", **request, ClientToken=token)
        return [instance["InstanceId"] for instance in answer["Instances"]]

    async def dry_run_launch(self, request: Object) -> None:
        """Raises the error that the real launch would get."""
        await self._pace_launches()
        await self._dry_run("RunInstances", **request)

    async def dry_run_terminate(self, id: str) -> None:
        await self._dry_run("TerminateInstances", InstanceIds=[id])

    async def dry_run_tag(self, id: str, tags: Mapping[str, str]) -> None:
        await self._dry_run("CreateTags", Resources=[id], Tags=[{"Key": k, "Value": v} for k, v in tags.items()])

    async def terminate(self, ids: Sequence[str]) -> None:
        await self._write("TerminateInstances", InstanceIds=list(ids))

    async def allocate(self, request: Object, token: str) -> list[str]:
        return list((await self._write("AllocateHosts", **request, ClientToken=token))["HostIds"])

    async def release(self, host: str) -> None:
        answer = await self._write("ReleaseHosts", HostIds=[host])
        # ReleaseHosts reports a failure inside a 200 response.
        for failure in answer.get("Unsuccessful") or ():
            error = failure.get("Error", {})
            raise Ec2Error.from_code("ReleaseHosts", error.get("Code", "InternalError"), error.get("Message", ""))

    async def tag(self, ids: Sequence[str], tags: Mapping[str, str]) -> None:
        await self._write("CreateTags", Resources=list(ids), Tags=[{"Key": k, "Value": v} for k, v in tags.items()])

    async def untag(self, ids: Sequence[str], keys: Sequence[str]) -> None:
        # With no keys, EC2 would remove every tag.
        assert keys
        await self._write("DeleteTags", Resources=list(ids), Tags=[{"Key": key} for key in keys])

    async def _pace_launches(self) -> None:
        """Stay within the RunInstances rate limit, which the account's other clients share."""
        now = self._clock.monotonic()
        self._launches_paid_until = max(self._launches_paid_until, now) + 1 / _LAUNCHES_PER_SECOND
        await self._clock.sleep(max(self._launches_paid_until - now - _LAUNCH_BURST / _LAUNCHES_PER_SECOND, 0))

    async def _list(self, plural: str, **parameters: Any) -> list[Object]:
        return [each async for each in self._pages(f"Describe{plural}", plural, **parameters)]

    async def _pages(self, action: str, field: str, **parameters: Any) -> AsyncIterator[Object]:
        while True:
            page = await self._call(action, **parameters)
            for item in page.get(field) or ():
                yield item
            # An empty page can still have a next one.
            if not page.get("NextToken"):
                return
            parameters["NextToken"] = page["NextToken"]

    async def _dry_run(self, action: str, **parameters: Any) -> None:
        try:
            await self._call(action, **parameters, DryRun=True)
        except Ec2Error as error:
            if error.kind is not ErrorKind.DRY_RUN_PASSED:
                raise

    async def _write(self, action: str, **parameters: Any) -> Object:
        self._before_write()
        return await self._call(action, **parameters)

    async def _call(self, action: str, **parameters: Any) -> Object:
        from botocore import xform_name
        from botocore.exceptions import ClientError

        with self._span("EC2", action) as span:
            try:
                answer: Object = await getattr(self._sdk, xform_name(action))(**parameters)
            except Exception as raised:
                error = _as_ec2_error(action, raised)
                self.on_answer(action, error.kind.name.lower())
                span.set(_request_id(raised.response if isinstance(raised, ClientError) else {}))
                if error.kind is ErrorKind.DRY_RUN_PASSED:
                    span.excuse()
                # Only the code, since EC2's messages quote the request.
                span.fail(error.code)
                raise error from None
            span.set(_request_id(answer))
        self.on_answer(action, "success")
        return answer

    def _span(self, service: str, action: str) -> Span:
        attributes = {
            "rpc.system": "aws-api",
            "rpc.service": service,
            "rpc.method": action,
            "cloud.region": self.region,
        }
        return Span(f"{service}.{action}", attributes, client=True)


def _request_id(answer: Object) -> dict[str, str]:
    return {"aws.request_id": answer.get("ResponseMetadata", {}).get("RequestId") or ""}


def _as_ec2_error(action: str, error: Any) -> Ec2Error:
    from botocore import exceptions

    if isinstance(error, exceptions.ClientError):
        body, status = error.response.get("Error", {}), error.response["ResponseMetadata"].get("HTTPStatusCode", 500)
        failure = Ec2Error.from_code(action, str(body.get("Code")), str(body.get("Message")), status)
        if error.operation_name.startswith("AssumeRole") and not failure.transient:
            # The SDK was renewing the credentials, and never reached EC2.
            advice = "the role cannot be assumed; check the role's trust policy"
            if error.operation_name == "AssumeRole":
                advice += " and its external id, and that the operator's own policy has it: iam-policy --assume-role"
            return Ec2Error(f"sts:{error.operation_name}", failure.code, advice, ErrorKind.CREDENTIALS)
        return failure
    if isinstance(error, exceptions.NoCredentialsError):
        return Ec2Error(action, "NoCredentials", str(error), ErrorKind.CREDENTIALS)
    if isinstance(error, exceptions.ParamValidationError):
        return Ec2Error(action, "InvalidParameter", str(error), ErrorKind.INVALID)
    return Ec2Error(action, type(error).__name__, str(error), ErrorKind.UNKNOWN)


def _session(region: str, credential_provider: Any = None) -> Any:
    import aioboto3
    from aiobotocore.session import AioSession

    core = AioSession()
    core.register_component("data_loader", _loader())
    if credential_provider:
        core.register_component("credential_provider", credential_provider)
    return aioboto3.Session(botocore_session=core, region_name=region)


def _client(session: Any, service: str, **credentials: str) -> Any:
    from aiobotocore.config import AioConfig

    config = AioConfig(retries={"total_max_attempts": 1}, connect_timeout=5, read_timeout=30, max_pool_connections=20)
    return session.client(service, config=config, **credentials)


@cache
def _loader() -> Any:
    """Shared by the whole process: EC2's model takes 30 MiB, and each leadership term makes a new client."""
    from botocore.loaders import create_loader

    loader = create_loader(os.environ.get("AWS_DATA_PATH"))
    # Without this overlay the SDK would refuse to send CpuOptions.NestedVirtualization, and drop it when reading.
    loader.search_paths.append(str(_OVERLAY))
    return loader


def load_models() -> None:
    """Read now the SDK's own files that the first clients would read."""
    from botocore import xform_name

    loader = _loader()
    for name in ("endpoints", "partitions", "sdk-default-configuration", "_retry"):
        loader.load_data(name)
    for service in ("ec2", "sts"):
        for model in ("service-2", "endpoint-rule-set-1"):
            # The loader's cache tells an argument that is None from one that is left out.
            loader.load_service_model(service, model, api_version=None)
    # The SDK remembers the name of each operation's method.
    for operation in loader.load_service_model("ec2", "service-2", api_version=None)["operations"]:
        xform_name(operation)


async def _close(sdk: Any) -> None:
    with anyio.CancelScope(shield=True):
        await sdk.close()


def _filters(filters: Filters) -> list[Object]:
    return [{"Name": name, "Values": list(values)} for name, values in filters.items()]
