"""The flags that commands share, and how they become a connection, rules and Leases."""

import dataclasses
import functools
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from condctl.config.documents import MAX_BYTES
from condctl.config.load import (
    OPERATOR_STATUS,
    parse_reference,
    read_config,
    read_packaged_config,
    read_whole_config,
    rule_for,
)
from condctl.config.rules import (
    NO_OPERATOR,
    OWN_NAMESPACE,
    Config,
    Entry,
    Operator,
    Rule,
    check_target_group,
    placed,
)
from condctl.config.schema import Place
from condctl.heartbeat.leaderelection import Timing
from condctl.kube.kubeconfig import Access, find_access
from condctl.model.meta import ALL_NAMESPACES, KIND_PATTERN, KindRef, check_name, check_namespace
from condctl.model.selectors import parse_selector
from condctl.model.text import InputError, parse_duration, quoted, suggestion
from condctl.selection.rbac import Leases, lease_name, leases_for
from condctl.workloads.builtin import built_in_spelling
from condctl.workloads.related import SIDECAR_FLAG
from condctl.workloads.table import DEFAULT_KIND, KINDS, workload_kind

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def option(*flags: str, **settings: Any) -> Decorator:
    """A flag, with its CONDCTL_* variable."""
    long = next(flag for flag in flags if flag.startswith("--"))
    variable = "CONDCTL_" + long.removeprefix("--").replace("-", "_").upper()
    return click.option(*flags, envvar=variable, **settings)


def grouped(name: str, holder: type, *options: Decorator) -> Decorator:
    """Hand these flags to the command as one argument."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def call(**values: Any) -> Any:
            own = {
                f.name: values.pop(f.name) for f in dataclasses.fields(holder) if f.name in values
            }
            # The flags named FIELD__KEY fill one field, as a mapping.
            for name_of_flag in list(values):
                field, _, key = name_of_flag.partition("__")
                if key and field in holder.__annotations__:
                    own.setdefault(field, {})[key] = values.pop(name_of_flag)
            return command(**values, **{name: holder(**own)})

        decorated: Callable[..., Any] = call
        for add in reversed(options):
            decorated = add(decorated)
        return decorated

    return decorate


def flag(name: str) -> Any:
    """Blame this flag for an error from the block."""
    return Place(None, name).blamed()


class Duration(click.types.StringParamType):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return value if isinstance(value, float) else parse_duration(value)
        except InputError as error:
            self.fail(str(error), param, ctx)


def read_input(path: str) -> bytes:
    """A file, or standard input for `-`. One byte past the limit is enough to refuse it."""
    try:
        if path == "-":
            return sys.stdin.buffer.read(MAX_BYTES + 1)
        with Path(path).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None


def read_inputs(paths: Sequence[str], *, recursive: bool = False) -> list[tuple[str, bytes]]:
    """Each file, with the name that a message gives it. A directory is read as by kubectl."""
    found = []
    for path in paths:
        if path == "-" or not os.path.isdir(path):  # noqa: PTH112
            found.append(("<stdin>" if path == "-" else path, read_input(path)))
            continue
        inside = sorted(Path(path).glob("**/*" if recursive else "*"))
        files = [
            str(one)
            for one in inside
            if one.suffix.lower() in (".yaml", ".yml", ".json") and not one.is_dir()
        ]
        if not files:
            raise InputError(
                f"{path}: it has no .yaml, .yml or .json file"
                + ("" if recursive else "; -R looks deeper")
            )
        found += [(file, read_input(file)) for file in files]
    return found


def parse_references(words: Sequence[str]) -> list[tuple[KindRef, str]]:
    """They are as kubectl takes them: KIND/NAME ..., or KIND,KIND with any names after it."""
    if words and not any("/" in word for word in words):
        words = [
            f"{kind}/{name}" if name else kind
            for kind in words[0].split(",")
            for name in words[1:] or [""]
        ]
    return [parse_reference(word) for word in words]


def file_options(help_text: str) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        deeper = click.option("-R", "--recursive", is_flag=True, help="Look below a directory too.")
        return click.option("-f", "--filename", multiple=True, type=click.Path(), help=help_text)(
            deeper(command)
        )

    return decorate


@dataclasses.dataclass(frozen=True)
class Connection:
    kubeconfig: str = ""
    context: str = ""
    namespace: str = ""
    all_namespaces: bool = False

    def access(self) -> Access:
        return find_access(self.kubeconfig, self.context)

    def scope(self, default: str) -> str:
        """The namespace to look in, or * for all."""
        with flag("--namespace"):
            chosen = check_namespace(self.namespace) if self.namespace else default
        return ALL_NAMESPACES if self.all_namespaces else chosen

    def home(self, access: Access) -> str:
        """Where condctl's own Leases live."""
        chosen = self.namespace.strip("*")
        return access.namespace if access.in_pod else chosen or access.namespace

    def place(self, rules: Sequence[Rule], access: Access) -> list[Rule]:
        return placed(rules, self.scope(access.namespace), self.home(access))

    def kubectl_flags(self) -> str:
        """What a suggested command needs at its end, to reach the same cluster."""
        given = {"--kubeconfig": self.kubeconfig, "--context": self.context}
        return "".join(f" {name} {shlex.quote(value)}" for name, value in given.items() if value)


connection_options = grouped(
    "connection",
    Connection,
    option(
        "--kubeconfig", default="", type=click.Path(), help="Default: as kubectl, then the pod."
    ),
    option("--context", default="", metavar="NAME", help="The kubeconfig context."),
    option(
        "-n", "--namespace", default="", metavar="NAME", help="Default: the context's or pod's."
    ),
    option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace."),
)


@dataclasses.dataclass(frozen=True)
class Selection:
    config: str = ""
    target: str = ""
    # The names given with --deployment and its like, by kind.
    named: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    selector: str = ""
    need_kind: tuple[str, ...] = ()
    workload_kinds: tuple[str, ...] = ()
    operator: str = ""
    operator_sidecar: str = ""

    def default_kinds(self) -> tuple[str, ...]:
        """It is empty if the flag was not given."""
        words = (word.strip() for text in self.workload_kinds for word in text.split(","))
        with flag("--workload-kinds"):
            chosen = {_workload_kind(word) for word in words if word}
        return tuple(kind for kind in KINDS if kind in chosen)

    def entries(self) -> tuple[Entry, ...]:
        entries = []
        for kind in KINDS:
            with flag(f"--{kind.lower()}"):
                for name in self.named.get(kind, ()):
                    entries.append(Entry(kind, check_name(name, placeholders=True)))
        if self.selector:
            with flag("--selector"):
                entries.append(Entry(selector=parse_selector(self.selector, placeholders=True)))
        return tuple(entries)

    def whole_config(self) -> Config:
        """For a command, which needs no config, and can do with one that has only `health`."""
        if not self.config:
            return Config()
        config = read_whole_config(read_input(self.config), self.config)
        return replace(config, rules=self._with_flags(config.rules))

    def rules(self) -> list[Rule]:
        return self._with_flags(self._rules())

    def packaged_rules(self) -> tuple[list[Rule], str]:
        """The config may be in chart values or a ConfigMap, and the text says which."""
        if not self.config:
            return self.rules(), ""
        rules, form = read_packaged_config(read_input(self.config), self.config)
        return self._with_flags(rules), form

    def _with_flags(self, rules: Sequence[Rule]) -> list[Rule]:
        if self.config and (self.target or self.entries()):
            raise InputError("--config names the targets and workloads; drop the flags that do")
        with flag("--need-kind"):
            allowed = tuple(map(_need_kind, self.need_kind))
        kinds = self.default_kinds() or tuple(KINDS)
        operator = self._operator()
        return [
            replace(
                rule,
                need_kinds=allowed if rule.reads_spec else None,
                default_kinds=kinds,
                operator=rule.operator or operator,
            )
            for rule in rules
        ]

    def _operator(self) -> Operator | None:
        if self.operator == "false":
            return NO_OPERATOR
        if self.operator:
            kind, _, name = self.operator.rpartition("/")
            with flag("--operator"):
                return Operator(
                    check_name(name), _workload_kind(kind or DEFAULT_KIND), OWN_NAMESPACE
                )
        if self.operator_sidecar:
            with flag(SIDECAR_FLAG):
                return Operator(namespace=OWN_NAMESPACE, sidecar=check_name(self.operator_sidecar))
        return None

    def _rules(self) -> list[Rule]:
        entries = self.entries()
        if self.config:
            return read_config(read_input(self.config), self.config)
        with flag("--target"):
            kind, name = parse_reference(self.target) if self.target else (OPERATOR_STATUS, "")
            check_target_group("apps" if workload_kind(kind) else kind.group)
        rule = rule_for(kind, name)
        if entries and rule.reads_spec:
            raise InputError("workload flags need a --target; an OperatorStatus names its own")
        return [replace(rule, workloads=entries or rule.workloads)]


def _workload_kind(text: str) -> str:
    if kind := workload_kind(KindRef(text)):
        return kind
    raise InputError(f"unknown kind {quoted(text)}; {suggestion(text, KINDS)}")


def _need_kind(text: str) -> KindRef:
    found = re.fullmatch(rf"({KIND_PATTERN})(?:\.([a-z0-9][-a-z0-9.]*))?", text)
    if not found:
        raise InputError(f"expected KIND[.GROUP], such as Job.batch or Secret, got {quoted(text)}")
    group = found[2] or ""
    return KindRef(built_in_spelling(group, found[1]), group, "" if group else "v1")


config_option = option("--config", default="", type=click.Path(), help="A condctl config file.")
_target = option(
    "--target", default="", metavar="RESOURCE[/NAME]", help="Default: every OperatorStatus."
)
workload_kinds_option = option(
    "--workload-kinds",
    multiple=True,
    metavar="KIND,KIND",
    help=f"What a rule that names no kind covers. Default: {','.join(KINDS)}.",
)
_workload_flags = (
    workload_kinds_option,
    *(
        option(
            f"--{kind.lower()}",
            f"named__{kind}",
            multiple=True,
            metavar="NAME",
            help="Repeatable. Default: the target's own."
            if kind == DEFAULT_KIND
            else "Repeatable.",
        )
        for kind in KINDS
    ),
    option("-l", "--selector", default="", metavar="LABELS", help="Deployments with these labels."),
)
_need_kinds = option(
    "--need-kind",
    multiple=True,
    metavar="KIND[.GROUP]",
    help="A kind that OperatorStatus objects may name as a need or an owner. Repeatable.",
)
_operator_flags = (
    option(
        "--operator",
        default="",
        metavar="[KIND/]NAME",
        help="The operator's own workload, in condctl's namespace, unless the config says.",
    ),
    option(
        SIDECAR_FLAG,
        default="",
        metavar="NAME",
        help="The operator is whichever workload has an init container with this same flag.",
    ),
)
selection_options = grouped(
    "selection", Selection, config_option, _target, *_workload_flags, _need_kinds, *_operator_flags
)
workload_options = grouped("selection", Selection, config_option, *_workload_flags)
output_option = click.option(
    "-o", "--output", type=click.Choice(["wide", "json", "yaml"]), help="Output format."
)


@dataclasses.dataclass(frozen=True)
class LeaseFlags:
    leader_elect: bool = False
    no_checkpoint: bool = False
    no_heartbeat: bool = False
    leader_elect_resource_name: str = ""
    leader_elect_resource_namespace: str = ""
    leader_elect_lease_duration: float = 15.0
    leader_elect_renew_deadline: float = 10.0
    leader_elect_retry_period: float = 2.0

    def leases(self, rules: Sequence[Rule], home: str) -> Leases:
        with flag("--leader-elect-resource-name"):
            name = check_name(self.leader_elect_resource_name or lease_name(rules))
        with flag("--leader-elect-resource-namespace"):
            namespace = check_name(self.leader_elect_resource_namespace or home)
        leases = leases_for(rules, namespace, name, election=self.leader_elect)
        return replace(
            leases,
            checkpoint=leases.checkpoint and not self.no_checkpoint,
            heartbeat=leases.heartbeat and not self.no_heartbeat,
        )

    def timing(self) -> Timing:
        lease, renew = self.leader_elect_lease_duration, self.leader_elect_renew_deadline
        if self.leader_elect and not lease > renew > 1.2 * self.leader_elect_retry_period > 0:
            raise InputError(
                "expected --leader-elect-lease-duration > --leader-elect-renew-deadline > "
                "1.2 times --leader-elect-retry-period > 0"
            )
        return Timing(lease, renew, self.leader_elect_retry_period)


_lease_flags = (
    option("--leader-elect", is_flag=True, help="Write only while holding a Lease."),
    option("--no-checkpoint", is_flag=True, help="Keep no checkpoint, and need no right to one."),
    option("--no-heartbeat", is_flag=True, help="Keep no heartbeat, and need no right to one."),
    option(
        "--leader-elect-resource-name",
        default="",
        metavar="NAME",
        help="Of the Lease, and with -checkpoint of the checkpoint. Default: from the targets.",
    ),
    option(
        "--leader-elect-resource-namespace",
        default="",
        metavar="NAME",
        help="Default: condctl's own.",
    ),
)
lease_options = grouped("lease_flags", LeaseFlags, *_lease_flags)
election_options = grouped(
    "lease_flags",
    LeaseFlags,
    *_lease_flags,
    option("--leader-elect-lease-duration", type=Duration(), default="15s", show_default=True),
    option("--leader-elect-renew-deadline", type=Duration(), default="10s", show_default=True),
    option("--leader-elect-retry-period", type=Duration(), default="2s", show_default=True),
)
