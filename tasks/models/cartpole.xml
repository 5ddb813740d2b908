<!-- A 1 kg cart on a 4 m rail, pushed with up to 12 N. At angle zero the pole is upright. -->
<mujoco model="cartpole">
  <compiler angle="radian"/>
  <default>
    <geom contype="0" conaffinity="0"/>
  </default>

  <worldbody>
    <camera name="overview" pos="0 -4 1.4" xyaxes="1 0 0 0 0.1 1"/>
    <geom name="rail" type="capsule" size="0.015" fromto="-2.15 0 1 2.15 0 1" rgba="0.3 0.33 0.4 1"/>
    <body name="cart" pos="0 0 1">
      <joint name="slider" type="slide" axis="1 0 0" range="-2 2" damping="0.05"/>
      <geom name="cart" type="box" size="0.15 0.08 0.06" mass="1" rgba="0.16 0.18 0.22 1"/>
      <body name="pole" pos="0 -0.11 0">
        <joint name="hinge" axis="0 1 0" damping="0.002"/>
        <geom name="pole" type="capsule" size="0.025" fromto="0 0 0 0 0 0.8" mass="0.1" rgba="1 0.45 0.1 1"/>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor name="push" joint="slider" gear="12" ctrlrange="-1 1"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 3.14159"/>
  </keyframe>
</mujoco>
