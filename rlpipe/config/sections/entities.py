"""The schema of the entities that a task puts into the scene, beside robot and ground."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from rlpipe.config.sections.base import Name, NoNulls, Section, Share

SIZES = {"sphere": 1, "capsule": 2, "cylinder": 2, "box": 3, "ellipsoid": 3}
MESHES = (".stl", ".obj", ".ply", ".glb", ".dae", ".msh")


class Entity(Section):
    """A primitive `shape`, or the model or mesh in `path`. None keeps the file's own value."""

    shape: Literal["sphere", "capsule", "cylinder", "box", "ellipsoid"] | None = None
    size: Annotated[
        list[PositiveFloat], BeforeValidator(lambda v: v if isinstance(v, list) else [v])
    ] = Field(default_factory=list)
    mass: PositiveFloat | None = None
    friction: PositiveFloat | None = None
    rgba: tuple[Share, Share, Share, Share] | None = None
    path: str | None = None
    builtin: str | None = None  # a model that ships with rlpipe, unless there is a `path`
    pos: tuple[float, float, float] | None = None
    quat: tuple[float, float, float, float] | None = None
    motion: Literal["free", "fixed", "mocap"] | None = None
    attach_to: str | None = None
    collides: bool | None = None
    scale: PositiveFloat | None = None
    centred: bool = False
    hard: bool = False
    convex: bool = False

    @property
    def is_free(self) -> bool:
        """Whether the entity has a free joint."""
        return not self.attach_to and self.motion in (None, "free")

    @property
    def is_file(self) -> bool:
        """Whether the entity comes from a file, rather than from a primitive shape."""
        return bool(self.path or self.builtin)

    @property
    def is_mesh(self) -> bool:
        """Whether `path` is a bare mesh, rather than an MJCF or URDF file."""
        return (self.path or "").lower().endswith(MESHES)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if (self.shape is None) != self.is_file:
            raise ValueError("give either a shape with its size, or the path of a model")
        if self.shape and len(self.size) != SIZES[self.shape]:
            raise ValueError(f"a {self.shape} has {SIZES[self.shape]} size(s), as in MJCF, in m")
        if self.is_file and self.size:
            raise ValueError("size is for shapes; a file has its own")
        if self.scale and not self.is_mesh:
            raise ValueError(f"scale is for a mesh file: {', '.join(MESHES)}")
        if self.attach_to and self.motion not in (None, "fixed"):
            raise ValueError("an entity with attach_to moves with what it is attached to")
        return self


def _by_name(entities: Any) -> Any:
    """Convert a list of entities, each with a `name`, into a mapping by name."""
    if not isinstance(entities, list):
        return {} if entities is None else entities
    names = [entity.get("name") if isinstance(entity, dict) else None for entity in entities]
    if None in names or len(set(names)) < len(names):
        raise ValueError("each entity of a list needs a name of its own")
    return {e["name"]: {key: value for key, value in e.items() if key != "name"} for e in entities}


Entities = Annotated[dict[Name, Entity], NoNulls, BeforeValidator(_by_name)]
