"""The fields that kernelgate reads in definitions, workloads and solutions. Others are ignored."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from kernelgate.problem.fields import Amount, Extent, Size, dtype_name
from kernelgate.spec.formats.unpacking import MAX_FILES, inner_path

FLOAT4 = ("float4_e2m1", "float4_e2m1fn_x2")

Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]+$", max_length=250)]
InnerPath = Annotated[str, AfterValidator(inner_path)]


def _require(model: BaseModel, kind: str, *fields: str) -> None:
    for field in (field for field in fields if getattr(model, field) is None):
        raise ValueError(f"the type `{kind}` needs the field `{field}`")


class Axis(BaseModel):
    type: Literal["const", "var", "expr"]
    value: Size | None = None
    expression: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _require(self, self.type, *{"const": ["value"], "expr": ["expression"]}.get(self.type, []))
        return self


class Operand(BaseModel):
    shape: list[Extent] | None  # None for a Python number
    dtype: Annotated[str, AfterValidator(lambda name: name if name in FLOAT4 else dtype_name(name))]
    description: str | None = None


class Definition(BaseModel):
    name: Name
    op_type: str | None = None
    axes: dict[Name, Axis]
    inputs: dict[Name, Operand]
    outputs: Annotated[dict[Name, Operand], Field(min_length=1)]
    reference: str
    custom_inputs_entrypoint: str | None = None

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        for name in (name for name in self.outputs if name in self.inputs):
            raise ValueError(f"outputs.{name}: an input has this name too")
        return self


class Given(BaseModel):
    """Where a workload takes one input from."""

    type: Literal["random", "scalar", "safetensors", "custom"] = "random"
    value: bool | int | float | None = None
    path: Name | None = None
    tensor_key: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needed = {"scalar": ["value"], "safetensors": ["path", "tensor_key"]}
        _require(self, self.type, *needed.get(self.type, []))
        return self


class Closeness(BaseModel):
    """A workload's `tolerance`, with the defaults of SOL-ExecBench."""

    max_atol: Amount = 1e-2
    max_rtol: Amount = 1e-2
    required_matched_ratio: Annotated[Amount, Field(le=1)] = 0.99
    max_error_cap: Amount | None = None
    allow_negative_inf: bool = False


class Workload(BaseModel):
    uuid: Name
    axes: dict[str, Size]
    inputs: dict[str, Given]
    tolerance: Closeness = Closeness()


class Trace(BaseModel):
    """A line of flashinfer-bench's workloads."""

    definition: str
    workload: Workload


class SourceFile(BaseModel):
    path: InnerPath
    content: str | None = None  # if there is none, the file is beside the solution


class CompileOptions(BaseModel):
    cflags: list[str] = []
    cuda_cflags: list[str] = ["-O3", "--use_fast_math"]
    ld_flags: list[str] = ["-lcuda"]


class BuildSpec(BaseModel):
    languages: list[Name] = []  # SOL-ExecBench has this, and flashinfer-bench has `language`
    language: Name | None = None
    entry_point: str
    dependencies: list[str] = []
    binding: Name | None = None
    destination_passing_style: bool = True
    compile_options: CompileOptions | None = None

    @model_validator(mode="after")
    def _has_language(self) -> Self:
        if not (self.languages or self.language):
            raise ValueError("it needs the field `languages` or `language`")
        return self


class Solution(BaseModel):
    spec: BuildSpec
    sources: Annotated[list[SourceFile], Field(min_length=1, max_length=MAX_FILES)]
