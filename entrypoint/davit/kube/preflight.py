"""What is checked before a release asks for a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from davit.errors import Fault, Refusal
from davit.facts import gather
from davit.plan import make_plan
from davit.report import render
from davit.values import Values, load_values


def preflight(file: Path, environ: Mapping[str, str]) -> str:
    """The plan as text. Raises Refusal with every fault."""
    values = load_values([file], [])
    faults = list(_missing_secrets(values, environ))
    try:
        plan = make_plan(values, gather(values, environ))
    except Refusal as refusal:
        raise Refusal(*faults, *refusal.faults) from None
    if faults:
        raise Refusal(*faults)
    return render(plan, values, "text")


def _missing_secrets(values: Values, environ: Mapping[str, str]) -> Iterator[Fault]:
    """A missing Secret would stall the GPU pods, and an empty key would leave the model open."""
    for key, source, variable in (
        ("hfToken", values.hf_token, "HF_TOKEN"),
        ("apiKey", values.api_key, "VLLM_API_KEY"),
    ):
        if not source.secret_name:
            continue
        name, value = source.secret_name, environ.get(variable, "")
        fix = f"kubectl create secret generic {name} --from-file={source.key}=FILE"
        if not value.strip():
            problem = f"Secret {name} is not in this namespace, or has nothing under {source.key}"
            yield Fault(f"{key}.secretName", problem, fix)
        elif key == "apiKey" and value != value.strip():
            problem = f"the key in Secret {name} starts or ends with a space or a line break"
            yield Fault(f"{key}.secretName", problem, f"remove it, as no client can send it: {fix}")
