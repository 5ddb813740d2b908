"""Small legged robots, written as MJCF or URDF, with the traits of real users' files."""

import itertools
import xml.etree.ElementTree as ET
from dataclasses import dataclass, field

import numpy as np

X, Y, Z = np.eye(3)
AXES = {
    f"{s}{name}": v * int(f"{s}1") for name, v in zip("xyz", np.eye(3), strict=True) for s in "+-"
}
FRAMES = [(up, ahead) for up, ahead in itertools.product(AXES, AXES) if up[1] != ahead[1]]


@dataclass
class Link:
    name: str
    parent: str
    pos: np.ndarray
    axis: np.ndarray
    limits: tuple[float, float] | None
    end: np.ndarray = field(default_factory=lambda: np.zeros(3))
    kind: str = "rod"  # or `wheel`, `sole`


@dataclass
class Legged:
    """Angles turn a link backwards from straight down. The links' frames are all the base's."""

    legs: int = 4
    length: float = 0.2  # m, of the thigh and of the shank
    mass: float = 8.0
    zero: tuple[float, float] = (0, 0)  # of thigh and shank, when their joints are at zero
    hip_range: tuple[float, float] | None = (-1.5, 2.0)  # these count from a straight leg
    knee_range: tuple[float, float] | None = (-2.7, 0.0)
    up: str = "+z"
    forward: str = "+x"
    named: bool = True
    wheels: bool = False

    def links(self):
        rows = {2: {"": 0}, 4: {"front_": 1, "rear_": -1}, 6: {"front_": 1, "mid_": 0, "rear_": -1}}
        sides, (thigh, shank) = {"left": 1, "right": -1}, self.zero
        places = itertools.product(rows[self.legs].items(), sides.items())
        upper, lower = (-self.length * (np.sin(a) * X + np.cos(a) * Z) for a in self.zero)

        def shifted(limits, by):
            return limits and (limits[0] - by, limits[1] - by)

        for number, ((row, x), (side, y)) in enumerate(places):
            leg = f"{row}{side}" if self.named else f"part{number}"
            hip = self.length * (1.1 * x * X + 0.55 * y * Y)
            yield Link(f"{leg}_roll", "trunk", hip, X, (-0.7, 0.7))
            yield Link(f"{leg}_hip", f"{leg}_roll", 0 * X, Y, shifted(self.hip_range, thigh), upper)
            knee = shifted(self.knee_range, shank - thigh)
            yield Link(f"{leg}_knee", f"{leg}_hip", upper, Y, knee, lower)
            if self.wheels:
                yield Link(f"{leg}_spin", f"{leg}_knee", lower, Y, None, kind="wheel")
            elif self.legs == 2:
                sole = self.length * (0.1 * X - 0.15 * Z)
                yield Link(f"{leg}_ankle", f"{leg}_knee", lower, Y, (-1.5, 1.5), sole, "sole")

    @property
    def effort(self):
        return 15 * self.mass * self.length

    def text(self, vector):
        up, forward = AXES[self.up], AXES[self.forward]
        return " ".join(f"{v:.6f}" for v in vector @ np.array([forward, np.cross(up, forward), up]))

    def box(self, *sizes):
        return self.text(self.length * np.array(sizes)).replace("-", "")

    def mjcf(self):
        root = ET.Element("mujoco")
        ET.SubElement(root, "compiler", angle="radian")
        world, actuators = ET.SubElement(root, "worldbody"), ET.SubElement(root, "actuator")
        bodies = {"trunk": ET.SubElement(world, "body", name="trunk", pos="0 0 1")}
        ET.SubElement(bodies["trunk"], "freejoint")
        size = self.box(0.3 if self.legs == 2 else 1.2, 0.4, 0.2)
        ET.SubElement(bodies["trunk"], "geom", type="box", size=size, mass=str(self.mass))
        for link in self.links():
            name, radius = link.name, 0.1 * self.length
            body = ET.SubElement(bodies[link.parent], "body", name=name, pos=self.text(link.pos))
            joint = ET.SubElement(body, "joint", name=name, axis=self.text(link.axis))
            joint.attrib |= {"range": "{} {}".format(*link.limits)} if link.limits else {}
            shape = {
                "type": "capsule",
                "size": str(radius),
                "fromto": f"0 0 0 {self.text(link.end)}",
            }
            if link.kind == "wheel":
                shape = {
                    "type": "cylinder",
                    "size": f"{3 * radius} {radius}",
                    "zaxis": self.text(Y),
                }
            elif link.kind == "sole":
                shape = {
                    "type": "box",
                    "size": self.box(0.4, 0.15, 0.04),
                    "pos": self.text(link.end),
                }
            elif not link.end.any():
                shape = {"size": str(radius)}
            ET.SubElement(body, "geom", shape, mass=str(self.mass / 30))
            limits = f"-{self.effort} {self.effort}"
            ET.SubElement(actuators, "motor", name=name, joint=name, ctrlrange=limits)
            bodies[name] = body
        return root

    def urdf(self):
        root = ET.Element("robot", name="legged")

        def add_link(name, mass, moment, at, shape, **sizes):
            link = ET.SubElement(root, "link", name=name)
            inertial, collision = ET.SubElement(link, "inertial"), ET.SubElement(link, "collision")
            ET.SubElement(inertial, "origin", xyz=self.text(at / 2))
            ET.SubElement(inertial, "mass", value=str(mass))
            moments = dict.fromkeys(("ixx", "iyy", "izz"), str(mass * moment * self.length**2))
            ET.SubElement(inertial, "inertia", moments, ixy="0", ixz="0", iyz="0")
            ET.SubElement(collision, "origin", xyz=self.text(at))
            ET.SubElement(ET.SubElement(collision, "geometry"), shape, sizes)

        size = self.box(0.6 if self.legs == 2 else 2.4, 0.8, 0.4)
        add_link("trunk", self.mass, 0.3, 0 * X, "box", size=size)
        for link in self.links():
            radius = self.length * (0.3 if link.kind == "wheel" else 0.1)
            shape, sizes = "sphere", {"radius": str(radius)}
            if link.kind == "sole":
                shape, sizes = "box", {"size": self.box(0.8, 0.3, 0.08)}
            add_link(link.name, self.mass / 30, 0.08, link.end, shape, **sizes)
            kind = "revolute" if link.limits else "continuous"
            joint = ET.SubElement(root, "joint", name=link.name, type=kind)
            ET.SubElement(joint, "parent", link=link.parent)
            ET.SubElement(joint, "child", link=link.name)
            ET.SubElement(joint, "origin", xyz=self.text(link.pos))
            ET.SubElement(joint, "axis", xyz=self.text(link.axis))
            limits = dict(zip(("lower", "upper"), map(str, link.limits or ()), strict=False))
            ET.SubElement(joint, "limit", limits, effort=str(self.effort), velocity="20")
        return root


def knees(root):
    return [body for body in root.iter("body") if body.get("name").endswith("_knee")]


def without_motor(root, joint):
    actuators = root.find("actuator")
    actuators.remove(actuators.find(f"*[@joint='{joint}']"))
    return root


def with_push_rods(root, length=0.2):
    """Each knee is passive, and moved by a crank at the hip through a parallelogram."""
    loops = ET.SubElement(root, "equality")
    pin = "-0.05 0 0" if len(knees(root)) == 2 else "-0.05 0 0.05"  # so that it never lies flat
    for knee in knees(root):
        leg = knee.get("name").removesuffix("_knee")
        crank = f"""<body name="{leg}_crank">
            <joint name="{leg}_crank" axis="0 1 0" armature="0.005"/>
            <geom type="capsule" fromto="0 0 0 {pin}" size="0.005" mass="0.05"/>
            <body name="{leg}_rod" pos="{pin}"><joint name="{leg}_rod" axis="0 1 0"/>
              <geom type="capsule" fromto="0 0 0 0 0 -{length}" size="0.005" mass="0.05"/>
            </body></body>"""
        root.find(f".//body[@name='{leg}_hip']").append(ET.fromstring(crank))
        ends = {"body1": f"{leg}_rod", "body2": f"{leg}_knee", "anchor": f"0 0 -{length}"}
        ET.SubElement(loops, "connect", ends, name=leg, solref="0.005 1")
        motor = root.find(f"actuator/motor[@joint='{leg}_knee']")
        motor.attrib.update(name=f"{leg}_crank", joint=f"{leg}_crank")
    return root


def with_heel_springs(root):
    """Each push rod ends on a leaf spring, which branches off the shank."""
    for knee in knees(root):
        heel = knee.get("name").replace("_knee", "_heel")
        leaf = f"""<body name="{heel}"><joint name="{heel}" axis="0 1 0" stiffness="300"/>
            <inertial pos="-0.03 0 0" mass="0.1" diaginertia="1e-3 1e-3 1e-3"/></body>"""
        knee.append(ET.fromstring(leaf))
        root.find(f"equality/connect[@body2='{knee.get('name')}']").set("body2", heel)
    return root


def with_five_bars(root):
    """Each leg is a rhombus: its mirror image, front to back, meets it at the toe."""
    loops = ET.SubElement(root, "equality")
    for knee in knees(root):
        leg = knee.get("name").removesuffix("_knee")
        x, _, z = map(float, knee.get("pos").split())
        twin = f"""<body name="{leg}_hip2"><joint name="{leg}_hip2" axis="0 1 0" range="-2 1.5"/>
            <geom type="capsule" fromto="0 0 0 {-x} 0 {z}" size="0.02" mass="0.2"/>
            <body name="{leg}_knee2" pos="{-x} 0 {z}"><joint name="{leg}_knee2" axis="0 1 0"/>
              <geom type="capsule" fromto="0 0 0 {x} 0 {z}" size="0.02" mass="0.2"/>
            </body></body>"""
        root.find(f".//body[@name='{leg}_roll']").append(ET.fromstring(twin))
        ends = {"body1": f"{leg}_knee2", "body2": f"{leg}_knee", "anchor": f"{x} 0 {z}"}
        ET.SubElement(loops, "connect", ends, name=leg, solref="0.005 1")
        motor = root.find(f"actuator/motor[@joint='{leg}_knee']")
        motor.attrib.update(name=f"{leg}_hip2", joint=f"{leg}_hip2")
    return root


def with_cables(root, radius=0.03):
    """Each knee's motor pulls a tendon that runs over the hip."""
    tendons = ET.SubElement(root, "tendon")
    for knee in knees(root):
        leg = knee.get("name").removesuffix("_knee")
        cable = ET.SubElement(tendons, "fixed", name=f"{leg}_cable")
        ET.SubElement(cable, "joint", joint=f"{leg}_knee", coef=str(radius))
        ET.SubElement(cable, "joint", joint=f"{leg}_hip", coef=str(radius / 3))
        motor = root.find(f"actuator/motor[@joint='{leg}_knee']")
        motor.attrib = {"name": f"{leg}_cable", "tendon": f"{leg}_cable", "ctrlrange": "-800 800"}
    return root


def with_sprung_toes(root, stiffness, length=0.2):
    for knee in knees(root):
        toe = knee.get("name").replace("_knee", "_toe")
        blade = f"""<body name="{toe}" pos="0 0 -{length}">
            <joint name="{toe}" axis="0 1 0" stiffness="{stiffness}"/>
            <geom type="capsule" fromto="0 0 0 0 0 -0.05" size="0.02" mass="0.1"/></body>"""
        knee.append(ET.fromstring(blade))
    return root


def sprawled(knees):
    """A quadruped whose legs stick out diagonally. Each swings about z, and lifts."""
    knee = '<joint name="{0}_knee" axis="0 1 0"/>' * knees
    leg = f"""<body name="{{0}}" pos="{{1}} {{2}} 0" euler="0 0 {{3}}">
        <joint name="{{0}}_swing" axis="0 0 1"/><geom fromto="0 0 0 0.08 0 0"/>
        <body pos="0.08 0 0"><joint name="{{0}}_lift" axis="0 1 0"/>
          <geom fromto="0 0 0 0.1 0 -0.04"/>
          <body pos="0.1 0 -0.04">{knee}<geom fromto="0 0 0 0.05 0 -0.14"/></body>
        </body></body>"""
    corners = [("fl", 1, 1, 45), ("fr", 1, -1, -45), ("rl", -1, 1, 135), ("rr", -1, -1, -135)]
    legs = "".join(leg.format(name, 0.12 * x, 0.1 * y, turn) for name, x, y, turn in corners)
    return ET.fromstring(
        f"""<mujoco><default><joint range="-40 40"/><geom type="capsule" size="0.015"/></default>
        <worldbody><body name="trunk" pos="0 0 0.2"><freejoint/>
        <geom type="box" size="0.12 0.1 0.02"/>{legs}</body></worldbody></mujoco>"""
    )


def written(root, folder):
    """The overrides that name the robot."""
    file = folder / ("legged.urdf" if root.tag == "robot" else "legged.xml")
    file.write_bytes(ET.tostring(root))
    return ["task=walking", "robot=custom", f"robot.path={file}"]
