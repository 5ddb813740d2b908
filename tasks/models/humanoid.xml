<!-- A 30 kg, 1.3 m humanoid with six joints per leg and two per arm. -->
<mujoco model="humanoid">
  <compiler angle="radian"/>

  <default>
    <joint axis="0 1 0" armature="0.02" damping="0.05"/>
    <geom type="capsule" material="frame"/>
    <position inheritrange="1"/>
    <default class="hip"><position kp="120" kv="3" forcerange="-90 90"/></default>
    <default class="knee"><position kp="160" kv="4" forcerange="-130 130"/></default>
    <default class="ankle"><position kp="50" kv="2" forcerange="-45 45"/></default>
    <default class="arm"><position kp="30" kv="1.5" forcerange="-25 25"/></default>
    <default class="sole"><geom size="0.015" mass="0.3" priority="1" friction="0.8"/></default>
    <default class="trim"><geom contype="0" conaffinity="0" mass="0"/></default>
  </default>

  <asset>
    <material name="shell" rgba="0.93 0.94 0.96 1" specular="0.5" shininess="0.6"/>
    <material name="frame" rgba="0.16 0.18 0.22 1" specular="0.4" shininess="0.5"/>
    <material name="accent" rgba="1 0.45 0.1 1" specular="0.3"/>
    <material name="lamp" rgba="0.3 0.9 1 1" emission="1"/>
  </asset>

  <worldbody>
    <body name="pelvis" pos="0 0 0.75">
      <freejoint name="root"/>
      <geom name="pelvis" size="0.068" fromto="0 -0.05 0 0 0.05 0" mass="4"/>
      <geom class="trim" size="0.06" fromto="0 0 0 0 0 0.18"/>
      <geom name="chest" size="0.085" fromto="0 -0.05 0.28 0 0.05 0.28" mass="7.8" material="shell"/>
      <geom class="trim" type="ellipsoid" size="0.088 0.12 0.14" pos="0 0 0.23" material="shell"/>
      <geom class="trim" type="sphere" size="0.025" pos="0.072 0 0.28" material="accent"/>
      <geom class="trim" size="0.028" fromto="0 0 0.35 0 0 0.43"/>
      <geom name="head" type="sphere" size="0.078" pos="0 0 0.48" mass="1" material="shell"/>
      <geom class="trim" size="0.034" fromto="0.048 -0.026 0.487 0.048 0.026 0.487"/>
      <geom class="trim" size="0.007" fromto="0.078 -0.028 0.49 0.078 0.028 0.49" material="lamp"/>
      <body name="left_thigh" pos="0 0.09 -0.06">
        <joint name="left_hip_pitch" range="-2 1"/>
        <joint name="left_hip_roll" axis="1 0 0" range="-0.4 0.8"/>
        <joint name="left_hip_yaw" axis="0 0 1" range="-0.8 0.8"/>
        <geom class="trim" type="sphere" size="0.058"/>
        <geom size="0.05" fromto="0 0 -0.05 0 0 -0.26" mass="4" material="shell"/>
        <body name="left_shin" pos="0 0 -0.32">
          <joint name="left_knee" range="0 2.4"/>
          <geom class="trim" type="cylinder" size="0.042" fromto="0 -0.045 0 0 0.045 0" material="accent"/>
          <geom size="0.038" fromto="0 0 -0.05 0 0 -0.26" mass="2" material="shell"/>
          <body name="left_foot" pos="0 0 -0.32">
            <joint name="left_ankle_pitch" range="-0.9 0.6"/>
            <joint name="left_ankle_roll" axis="1 0 0" range="-0.35 0.35"/>
            <geom class="trim" type="sphere" size="0.032"/>
            <geom class="trim" type="ellipsoid" size="0.11 0.045 0.025" pos="0.03 0 -0.022" material="accent"/>
            <geom class="sole" fromto="-0.06 0.028 -0.035 0.12 0.028 -0.035"/>
            <geom class="sole" fromto="-0.06 -0.028 -0.035 0.12 -0.028 -0.035"/>
          </body>
        </body>
      </body>
      <body name="right_thigh" pos="0 -0.09 -0.06">
        <joint name="right_hip_pitch" range="-2 1"/>
        <joint name="right_hip_roll" axis="1 0 0" range="-0.8 0.4"/>
        <joint name="right_hip_yaw" axis="0 0 1" range="-0.8 0.8"/>
        <geom class="trim" type="sphere" size="0.058"/>
        <geom size="0.05" fromto="0 0 -0.05 0 0 -0.26" mass="4" material="shell"/>
        <body name="right_shin" pos="0 0 -0.32">
          <joint name="right_knee" range="0 2.4"/>
          <geom class="trim" type="cylinder" size="0.042" fromto="0 -0.045 0 0 0.045 0" material="accent"/>
          <geom size="0.038" fromto="0 0 -0.05 0 0 -0.26" mass="2" material="shell"/>
          <body name="right_foot" pos="0 0 -0.32">
            <joint name="right_ankle_pitch" range="-0.9 0.6"/>
            <joint name="right_ankle_roll" axis="1 0 0" range="-0.35 0.35"/>
            <geom class="trim" type="sphere" size="0.032"/>
            <geom class="trim" type="ellipsoid" size="0.11 0.045 0.025" pos="0.03 0 -0.022" material="accent"/>
            <geom class="sole" fromto="-0.06 0.028 -0.035 0.12 0.028 -0.035"/>
            <geom class="sole" fromto="-0.06 -0.028 -0.035 0.12 -0.028 -0.035"/>
          </body>
        </body>
      </body>
      <body name="left_upper_arm" pos="0 0.18 0.33">
        <joint name="left_shoulder" range="-2.5 1.5"/>
        <geom class="trim" type="sphere" size="0.048" material="accent"/>
        <geom size="0.032" fromto="0 0 -0.04 0 0.015 -0.19" mass="1.2" material="shell"/>
        <body name="left_forearm" pos="0 0.015 -0.22">
          <joint name="left_elbow" range="-2.2 0"/>
          <geom class="trim" type="sphere" size="0.033"/>
          <geom size="0.027" fromto="0 0 -0.04 0 0 -0.17" mass="0.8" material="shell"/>
          <geom class="trim" type="ellipsoid" size="0.032 0.022 0.045" pos="0 0 -0.22"/>
        </body>
      </body>
      <body name="right_upper_arm" pos="0 -0.18 0.33">
        <joint name="right_shoulder" range="-2.5 1.5"/>
        <geom class="trim" type="sphere" size="0.048" material="accent"/>
        <geom size="0.032" fromto="0 0 -0.04 0 -0.015 -0.19" mass="1.2" material="shell"/>
        <body name="right_forearm" pos="0 -0.015 -0.22">
          <joint name="right_elbow" range="-2.2 0"/>
          <geom class="trim" type="sphere" size="0.033"/>
          <geom size="0.027" fromto="0 0 -0.04 0 0 -0.17" mass="0.8" material="shell"/>
          <geom class="trim" type="ellipsoid" size="0.032 0.022 0.045" pos="0 0 -0.22"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="left_hip_pitch" joint="left_hip_pitch" class="hip"/>
    <position name="left_hip_roll" joint="left_hip_roll" class="hip"/>
    <position name="left_hip_yaw" joint="left_hip_yaw" class="hip"/>
    <position name="left_knee" joint="left_knee" class="knee"/>
    <position name="left_ankle_pitch" joint="left_ankle_pitch" class="ankle"/>
    <position name="left_ankle_roll" joint="left_ankle_roll" class="ankle"/>
    <position name="left_shoulder" joint="left_shoulder" class="arm"/>
    <position name="left_elbow" joint="left_elbow" class="arm"/>
    <position name="right_hip_pitch" joint="right_hip_pitch" class="hip"/>
    <position name="right_hip_roll" joint="right_hip_roll" class="hip"/>
    <position name="right_hip_yaw" joint="right_hip_yaw" class="hip"/>
    <position name="right_knee" joint="right_knee" class="knee"/>
    <position name="right_ankle_pitch" joint="right_ankle_pitch" class="ankle"/>
    <position name="right_ankle_roll" joint="right_ankle_roll" class="ankle"/>
    <position name="right_shoulder" joint="right_shoulder" class="arm"/>
    <position name="right_elbow" joint="right_elbow" class="arm"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.72 1 0 0 0  -0.3 0 0 0.6 -0.3 0  -0.3 0 0 0.6 -0.3 0  0.2 -0.9  0.2 -0.9"/>
  </keyframe>
</mujoco>
