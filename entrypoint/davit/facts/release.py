"""What each vLLM release accepts, and how it sizes its cache."""

from __future__ import annotations

from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from davit.errors import Fault, Refusal

PINNED = "0.35.0"
PINNED_RAY = "2.61.0"
OLDEST = "0.11.1"


@dataclass(frozen=True)
class Release:
    version: str
    number: tuple[int, ...]

    @classmethod
    def named(cls, version: str) -> Release:
        try:
            number = (*Version(version).release, 0, 0)[:3]
        except InvalidVersion:
            message, fix = f"{version!r} is not a release", f"write one such as {PINNED}"
            raise Refusal(Fault("--vllm-version", message, fix)) from None
        if number == (0, 1, 0) and "dev" in version:  # a source build without tags
            number = Version(PINNED).release
        if number < Version(OLDEST).release:
            message = f"{version} is too old: Davit launches {OLDEST} and later"
            fix = f"install vLLM {PINNED}, or use `davit run -- COMMAND` for the patches alone"
            raise Refusal(Fault("vLLM", message, fix))
        return cls(version, number)

    @property
    def is_pinned(self) -> bool:
        return self.number == Version(PINNED).release

    @property
    def is_newer_than_known(self) -> bool:
        return self.number[:2] > Version(PINNED).release[:2]

    @property
    def fits_length(self) -> bool:
        """--max-model-len takes `auto`."""
        return self.number >= (0, 14)

    @property
    def sorts_logits(self) -> bool:
        """The sampler sorts every logit for top-p, which nearly triples its peak."""
        return self.number < (0, 17)

    @property
    def default_share(self) -> float:
        return 0.92 if self.number >= (0, 20) else 0.9

    @property
    def counts_graphs(self) -> bool:
        """CUDA graphs come out of the share, not on top of it."""
        return self.number >= (0, 20)

    @property
    def counts_tokens_by_request(self) -> bool:
        """The logged cache size is the number of full-length requests times their length."""
        return self.number >= (0, 21)

    @property
    def is_measured(self) -> bool:
        """The overhead estimate was compared with logs of this release's time."""
        return self.number < (0, 20)

    @property
    def reserves_for_batches_in_flight(self) -> bool:
        return self.number >= (0, 26)

    @property
    def reserves_a_block(self) -> bool:
        """The check that one request fits leaves out the cache's null block."""
        return self.number >= (0, 29)

    @property
    def batches_more_on_large_cards(self) -> bool:
        return self.number >= (0, 28)

    @property
    def caches_recurrent_prefixes(self) -> bool:
        """Prefix caching is on for hybrid models too, and takes a second state for a request."""
        return self.number >= (0, 28)

    @property
    def hangs_with_ray_dp(self) -> bool:
        return self.number == (0, 22, 0)

    @property
    def refines_fp8_blocks(self) -> bool:
        """An expert's slice need not be a whole number of the checkpoint's FP8 blocks."""
        return self.number >= (0, 29)

    @property
    def scales_length_by_yarn(self) -> bool:
        """Later releases take max_position_embeddings to be stretched already."""
        return self.number < (0, 30)

    @property
    def sizes_after_warmup(self) -> bool:
        """The extensible cache: the share is only a cap, and the default is the whole card."""
        return self.number >= (0, 34)

    @property
    def block_size(self) -> int:
        return 64 if self.number >= (0, 34) else 16


def installed_version(distribution: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
