"""A method is data: a kind of agent, and the stages that train it."""

import math

from msgspec import Struct, ValidationError, convert, to_builtins
from msgspec.structs import asdict, replace

from p3o_teleop.errors import BadInputError, suggest
from p3o_teleop.protocol.options import DEFAULT_METHOD, require_method
from p3o_teleop.protocol.sources import require_foreign_method
from p3o_teleop.utils.plugins import is_plugin, load_plugin
from p3o_trainer.algos.align import Align
from p3o_trainer.algos.bc import BC
from p3o_trainer.algos.lusr import LUSR
from p3o_trainer.algos.pad import PAD, PADPretraining
from p3o_trainer.algos.ppo import PPO
from p3o_trainer.algos.road_fit import FitRoad
from p3o_trainer.algos.stage import Stage
from p3o_trainer.algos.wappo import WAPPO
from p3o_trainer.config import RunConfig
from p3o_trainer.nets.agent import Agent, CloneAgent
from p3o_trainer.nets.foreign import ForeignAgent
from p3o_trainer.nets.inverse_dynamics import InverseDynamicsAgent
from p3o_trainer.nets.prompts import PromptedAgent, RepaintedAgent
from p3o_trainer.nets.vae import ContentAgent
from p3o_trainer.runs import StageRecord

PRETRAIN = "pretrain"
_GPU_BATCH_FACTOR = 4


class Method(Struct, frozen=True, kw_only=True):
    stages: tuple[Stage, ...]
    agent: type[Agent] = Agent
    from_source: bool = True
    """Start from the source's weights, and not from random ones."""
    needs_demonstrations: bool = True
    selection_tracks: int = 32
    """How many tracks choose the best policy. A budget of frames lowers it."""
    scores_in_source: bool = False
    """Score in the source variant and keep the last policy, if the target gives no reward."""
    only_imitates: bool = False
    """Keep the last policy whatever its score, and accept a slow one that finishes its laps."""
    fails_below: float = 500
    """A run that has stages and ends with a lower score has failed."""
    ignores_target: bool = False
    """Training does not depend on the target, so one run serves every variant."""

    @property
    def drives_in_target(self) -> bool:
        return any(stage.drives_in_target for stage in self.stages)


# A quick fit drives first. A longer one follows if it falls short, and then the colour prompt,
# which needs no path.
_ALIGN = Align(name="step 1", updates=400, needed_below=932, needed_below_fit=0)
_STEP_1 = (
    FitRoad(name="step 1", updates=20),
    FitRoad(name="step 1", updates=110, needed_below=932, needed_below_fit=0.95),
    _ALIGN,
    replace(_ALIGN, relative=True, needed_below=880),
)
# Large batches learn most for each second, and small ones most for each frame.
_LARGE_BATCHES = PPO(
    name="PPO",
    trains="policy",
    updates=200,
    num_envs=64,
    num_steps=32,
    epochs=2,
    minibatch_size=256,
)
_PRETRAIN = replace(
    _LARGE_BATCHES,
    name="pre-train",
    render_noise=True,
    rate=2e-3,
    muon=12.5,
    num_steps=16,
    epochs=1,
    score_every=100,
)
# Every method that drives in the target for reward stops by the same rule.
_IN_TARGET = PPO(
    name="PPO", trains="policy", updates=800, score_every=96, patience=2, patience_from=925
)
_CORRECT = replace(_IN_TARGET, name="step 2", trains="correction", rate=3e-4, score_every=48)
_PPO = replace(_IN_TARGET, rate=2e-3, muon=8.0, epochs=2, max_reward=0.09, gae_lambda=0.8)
_FINE_TUNE = replace(_PPO, muon=15.0, ent_coef=0.02)
_PROMPT_BC = BC(name="step 1", trains="prompt", updates=100)
_PROMPT_PPO = replace(
    _PPO, name="step 2", trains="prompt", rate=1e-3, muon=15.0, minibatch_size=256
)
_CLONE = BC(
    name="cloning",
    trains="policy",
    adapter=False,
    updates=500,
    minibatch_size=64,
    noise=15.0,
    rate=2e-3,
    mirror=True,
    shift=3,
    path_weight=3.0,
    preference=0.3,
)

METHODS = {
    "p3o-repaint": Method(agent=RepaintedAgent, stages=(*_STEP_1, _CORRECT), selection_tracks=96),
    "p3o-repaint-step1": Method(agent=RepaintedAgent, stages=_STEP_1),
    "p3o-repaint-step2": Method(
        agent=RepaintedAgent, stages=(_CORRECT,), needs_demonstrations=False
    ),
    "p3o": Method(agent=PromptedAgent, stages=(_PROMPT_BC, _PROMPT_PPO)),
    "p3o-step1": Method(agent=PromptedAgent, stages=(_PROMPT_BC,)),
    "p3o-step2": Method(agent=PromptedAgent, stages=(_PROMPT_PPO,), needs_demonstrations=False),
    "bc": Method(agent=CloneAgent, stages=(_CLONE,), from_source=False, only_imitates=True),
    "bc-ppo": Method(
        stages=(
            replace(_CLONE, updates=300, rate=1e-3, shift=0, path_weight=0.0, label_smoothing=0.5),
            replace(
                _PRETRAIN,
                name="PPO",
                render_noise=False,
                max_reward=0.09,
                updates=240,
                score_every=60,
            ),
        ),
        from_source=False,
    ),
    "ppo": Method(stages=(_PPO,), from_source=False, needs_demonstrations=False),
    "ppo-ft": Method(stages=(_FINE_TUNE,), needs_demonstrations=False),
    "lusr": Method(
        agent=ContentAgent,
        stages=(
            LUSR(name="LUSR", updates=1500),
            replace(_LARGE_BATCHES, in_source=True, render_noise=True),
        ),
        from_source=False,
        needs_demonstrations=False,
        scores_in_source=True,
        ignores_target=True,
    ),
    "wappo": Method(
        stages=(WAPPO(name="WAPPO", trains="policy", updates=100),),
        scores_in_source=True,
    ),
    "pad": Method(
        agent=InverseDynamicsAgent,
        stages=(
            PADPretraining(name="pre-train", trains="", updates=50, epochs=1, rate=5e-4, muon=5.0),
            PAD(name="PAD", updates=3000),
        ),
        needs_demonstrations=False,
        scores_in_source=True,
        fails_below=-math.inf,
    ),
    "randomised": Method(
        stages=(
            replace(
                _PRETRAIN,
                in_source=True,
                randomised=True,
                render_noise=False,
                max_reward=0.08,
                updates=800,
                score_every=None,
            ),
        ),
        needs_demonstrations=False,
        scores_in_source=True,
        ignores_target=True,
    ),
    "zero-shot": Method(stages=(), needs_demonstrations=False),
    "random": Method(stages=(), from_source=False, needs_demonstrations=False),
    # Its source is a new random policy, and its target is the variant to pre-train in.
    PRETRAIN: Method(
        stages=(_PRETRAIN,),
        needs_demonstrations=False,
        selection_tracks=100,
    ),
}

_FOREIGN_PPO = replace(
    _IN_TARGET, num_envs=16, epochs=1, score_every=24, patience=3, patience_from=-math.inf
)
_FOR_FOREIGN_SOURCE = {
    DEFAULT_METHOD: Method(
        agent=ForeignAgent,
        stages=(*_STEP_1, replace(_FOREIGN_PPO, name="step 2", trains="prompt", minibatch_size=16)),
    ),
    "p3o-repaint-step1": Method(agent=ForeignAgent, stages=_STEP_1),
    # It trains the whole agent: the source, and the critic beside it. No prompt is fitted.
    "ppo-ft": Method(
        agent=ForeignAgent,
        stages=(replace(_IN_TARGET, trains="", rate=3e-5, score_every=48),),
        needs_demonstrations=False,
    ),
    "zero-shot": Method(agent=ForeignAgent, stages=(), needs_demonstrations=False),
}


def method_of(config: RunConfig, *, on_gpu: bool = False) -> Method:
    """Return the configured method, with the settings applied."""
    if config.foreign or config.source_code:
        require_foreign_method(config.method)
        method = _FOR_FOREIGN_SOURCE[config.method]
    elif is_plugin(config.method):
        method = load_plugin(config.method, Method)
    else:
        if config.method != PRETRAIN:
            require_method(config.method)
        method = METHODS[config.method]
    if config.offline and method.drives_in_target:
        method = replace(method, stages=tuple(s for s in method.stages if not s.drives_in_target))
        if not method.stages:
            raise BadInputError(f"{config.method} learns only by driving; leave out --offline")
    # A GPU takes no longer over larger batches, so PPO gets them unless frames are limited.
    stages = [_widened(each) if on_gpu and not config.frames else each for each in method.stages]
    if config.method == PRETRAIN and config.seconds:  # Top speed takes long to learn safely.
        stages = [replace(each, max_reward=0.06 + config.seconds / 1200) for each in stages]
    kinds = [type(stage).__name__ for stage in stages]
    always_run = [i for i, each in enumerate(stages) if each.needed_below == math.inf]
    for key, value in config.settings.items() if stages else ():
        kind, _, field = key.rpartition(".")
        if kind and kind not in kinds:
            raise BadInputError(f'{config.method} has no stage "{kind}"; {suggest(kind, kinds)}')
        for index in [i for i, each in enumerate(kinds) if each == kind] or always_run[-1:] or [-1]:
            stages[index] = _changed(stages[index], field, value)
    unscored = any(stage.patience and not stage.score_every for stage in stages)
    if unscored and any(key.endswith("patience") for key in config.settings):
        raise BadInputError("patience needs regular scores; also set score_every")
    shortened = config.seconds or any(key.endswith("updates") for key in config.settings)
    if config.method == PRETRAIN and shortened:  # A partly trained source was asked for.
        method = replace(method, fails_below=-math.inf)
    return replace(method, stages=tuple(stages))


def stage_of_format_1(method: Method, stage: int) -> int:
    """Return where a run of format 1 continues. Its step 1, if unfinished, starts again."""
    if stage < 0 or not any(isinstance(each, FitRoad) for each in method.stages):
        return stage
    length = 2 if method.agent is ForeignAgent else 3
    return stage - length + len(_STEP_1) if stage >= length else 0


def describe_stages(method: Method) -> tuple[StageRecord, ...]:
    def describe(value: object) -> object:
        return float(value) if isinstance(value, float) else type(value).__name__

    return tuple(
        StageRecord(type(stage).__name__, to_builtins(asdict(stage), enc_hook=describe))
        for stage in method.stages
    )


def as_recorded(method: Method, records: tuple[StageRecord, ...]) -> Method:
    """Give the stages a run's own numbers, whatever the device and the defaults are now."""
    now = ", ".join(type(stage).__name__ for stage in method.stages)
    if now != (then := ", ".join(record.kind for record in records)):
        raise BadInputError(f"the run's stages were {then}, but are now {now}; start a new run")
    stages = []
    for stage, record in zip(method.stages, records, strict=True):
        for field, value in record.settings.items():
            if isinstance(value, int | float) and getattr(stage, field, value) != value:
                stage = _changed(stage, field, value)
        stages.append(stage)
    return replace(method, stages=tuple(stages))


def _widened(stage: Stage) -> Stage:
    if not isinstance(stage, PPO):
        return stage
    sizes = ("num_envs", "minibatch_size")
    return replace(stage, **{name: _GPU_BATCH_FACTOR * getattr(stage, name) for name in sizes})


def _changed(stage: Stage, field: str, value: float) -> Stage:
    fields = asdict(stage)
    if field not in fields:
        raise BadInputError(f'"{field}" is not a setting of {stage.name}; {suggest(field, fields)}')
    if not math.isfinite(value):
        raise BadInputError(f"settings: {field} is {value}; give a finite number")
    try:
        return convert(fields | {field: value}, type(stage), strict=False)
    except ValidationError as error:
        raise BadInputError(f"settings: {error}") from None
