"""The JSON that goes in and out. The OpenAPI document is made from these."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from mops_ppl.history.columns import find_columns
from mops_ppl.service import limits

NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"

_FIRST_MATCH = Field(union_mode="left_to_right")
Scalar = Annotated[int | str | float | bool, _FIRST_MATCH]
Member = Annotated[int | str | float | bool | list[Scalar | list[Scalar]], _FIRST_MATCH]
Flag = Annotated[bool | Literal[0, 1], _FIRST_MATCH]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Digits = Annotated[str, Field(pattern=r"^[0-9]{1,19}$")]
Seed = Annotated[int, Field(ge=0, lt=2**63)] | _Digits
Mask = Annotated[
    list[Flag] | None,
    Field(description="The actions that the state allows. The others are never taken there again."),
]
Id = Annotated[
    str,
    Field(
        min_length=1,
        max_length=200,
        description="Chosen by the client, and unique in the study. A retry sends it again.",
    ),
]
Draws = Annotated[int, Field(ge=1, le=limits.DRAWS)]
Chains = Annotated[int, Field(ge=1, le=limits.CHAINS)]
Optimism = Annotated[
    bool | None,
    Field(
        description="By default it is in only if the study set `optimism` or the paper's preset."
    ),
]
_Cell = TypeVar("_Cell")  # a `type` statement would clutter /docs with a schema for each use
# One complaint about a column is enough, and a million would be slow.
Column = Annotated[list[_Cell], Field(fail_fast=True)]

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
    hope: bool | None = None
    generator: Literal["q", "uniform", "two-sample", "design"] | None = None
    sampler: Literal["auto", "enumerate", "conjugate", "nuts"] | None = None
    seed: Seed | None = Field(
        default=None, description="From 2^53 on, it comes back as text, which JavaScript keeps."
    )

    @field_validator("seed")
    @classmethod
    def _read_digits(cls, seed: int | str | None) -> int | None:
        return None if seed is None else int(seed)


class ClassDescription(_Input):
    """A built-in class by name, with its constructor's arguments. Arrays are nested lists."""

    name: str = Field(alias="class")
    arguments: dict[str, JsonValue]


class Named(BaseModel):
    """All that it takes to find a new study's process."""

    name: str = Field(pattern=NAME)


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
    action_mask: Mask = None
    table: bool = Field(True, description="False leaves `actions` out of the answer.")


class Transitions(_Input):
    """Columns of equal length, as `agent.tell` takes them. Without `episode`, one episode."""

    episode: Column[Scalar] | None = None
    step: Column[Annotated[int | float | str, _FIRST_MATCH]] | None = None
    state: Column[Member] = Field(min_length=1)
    action: Column[Member]
    reward: Column[float]
    next_state: Column[Member | None] | None = None
    terminated: Column[Flag] | None = None
    truncated: Column[Flag] | None = None
    context: Column[Member] | None = None
    keep: Column[Flag] | None = None

    @model_validator(mode="before")
    @classmethod
    def _rename(cls, columns: Any) -> Any:
        """Take the other names that `agent.tell` takes, and ask about `done` as it does."""
        if not isinstance(columns, dict) or columns.keys() <= cls.model_fields.keys():
            return columns
        header = list(columns)
        places = find_columns(header, {} if "episode" in header else {"episode": None}, "The table")
        ours = {header[found[0]]: name for name, found in places.items() if len(found) == 1}
        return {ours.get(name, name): column for name, column in columns.items()}


class Batch(_Input):
    """Whole episodes under one id."""

    id: Id
    transitions: Transitions = Field(examples=[_EPISODE])


class Tell(Batch):
    """What happened, and optionally the start of the next episode."""

    ask: Ask | None = Field(default=None, description="Also ask, which saves a request.")


class Step(_Input):
    """A moment of an episode. Steps count from 0."""

    step: int = Field(ge=0, examples=[0])
    state: Member = Field(examples=[0])


class Act(Step):
    """Where a policy's action is wanted."""

    action_mask: Mask = None


class Begin(_Input):
    """The start of an episode that is played step by step. It cuts short any that is open."""

    id: Id
    context: Member = Field(description="Usually the episode's first state.", examples=[0])
    state: Member | None = Field(None, description="The first state, if it is not the context.")
    action_mask: Mask = None
    continuing: bool = Field(False, description="Whether it is a stretch of a task that goes on.")


class Observe(_Input):
    """What the latest action led to."""

    id: Id
    step: int = Field(ge=0, examples=[0], description="As the answer with that action gave it.")
    reward: float
    next_state: Member = Field(examples=[1])
    terminated: Flag = False
    truncated: Flag = False
    action_mask: Mask = None


class Sampling(BaseModel):
    """The arguments of `agent.sample_posterior`."""

    model_config = ConfigDict(extra="forbid")

    draws: Draws = 1000
    chains: Chains = 4
    optimism: Optimism = None


class Summarising(Sampling):
    """What to sample, and which variables to summarise."""

    var_names: list[str] = Field([], description="By default every scalar variable.")


class Reporting(BaseModel):
    """The arguments of `diagnostics.summarise`. By default, the draws suit the class's size."""

    model_config = ConfigDict(extra="forbid")

    draws: Draws | None = None
    chains: Chains | None = None
    optimism: Optimism = None


class Deciding(_Input):
    """By default, values refer to the starts seen, and the draws suit the class's size."""

    context: Member | None = None
    draws: Draws | None = Field(None, examples=[20])


class Choosing(Deciding):
    """What the cautious policy needs."""

    quantile: float = Field(0.1, gt=0, le=0.5, description="Lower is more cautious.")


class Evaluate(Choosing):
    """The arguments of `agent.evaluate`."""

    policies: dict[
        str, Literal["logged", "greedy", "cautious"] | dict[str, JsonValue] | list[JsonValue]
    ] = Field(
        min_length=1,
        max_length=limits.POLICIES,
        description="By name: an object from state to action; the columns [`step`,] `state`, "
        "`action` [and `probability`]; or probabilities of shape ([step,] state, action).",
        examples=[{"logged": "logged", "right": {"0": 1, "1": 1, "2": 1}}],
    )
    baseline: str | None = Field(None, description="By default the policy named `logged`.")
    chains: Chains | None = None


class Recommend(Choosing):
    """Which policy to return."""

    policy: Literal["cautious", "greedy"] = "cautious"
    at: Column[Step] = Field([], description="Where to give its action, if it has no table.")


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
    horizon: int | None
    discount: float
    states: list[Any] | None = Field(description="The order of a policy's table, if it has one.")
    episodes: int


class PolicyInfo(BaseModel):
    """The policy for one episode."""

    id: str
    value: float | None = Field(description="V_M(context) of the drawn model; null if infinite.")
    probe_step: int | None
    actions: list[list[Any]] | None = Field(
        description="`actions[step][i]` is for the study's i-th state. With no horizon, the last "
        "row serves all later steps. Null if there is no table."
    )


class Receipt(BaseModel):
    """The episodes are on disk."""

    episodes: int = Field(description="How many the study now has.")
    repeated: bool = Field(description="Whether this id had been counted before.")
    policy: PolicyInfo | None
    assumed: list[str] = Field([], description="What the table left open, and how it was read.")


class Action(BaseModel):
    """What a policy does."""

    action: Any


class Progress(BaseModel):
    """Where an episode stands. The steps before this one are on disk."""

    step: int
    action: Any = Field(description="To take now. Null when the episode is done.")
    done: bool


class Summary(BaseModel):
    """The posterior in brief."""

    episodes: int
    optimism: bool = Field(description="Whether the draws, and so `value`, include optimism.")
    sampler: str
    warnings: list[str]
    summary: dict[str, dict[str, float | None]] = Field(description="The rows of `az.summary`.")
    probabilities: list[float] | None = Field(description="Exact weights of a finite class.")


class Comparison(BaseModel):
    """The posterior values of some policies, without optimism."""

    episodes: int
    policies: dict[str, dict[str, float | None]] = Field(
        description="Each one's mean, sd and 90% interval, and its gain over the baseline."
    )
    probability_better: dict[str, dict[str, float | None]] = Field(
        description="`[a][b]` is the chance that a is worth more than b."
    )


class Recommended(BaseModel):
    """A policy to use after learning."""

    episodes: int
    value: float | None
    lower_value: float | None = Field(description="The cautious policy's value at `quantile`.")
    actions: list[list[Any]] | None = Field(description="As in the answer to `ask`.")
    at: list[Any]


class Information(BaseModel):
    """Where more data would change the decision."""

    episodes: int
    states: list[Any]
    actions: list[Any]
    gain: list[list[float | None]] = Field(description="By state and action, in units of return.")


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str
