<!-- A 1.6 kg four-axis arm that reaches 0.5 m from its shoulder, for a quadruped to carry. -->
<mujoco model="small_arm">
  <compiler angle="radian"/>

  <default>
    <joint axis="0 1 0" armature="0.01"/>
    <geom type="capsule" rgba="0.93 0.94 0.96 1"/>
    <motor ctrlrange="-12 12"/>
    <default class="trim"><geom type="cylinder" contype="0" conaffinity="0" mass="0" rgba="1 0.45 0.1 1"/></default>
  </default>

  <worldbody>
    <body name="mount">
      <geom class="trim" size="0.04" fromto="0 0 0 0 0 0.02" mass="0.3" rgba="0.16 0.18 0.22 1"/>
      <body name="turret" pos="0 0 0.02">
        <joint name="pan" axis="0 0 1" range="-2.6 2.6"/>
        <geom class="trim" size="0.03" fromto="0 0 0 0 0 0.04" mass="0.4" rgba="0.93 0.94 0.96 1"/>
        <body name="upper_arm" pos="0 0 0.05">
          <joint name="shoulder" range="-1.6 1.6"/>
          <geom class="trim" size="0.028" fromto="0 -0.03 0 0 0.03 0"/>
          <geom size="0.017" fromto="0 0 0.03 0 0 0.2" mass="0.45"/>
          <body name="forearm" pos="0 0 0.22">
            <joint name="elbow" range="-2.6 2.6"/>
            <geom class="trim" size="0.022" fromto="0 -0.024 0 0 0.024 0"/>
            <geom size="0.014" fromto="0 0 0.02 0 0 0.18" mass="0.3"/>
            <body name="hand" pos="0 0 0.2">
              <joint name="wrist" range="-1.8 1.8"/>
              <geom class="trim" size="0.017" fromto="0 -0.018 0 0 0.018 0"/>
              <geom size="0.01" fromto="0 0 0.015 0 0 0.07" mass="0.15" rgba="0.16 0.18 0.22 1"/>
              <site name="tip" pos="0 0 0.08" size="0.011" rgba="1 0.45 0.1 1"/>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor name="pan" joint="pan"/>
    <motor name="shoulder" joint="shoulder"/>
    <motor name="elbow" joint="elbow"/>
    <motor name="wrist" joint="wrist" ctrlrange="-4 4"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 -0.3 1.7 0.2"/>
  </keyframe>
</mujoco>
