"""The flags that commands share, and how they become a connection and rules."""

import dataclasses
import functools
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from condctl.core.config.reader import OPERATOR_STATUS, parse_reference, read_config, rule_for
from condctl.core.config.rules import Entry, Rule, check_target_group
from condctl.core.config.validation import Place
from condctl.core.config.yaml_values import MAX_BYTES
from condctl.core.kinds.built_in import built_in_spelling
from condctl.core.kinds.table import DEFAULT_KIND, KINDS, workload_kind
from condctl.core.model import names
from condctl.core.model.durations import parse_duration
from condctl.core.model.errors import InputError
from condctl.core.model.resources import KindRef
from condctl.core.model.selectors import parse_selector
from condctl.core.model.text import quoted, suggestion
from condctl.kube.kubeconfig import Access, find_access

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
            chosen = names.check_namespace(self.namespace) if self.namespace else default
        return names.ALL_NAMESPACES if self.all_namespaces else chosen

    def home(self, access: Access) -> str:
        """Where condctl's own Leases live."""
        chosen = self.namespace.strip("*")
        return access.namespace if access.in_pod else chosen or access.namespace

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
                    entries.append(Entry(kind, names.check_name(name, placeholders=True)))
        if self.selector:
            with flag("--selector"):
                entries.append(Entry(selector=parse_selector(self.selector, placeholders=True)))
        return tuple(entries)

    def rules(self) -> list[Rule]:
        with flag("--need-kind"):
            allowed = tuple(map(_need_kind, self.need_kind))
        kinds = self.default_kinds() or tuple(KINDS)
        return [
            replace(rule, need_kinds=allowed if rule.reads_spec else None, default_kinds=kinds)
            for rule in self._rules()
        ]

    def _rules(self) -> list[Rule]:
        entries = self.entries()
        if self.config:
            if self.target or entries:
                raise InputError("--config names the targets and workloads; drop the flags that do")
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
    found = re.fullmatch(rf"({names.KIND_PATTERN})(?:\.([a-z0-9][-a-z0-9.]*))?", text)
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
selection_options = grouped(
    "selection", Selection, config_option, _target, *_workload_flags, _need_kinds
)
workload_options = grouped("selection", Selection, config_option, *_workload_flags)
output_option = click.option(
    "-o", "--output", type=click.Choice(["wide", "json", "yaml"]), help="Output format."
)
