"""The JSON that goes in and out. The OpenAPI document is made from these."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from mops_ppl.service import limits

NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"

_FIRST_MATCH = Field(union_mode="left_to_right")
Scalar = Annotated[int | str | float | bool, _FIRST_MATCH]
Member = Annotated[int | str | float | bool | list[Scalar | list[Scalar]], _FIRST_MATCH]
Flag = Annotated[bool | Literal[0, 1], _FIRST_MATCH]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
# One complaint about a column is enough, and a million would be slow.
type Column[T] = Annotated[list[T], Field(fail_fast=True)]

_EPISODE = {
    "step": [0, 1],
    "state": [0, 1],
    "action": [1, 1],
    "reward": [0.0, 1.0],
    "next_state": [1, 2],
}
_TABULAR: dict[str, Any] = {
    "class": "Tabular",
    "arguments": {"n_states": 3, "n_actions": 2, "horizon": 4},
}


class _Input(BaseModel):
    # A misspelt key must not pass for a default.
    model_config = ConfigDict(extra="forbid", strict=True)


class Settings(_Input):
    """Keyword arguments of `MOPS`. Those left out come from the model file, or are defaults."""

    preset: Literal["practical", "paper"] | None = None
    episodes: int | None = Field(default=None, ge=1, le=10**15)
    eta: Weight | None = None
    eta_prime: Weight | None = None
    optimism: Weight | None = None
    generator: Literal["q", "uniform", "two-sample", "design"] | None = None
    sampler: Literal["auto", "enumerate", "conjugate", "nuts"] | None = None
    seed: int | None = Field(default=None, ge=0, lt=2**63)


class ClassDescription(_Input):
    """A built-in class by name, with its constructor's arguments. Arrays are nested lists."""

    name: str = Field(alias="class")
    arguments: dict[str, JsonValue]


class NewStudy(_Input):
    """A study has either `model_class` or `model`."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "river", "model_class": _TABULAR}]}
    )

    name: str = Field(pattern=NAME)
    model_class: ClassDescription | None = None
    model: str | None = Field(
        None, description="A model file that the server was started with, named without `.py`."
    )
    settings: Settings = Settings()


class Ask(_Input):
    """The start of an episode."""

    context: Member = Field(description="Usually the episode's first state.", examples=[0])
    table: bool = Field(True, description="False leaves `actions` out of the answer.")


class Transitions(_Input):
    """Columns of equal length, as `agent.tell` takes them. Without `episode`, one episode."""

    episode: Column[Scalar] | None = None
    step: Column[int] = Field(min_length=1)
    state: Column[Member]
    action: Column[Member]
    reward: Column[float]
    next_state: Column[Member]
    terminated: Column[Flag] | None = None
    context: Column[Member] | None = None
    keep: Column[Flag] | None = None


class Batch(_Input):
    """Whole episodes under one id."""

    id: str = Field(
        min_length=1,
        max_length=200,
        description="Chosen by the client, and unique in the study. A retry sends it again.",
    )
    transitions: Transitions = Field(examples=[_EPISODE])


class Tell(Batch):
    """What happened, and optionally the start of the next episode."""

    ask: Ask | None = Field(default=None, description="Also ask, which saves a request.")


class Step(_Input):
    """A moment of an episode. Steps count from 0."""

    step: int = Field(ge=0, examples=[0])
    state: Member = Field(examples=[0])


class Sampling(BaseModel):
    """The arguments of `agent.sample_posterior`."""

    model_config = ConfigDict(extra="forbid")

    draws: int = Field(1000, ge=1, le=limits.DRAWS)
    chains: int = Field(4, ge=1, le=limits.CHAINS)
    optimism: bool = Field(True, description="False leaves optimism out, for estimates.")


class Summarising(Sampling):
    """What to sample, and which variables to summarise."""

    var_names: list[str] = Field([], description="By default every scalar variable.")


class Reporting(BaseModel):
    """The arguments of `diagnostics.summarise`. By default, the draws suit the class's size."""

    model_config = ConfigDict(extra="forbid")

    draws: int | None = Field(default=None, ge=1, le=limits.DRAWS)
    chains: int | None = Field(default=None, ge=1, le=limits.CHAINS)
    optimism: bool = True


class Catalogue(BaseModel):
    """What a study can be made from."""

    classes: dict[str, list[str]] = Field(description="Each class's arguments.")
    models: list[str]


class StudyInfo(BaseModel):
    """A study's present state."""

    name: str
    model_class: str
    model: str | None
    settings: Settings = Field(description="As given, with the seed that is used.")
    sampler: str
    horizon: int
    states: list[Any] | None = Field(description="The order of a policy's table, if it has one.")
    episodes: int


class PolicyInfo(BaseModel):
    """The policy for one episode."""

    id: str
    value: float | None = Field(description="V_M(context) of the drawn model; null if infinite.")
    probe_step: int | None
    actions: list[list[Any]] | None = Field(
        description="`actions[step][i]` is for the study's i-th state. Null if there is no table."
    )


class Receipt(BaseModel):
    """The episodes are on disk."""

    episodes: int = Field(description="How many the study now has.")
    repeated: bool = Field(description="Whether this id had been counted before.")
    policy: PolicyInfo | None


class Action(BaseModel):
    """What a policy does."""

    action: Any


class Summary(BaseModel):
    """The posterior in brief."""

    episodes: int
    optimism: bool = Field(description="Whether the draws, and so `value`, include optimism.")
    sampler: str
    warnings: list[str]
    summary: dict[str, dict[str, float | None]] = Field(description="The rows of `az.summary`.")
    probabilities: list[float] | None = Field(description="Exact weights of a finite class.")


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str
