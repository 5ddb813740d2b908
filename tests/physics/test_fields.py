"""Every real-valued field either acts as in a model compiled with its value, or is refused."""

import functools
import operator
from importlib.util import find_spec
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from mujoco.batch import MODEL_FIELDS
from support import config_of, require

from rlpipe.errors import UserError
from rlpipe.physics.engines import make_engine
from rlpipe.physics.fields import INERT, nominal, require_variable
from rlpipe.physics.interface import at_home
from rlpipe.physics.traits import choose_engine
from rlpipe.scene.scene import Scene

RIG, SUBSTEPS = str(Path(__file__).with_name("rig.xml")), 25
SOFT, SOFTER = [0.5, 0.6, 0.01, 0.5, 2], [0.2, 0.3, 0.01, 0.5, 2]
SLOW, SLOWER = [0.05, 1], [0.1, 1]
TURNED, TURNED_MORE = [1, 0, 0.03, 0.02], [1, 0, -0.05, 0.1]
# For each field: the element, its attribute in MjSpec, and two values.
CASES = {
    "actuator_actrange": ("actuator motor", "actrange", [-0.5, 0.5], [-0.1, 0.1]),
    "actuator_armature": ("actuator motor", "armature", 0.02, 0.1),
    "actuator_biasprm": ("actuator motor", "biasprm", [0.5, -1], [1, -2, -0.5]),
    "actuator_cranklength": ("actuator crank", "cranklength", 0.2, 0.12),
    "actuator_ctrlrange": ("actuator winch", "ctrlrange", [-0.5, 0.5], [-0.1, 0.1]),
    "actuator_damping": ("actuator motor", "damping", [0.1], [0.5]),
    "actuator_dampingpoly": ("actuator motor", "damping", [None, 0.1], [None, 0.3]),
    "actuator_dynprm": ("actuator motor", "dynprm", [0.01], [0.1]),
    "actuator_forcerange": ("actuator crank", "forcerange", [-0.5, 0.5], [-0.1, 0.1]),
    "actuator_gainprm": ("actuator motor", "gainprm", [2], [-2]),
    "actuator_gear": ("actuator winch", "gear", [8], [2]),
    "body_gravcomp": ("body right", "gravcomp", 0.3, 1),
    "body_inertia": ("body arm", "inertia", [0.02, 0.03, 0.04], [0.1, 0.1, 0.1]),
    "body_ipos": ("body wheel", "ipos", [0.02, 0, 0], [-0.05, 0, 0]),
    "body_iquat": ("body arm", "iquat", [1, 0, 0, 1], [1, 1, 0, 0]),
    "body_mass": ("body right", "mass", 1.5, 3),
    "body_pos": ("body ledge", "pos", [1, 0, 0.002], [1, 0, -0.05]),
    "body_quat": ("body ledge", "quat", TURNED, TURNED_MORE),
    "cam_pos": ("camera eye", "pos", [0, 0, 2], [0, 1, 2]),
    "cam_quat": ("camera eye", "quat", TURNED, TURNED_MORE),
    "dof_armature": ("joint swing", "armature", 0.02, 0.1),
    "dof_damping": ("joint swing", "damping", [0.1], [0.5]),
    "dof_dampingpoly": ("joint swing", "damping", [None, 0.1], [None, 0.3]),
    "dof_frictionloss": ("joint wheel", "frictionloss", 1, 0.05),
    "dof_solimp": ("joint wheel", "solimp_friction", SOFT, SOFTER),
    "dof_solref": ("joint wheel", "solref_friction", SLOW, SLOWER),
    "eq_data": ("equality gear", "data", [0.002, 1], [0.01, 0.5]),
    "eq_solimp": ("equality gear", "solimp", SOFT, SOFTER),
    "eq_solref": ("equality gear", "solref", SLOW, SLOWER),
    "geom_adhesion": ("geom puck", "adhesion", 2, 10),
    "geom_friction": ("geom puck", "friction", [0.5], [0.1]),
    "geom_gap": ("geom puck", "gap", 0.001, 0.02),
    "geom_margin": ("geom puck", "margin", 0.002, 0.01),
    "geom_pos": ("geom floor", "pos", [0, 0, 0.001], [0, 0, -0.05]),
    "geom_quat": ("geom ledge", "quat", TURNED, TURNED_MORE),
    "geom_size": ("geom rider", "size", [0.052], [0.06]),
    "geom_solimp": ("geom puck", "solimp", SOFT, SOFTER),
    "geom_solref": ("geom puck", "solref", SLOW, SLOWER),
    "geom_surfacevel": ("geom floor", "surfacevel", [0.3], [2]),
    "jnt_actfrcrange": ("joint wheel", "actfrcrange", [-0.03, 0.03], [-0.001, 0.001]),
    "jnt_axis": ("joint wheel", "axis", [0, 1, 0.2], [1, 0.5, 0]),
    "jnt_margin": ("joint swing", "margin", 0.01, 0.05),
    "jnt_pos": ("joint swing", "pos", [0.02, 0, 0], [0.1, 0, 0]),
    "jnt_range": ("joint swing", "range", [-1, 0.04], [-1, 0.015]),
    "jnt_solimp": ("joint swing", "solimp_limit", SOFT, SOFTER),
    "jnt_solref": ("joint swing", "solref_limit", SLOW, SLOWER),
    "jnt_stiffness": ("joint swing", "stiffness", [3], [20]),
    "jnt_stiffnesspoly": ("joint swing", "stiffness", [None, 50], [None, 200]),
    "opt.density": ("option", "density", 10, 1000),
    "opt.gravity": ("option", "gravity", [0, 0, -9], [1, 0, -5]),
    "opt.impratio": ("option", "impratio", 2, 20),
    "opt.ls_tolerance": ("option", "ls_tolerance", 0.005, 0.001),
    "opt.magnetic": ("option", "magnetic", [0, 1, 0], [1, 0, 0]),
    "opt.timestep": ("option", "timestep", 0.0021, 0.001),
    "opt.tolerance": ("option", "tolerance", 1e-9, 1e-8),
    "opt.viscosity": ("option", "viscosity", 0.1, 2),
    "opt.wind": ("option", "wind", [1, 0, 0], [-5, 0, 0]),
    "pair_adhesion": ("pair pair", "adhesion", 2, 10),
    "pair_friction": ("pair pair", "friction", [0.5, 0.5], [0.1, 0.1]),
    "pair_gap": ("pair pair", "gap", 0.001, 0.02),
    "pair_margin": ("pair pair", "margin", 0.002, 0.01),
    "pair_solimp": ("pair pair", "solimp", SOFT, SOFTER),
    "pair_solref": ("pair pair", "solref", SLOW, SLOWER),
    "pair_solreffriction": ("pair pair", "solreffriction", SLOW, SLOWER),
    "qpos0": ("joint swing", "ref", 0.1, 0.6),
    "qpos_spring": ("joint swing", "springref", 0.1, -0.5),
    "sensor_cutoff": ("sensor where", "cutoff", 0.9, 0.2),
    "site_pos": ("site tip", "pos", [0.4, 0, 0], [0, 0.1, 0]),
    "site_quat": ("site tip", "quat", TURNED, TURNED_MORE),
    "site_size": ("site tip", "size", [0.01], [0.02]),
    "tendon_actfrcrange": ("tendon belt", "actfrcrange", [-0.4, 0.4], [-0.01, 0.01]),
    "tendon_armature": ("tendon belt", "armature", 0.5, 3),
    "tendon_damping": ("tendon belt", "damping", [2], [20]),
    "tendon_dampingpoly": ("tendon belt", "damping", [None, 5], [None, 30]),
    "tendon_frictionloss": ("tendon belt", "frictionloss", 30, 1),
    "tendon_lengthspring": ("tendon belt", "springlength", [0.02, 0.03], [0.2, 0.3]),
    "tendon_margin": ("tendon belt", "margin", 0.002, 0.02),
    "tendon_range": ("tendon belt", "range", [-0.005, 1], [0.005, 1]),
    "tendon_solimp_fri": ("tendon belt", "solimp_friction", SOFT, SOFTER),
    "tendon_solimp_lim": ("tendon belt", "solimp_limit", SOFT, SOFTER),
    "tendon_solref_fri": ("tendon belt", "solref_friction", SLOW, SLOWER),
    "tendon_solref_lim": ("tendon belt", "solref_limit", SLOW, SLOWER),
    "tendon_stiffness": ("tendon belt", "stiffness", [100], [500]),
    "tendon_stiffnesspoly": ("tendon belt", "stiffness", [None, 3e3], [None, 2e4]),
}
# The compiler works these out in the reference pose, and they stay nominal unless set themselves.
CONSTANTS = ("body_invweight0", "dof_invweight0", "tendon_invweight0", "tendon_length0")
# In this rig, MuJoCo's own motion does not depend on these.
WITHOUT_EFFECT = {
    *("opt.tolerance", "opt.ls_tolerance", "site_size", "pair_solreffriction", "tendon_length0"),
}
REFUSED = {
    "native": set(),
    "warp": set(),
    "mjx": {
        *("actuator_armature", "actuator_damping", "actuator_dampingpoly"),
        *("jnt_stiffnesspoly", "dof_dampingpoly", "tendon_stiffnesspoly", "tendon_dampingpoly"),
        *("geom_surfacevel", "geom_adhesion", "pair_adhesion"),
    },
}


def build(values, crank=True):
    spec = mujoco.MjSpec.from_file(RIG)
    if not crank:  # MJX has no such transmission
        spec.actuator("crank").trntype = mujoco.mjtTrn.mjTRN_JOINT
        spec.actuator("crank").target, spec.actuator("crank").gear[0] = "wheel", 0.3
    for body in spec.bodies[1:]:
        body.simple = False  # as in every scene that rlpipe opens
    for name, value in values.items():
        (kind, *label), attribute = CASES[name][0].split(), CASES[name][1]
        element = getattr(spec, kind)(*label) if label else spec.option
        if isinstance(value, list):
            old = np.array(getattr(element, attribute))
            value = [o if v is None else v for o, v in zip(old, value, strict=False)]
            value += old[len(value) :].tolist()
        setattr(element, attribute, value)
    return spec


def motion(model):
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    data.qpos[:] = 0
    mujoco.mj_step(model, data, SUBSTEPS)
    return np.hstack([data.qpos, data.qvel, data.sensordata])


def simulate(step, model, fields):
    worlds = len(next(iter(fields.values())))
    start = at_home(model).replace(qpos=jnp.zeros(model.nq), qvel=jnp.float32(model.key_qvel[0]))
    physics = jax.tree.map(lambda leaf: jnp.stack([leaf] * worlds), start)
    after = step(physics, np.tile(np.float32(model.key_ctrl), (worlds, 1)), fields)
    return np.hstack([after.qpos, after.qvel, after.sensordata])


def engine_for(name, spec):
    limits = ("robot.solver_iterations=model", "robot.line_search_iterations=model")
    config = config_of(f"physics={name}", *limits)
    scene = Scene(spec.compile(), (), config.terrain, 0.05, SUBSTEPS, spec)
    return make_engine(scene, config.physics, config.robot)


@functools.cache
def trials(accepted, from_zero):
    """The nominal spec, and for each field a model compiled with another value of it."""
    start = {} if from_zero else {name: CASES[name][2] for name in accepted if name in CASES}
    crank = "actuator_cranklength" in accepted
    spec, models = build(start, crank), {}
    base = spec.compile()
    for name in accepted:
        changes = {name: CASES[name][2 if from_zero else 3]} if name in CASES else {}
        models[name] = model = build(start | changes, crank).compile()
        for constant in CONSTANTS:
            getattr(model, constant)[:] = getattr(base, constant) * (20 if constant == name else 1)
    return spec, models


def test_every_field_is_tried_or_refused_or_no_part_of_the_physics():
    model, seen = build({}).compile(), set()
    for name in MODEL_FIELDS:
        if np.asarray(operator.attrgetter(name)(model)).dtype.kind == "f" and not INERT.match(name):
            try:
                require_variable(name)
                seen.add(name)
            except UserError as error:
                assert name in str(error)
    assert seen == {*CASES, *CONSTANTS}


def test_the_rig_shows_each_fields_effect():
    visible = set()
    for from_zero in (True, False):
        spec, models = trials((*CASES, *CONSTANTS), from_zero)
        usual = motion(spec.compile())
        visible |= {n for n, model in models.items() if np.abs(motion(model) - usual).max() > 3e-3}
    assert {*CASES, *CONSTANTS} - visible == WITHOUT_EFFECT


@pytest.mark.parametrize("name", sorted(REFUSED["mjx"]))
def test_mjx_refuses_a_model_with_values_that_it_would_ignore(name):
    with pytest.raises(UserError, match=f"{name} would have no effect"):
        choose_engine(build({name: CASES[name][2]}).compile(), "mjx", "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("from_zero", [True, False])
@pytest.mark.parametrize("engine", ["native", "mjx", "warp"])
def test_a_world_moves_like_a_model_compiled_with_its_fields(engine, from_zero):
    require(engine != "warp" or find_spec("warp"), "needs the extra `warp`")
    accepted = tuple(name for name in (*CASES, *CONSTANTS) if name not in REFUSED[engine])
    accepted = tuple(name for name in accepted if (engine, name) != ("mjx", "actuator_cranklength"))
    spec, models = trials(accepted, from_zero)
    step, base = engine_for(engine, spec), spec.compile()
    # Each world differs in one field. Where it costs no compilation, no other field is passed.
    groups = [[name] for name in accepted] if engine == "native" else [accepted]
    errors = {}
    for group in groups:
        fields = {
            name: np.stack([nominal(models[name] if n == name else base, name) for n in group])
            for name in group
        }
        for name, ours in zip(group, simulate(step, base, fields), strict=True):
            errors[name] = np.abs(ours - motion(models[name])).max()
    assert not {name: error for name, error in errors.items() if not error < 1e-3}
    for name in sorted(REFUSED[engine]) if from_zero else []:
        with pytest.raises(UserError, match="physics=native"):
            simulate(step, base, {name: nominal(base, name)[None]})
