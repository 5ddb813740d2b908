"""The schema of the terrain: flat, a list of tiles, or a file."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from rlpipe.config.sections.base import Name, Section, Term, ordered

FLAT = "flat"
HEIGHT_MAPS, MESHES = (".png", ".npy"), (".obj", ".stl", ".ply", ".glb", ".off", ".dae")
# A tile's function gets those of these that it has a parameter for, unless its entry sets them.
SHARED = ("max_slope", "max_bump", "max_step", "rise", "tread")
Rise = Annotated[float, Field(ge=0, le=1)]
Tread = Annotated[float, Field(ge=0.1, le=2)]


class TileTerm(Term):
    """A kind of tile. `share` is its relative probability of being assigned to an environment."""

    name: Name
    share: PositiveFloat = 1


class Terrain(Section):
    """The ground: flat, tiles in levels of difficulty, or a height map or mesh from a file."""

    kind: str
    tiles: Annotated[list[TileTerm], Field(max_length=32)]
    levels: Annotated[int, Field(ge=1, le=20)]
    tile_m: Annotated[float, Field(ge=3, le=20)]
    cell_m: Annotated[float, Field(ge=0.01, le=2)]
    solid: bool
    seed: NonNegativeInt
    max_slope: NonNegativeFloat
    max_bump: NonNegativeFloat
    max_step: NonNegativeFloat
    rise: Rise | Annotated[tuple[Rise, Rise], AfterValidator(ordered)] | None
    tread: Tread | Annotated[tuple[Tread, Tread], AfterValidator(ordered)]
    path: str | None
    height_m: PositiveFloat
    scale: PositiveFloat
    up: Literal["y", "z"] | None
    max_faces: Annotated[int, Field(ge=10, le=20_000)]

    @property
    def is_uneven(self) -> bool:
        """Whether there is a terrain in place of the model's own floor."""
        return self.kind != FLAT

    @property
    def kinds(self) -> list[str]:
        """The names of the kinds of ground. A terrain from a file has one."""
        return [tile.name for tile in self.tiles] or [self.kind]

    @property
    def side(self) -> float:
        """A tile's side in m, which is a whole number of cells."""
        return round(self.tile_m / self.cell_m) * self.cell_m

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if not self.is_uneven:
            return self
        if self.tiles and self.path:
            raise ValueError("path is for terrain=custom, and this terrain is made of tiles")
        if not (self.tiles or self.path):
            raise ValueError("add terrain.path=FILE, a height map or a mesh, or list terrain.tiles")
        if len(set(self.kinds)) < len(self.kinds):
            raise ValueError("two of its tiles have the same name")
        if self.tiles and self.tile_m < 6 * self.cell_m:
            raise ValueError("a tile needs 6 cells a side or more: lower cell_m")
        return self
