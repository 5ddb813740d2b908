kind: flat          # the model's own floor. The other keys are the defaults of the other terrains
tiles: []           # the kinds of ground, each {name, _target_, share, ...}; see docs/terrain.md
levels: 6
tile_m: 8.0
cell_m: 0.1         # the grid spacing of a height field
solid: true         # false turns boxes and meshes into a height field, in which a riser is a ramp
seed: 0
# A tile takes those of these five that it has a parameter for. They hold at the top level.
max_slope: 0.4      # rise over run
max_bump: 0.12      # m, from trough to crest
max_step: 0.12      # m
rise: null          # m, a stair's height, or [at the lowest level, at the highest]; null is max_step
tread: 0.4          # m; or a range
# For terrain=custom.
path: null          # a height map (png, npy) or a mesh (obj, stl, ply, glb, off, dae)
height_m: 0.5       # the height of white above black in an image
scale: 1.0          # m per unit of a mesh, or of an array's heights
up: null            # a mesh's up axis, y or z; null is z, unless the mesh seems to lie on its side
max_faces: 2000     # a larger mesh is decimated. Each face is a geom, and slows the physics
