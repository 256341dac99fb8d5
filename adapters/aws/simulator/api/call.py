"""One call in progress, and the checks that every action makes in the same order: permission, validity, capacity."""

from dataclasses import dataclass

from adapters.aws.simulator.model.accounts import Caller
from adapters.aws.simulator.model.failures import Phase, Unit
from adapters.aws.simulator.model.policy import Context
from adapters.aws.simulator.model.region import Region
from adapters.aws.simulator.model.resources import Instance, Resource, Tags
from adapters.aws.simulator.protocol.errors import Ec2Error
from adapters.aws.simulator.protocol.wire import Document


@dataclass(frozen=True)
class Call:
    region: Region
    caller: Caller
    action: str
    request: Document

    @property
    def dry_run(self) -> bool:
        return bool(self.request.get("DryRun"))

    def authorize(self, arn: str, context: Context, action: str | None = None) -> None:
        if self.caller.policy is None:
            return
        action = action or f"ec2:{self.action}"
        decision = self.caller.policy.decide(action, arn, {**context, "aws:RequestedRegion": [self.region.name]})
        if decision == "allowed":
            return
        why = (
            "with an explicit deny in an identity-based policy"
            if decision == "denied"
            else f"because no identity-based policy allows the {action} action"
        )
        # AWS names no resource for an action that takes none.
        target = "" if arn == "*" else f" on resource: {arn}"
        raise Ec2Error(
            "UnauthorizedOperation",
            f"You are not authorized to perform this operation. User: {self.caller.arn(self.region.partition)} "
            f"is not authorized to perform: {action}{target} {why}.",
        )

    def authorize_new(self, kind: type[Resource], tags: Tags, context: Context) -> None:
        context = {**context, **request_tags(tags)}
        self.authorize(self.region.resource_arn(kind), context)
        if tags:
            self.authorize(
                self.region.resource_arn(kind), {**context, "ec2:CreateAction": [self.action]}, "ec2:CreateTags"
            )

    def authorize_existing(self, kind: type[Resource], resource_id: str, context: Context) -> None:
        region = self.region
        resource = region.get(kind, resource_id)
        if resource is not None and region.is_visible(resource, region.write_horizon):
            own = {
                f"{service}:ResourceTag/{key}": [value]
                for key, value in resource.tags.at(region.now).items()
                for service in ("aws", "ec2")
            }
            if isinstance(resource, Instance):
                own |= instance_context(resource.launch.request)
            self.authorize(region.resource_arn(kind, resource_id), {**context, **own})
        elif (
            region.switches.authorize_unknown_ids
            or (self.dry_run and not region.switches.dry_run_validates)
            or (self.caller.policy and self.caller.policy.never_allows(f"ec2:{self.action}"))
        ):
            self.authorize(region.resource_arn(kind, resource_id), context)

    def end_dry_run_if_unvalidated(self) -> None:
        """Call after the permission checks. With the `dry_run_validates` switch off, a dry run ends here."""
        if not self.region.switches.dry_run_validates:
            self.end_dry_run()

    def end_dry_run(self) -> None:
        """Call once the request is known to be valid. Every dry run ends here."""
        if self.dry_run:
            raise Ec2Error("DryRunOperation", "Request would have succeeded, but DryRun flag is set.")

    def throttle(self, count: int, unit: Unit) -> None:
        if self.region.switches.throttle:
            self.region.buckets.take(self.action, unit, count, self.region.now)

    def inject_failures(self, phase: Phase, zone: str | None) -> None:
        self.region.failures.raise_matching(phase, self.action, zone, self.dry_run)


def request_tags(tags: Tags) -> Context:
    return {"aws:TagKeys": list(tags), **{f"aws:RequestTag/{key}": [value] for key, value in tags.items()}}


def instance_context(request: Document) -> dict[str, list[str]]:
    """The condition keys of an instance launched by this request."""
    return {
        "ec2:InstanceType": [request.get("InstanceType", "m1.small")],
        "ec2:MetadataHttpTokens": [request.get("MetadataOptions", {}).get("HttpTokens", "optional")],
    }
