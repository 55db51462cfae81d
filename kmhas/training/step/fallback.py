"""Choosing the fastest way to take a step that passes the self-check in every process."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from kmhas.errors import KmhasError, first_cause
from kmhas.model.paths import FAMILIES, suits
from kmhas.training.objectives import LossError, is_from_user
from kmhas.training.step.graphs import can_capture
from kmhas.training.step.optimizer import Kernel, torch_adamw
from kmhas.training.step.self_check import Mismatch, SelfCheck

log = logging.getLogger(__name__)

OLDEST_FOR_TRITON = 8  # the compute capability; on older cards it would use no tensor cores


@dataclass(frozen=True)
class Choice:
    path: str
    adamw: Kernel
    captured: bool
    notes: list[str]  # why a faster way was given up


def wants_triton(device: torch.device) -> bool:
    return device.type == "cuda"


def choose_path(check: SelfCheck, begun_on: str | None, capture: bool, fused: bool) -> Choice:
    """A run that has begun on a path stays in its family."""
    trials, device = _Trials(check), check.world.device
    fused = fused and wants_triton(device) and trials.triton_works()
    adamw = _triton_adamw(device) if fused else trials.checked_torch_adamw()
    for family in FAMILIES:
        if begun_on and begun_on not in family:
            continue
        uncaptured = []
        for path in family:
            if (path == "fused" and not fused) or not trials.learns_rightly(path):
                continue
            if not capture or not can_capture(device) or path == "padded":
                return Choice(path, adamw, False, trials.notes)
            if trials.replays_rightly(path, adamw):
                return Choice(path, adamw, True, trials.notes)
            uncaptured.append(path)  # a graph gains more than a path does, so try the next
        if uncaptured:
            return Choice(uncaptured[0], adamw, False, trials.notes)
    if begun_on:
        reasons = " ".join(trials.notes)
        raise KmhasError(f"this run began on another machine, and cannot go on here. {reasons}")
    raise trials.refusal(trials.notes[-1])


@dataclass
class _Trials:
    check: SelfCheck
    notes: list[str] = field(default_factory=list)

    def triton_works(self) -> bool:
        """Its simplest kernel shows whether it can compile and launch here at all."""
        check, note = self.check, "Trained without the fused Triton kernels"
        return self._passes(lambda: check.update(_triton_adamw(check.world.device)), note)

    def checked_torch_adamw(self) -> Kernel:
        if fault := self._fault(lambda: self.check.update(torch_adamw)):
            raise self.refusal(fault)
        return torch_adamw

    def learns_rightly(self, path: str) -> bool:
        check = self.check
        if not suits(path, check.model):
            return False
        # Many architectures take a mask and positions, and yet mix a row's sequences. That is no
        # fault of the machine, so it gets no note; but it may be slight, so it is sought in fp32.
        if path == "packed-stock" and (fault := self._fault(lambda: check.gradients(path, "fp32"))):
            log.debug("This architecture cannot take packed rows: %s", fault)
            return False
        precision = check.world.precision
        return self._passes(lambda: check.gradients(path, precision), f"The {path} path failed")

    def replays_rightly(self, path: str, adamw: Kernel) -> bool:
        note = f"The {path} path could not be captured as a CUDA graph"
        return self._passes(lambda: self.check.replay(path, adamw), note)

    def refusal(self, fault: str) -> KmhasError:
        world = self.check.world
        if is_from_user(self.check.objective.loss):
            return KmhasError(
                "loss(logits, targets) must be finite, with a finite gradient, and the same for "
                f"the same inputs; with it, the self-check failed: {fault}"
            )
        # A kernel that breaks the CUDA context makes every later trial fail too.
        remedy = "train.fused=false, " if wants_triton(world.device) else ""
        return KmhasError(
            f"training on {world.description} does not match the stock model under plain AdamW: "
            f"{fault.rstrip('.')}; try {remedy}train.precision=fp32, or another version of torch"
        )

    def _passes(self, trial: Callable[[], None], note: str) -> bool:
        if fault := self._fault(trial):
            self.notes.append(f"{note} ({fault}).")
            log.warning("Self-check: %s", self.notes[-1])
        return not fault

    def _fault(self, trial: Callable[[], None]) -> str | None:
        fault = None
        try:
            trial()
        except (torch.OutOfMemoryError, LossError):
            raise
        except Exception as error:
            fault = str(error) if isinstance(error, Mismatch) else first_cause(error)
        return next(filter(None, self.check.world.gather(fault)), None)


def _triton_adamw(device: torch.device) -> Kernel:
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < OLDEST_FOR_TRITON:
        raise Mismatch("they need an Ampere GPU or a later one")
    from kmhas.training.step.adamw_kernel import triton_adamw

    return triton_adamw
