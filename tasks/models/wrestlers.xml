<!-- Two equal 5 kg bodies that slide on a ring of radius 1.5 m, each with 20 N along x and y.
     They have the same frame, so each one's qpos is its place in the ring. -->
<mujoco model="wrestlers">
  <compiler angle="radian"/>
  <default>
    <joint type="slide" damping="6"/>
    <geom type="sphere" size="0.22" mass="5" condim="1" contype="2" conaffinity="2"/>
    <motor gear="20" ctrlrange="-1 1"/>
    <default class="paint"><geom type="cylinder" contype="0" conaffinity="0"/></default>
  </default>

  <worldbody>
    <camera name="overview" pos="0 -3.3 3.1" xyaxes="1 0 0 0 0.68 0.73"/>
    <geom name="edge" class="paint" size="1.56 0.02" rgba="0.16 0.18 0.22 1"/>
    <geom name="ring" class="paint" size="1.5 0.03" rgba="0.9 0.78 0.55 1"/>
    <body name="red_body" pos="0 0 0.25">
      <joint name="red_x" axis="1 0 0"/>
      <joint name="red_y" axis="0 1 0"/>
      <geom name="red_body" rgba="0.9 0.25 0.15 1"/>
    </body>
    <body name="blue_body" pos="0 0 0.25">
      <joint name="blue_x" axis="1 0 0"/>
      <joint name="blue_y" axis="0 1 0"/>
      <geom name="blue_body" rgba="0.15 0.45 1 1"/>
    </body>
  </worldbody>

  <actuator>
    <motor name="red_x" joint="red_x"/>
    <motor name="red_y" joint="red_y"/>
    <motor name="blue_x" joint="blue_x"/>
    <motor name="blue_y" joint="blue_y"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="-0.6 0 0.6 0"/>
  </keyframe>
</mujoco>
