<!-- The arm of arm.xml, with a parallel gripper that opens to 8 cm. -->
<mujoco model="arm_gripper">
  <compiler angle="radian"/>

  <default>
    <joint axis="0 1 0" armature="0.1" damping="0.5" range="-2.6 2.6"/>
    <geom type="capsule" material="shell"/>
    <position inheritrange="1"/>
    <default class="large"><position kp="800" kv="60" forcerange="-120 120"/></default>
    <default class="small"><position kp="150" kv="8" forcerange="-28 28"/></default>
    <default class="finger">
      <joint type="slide" range="0 0.04" damping="100" armature="2"/>
      <geom type="box" size="0.01 0.005 0.03" mass="0.03" material="accent"/>
    </default>
    <default class="trim"><geom type="cylinder" contype="0" conaffinity="0" mass="0" material="accent"/></default>
  </default>

  <asset>
    <material name="shell" rgba="0.93 0.94 0.96 1" specular="0.5" shininess="0.6"/>
    <material name="frame" rgba="0.16 0.18 0.22 1" specular="0.4" shininess="0.5"/>
    <material name="accent" rgba="1 0.45 0.1 1" specular="0.3"/>
  </asset>

  <worldbody>
    <body name="pedestal">
      <geom class="trim" size="0.1" fromto="0 0 0 0 0 0.08" mass="3" material="frame"/>
      <body name="turret" pos="0 0 0.08">
        <joint name="pan" axis="0 0 1"/>
        <geom size="0.065" fromto="0 0 0.02 0 0 0.13" mass="3"/>
        <body name="upper_arm" pos="0 0 0.14">
          <joint name="shoulder" range="-1.8 1.8"/>
          <geom class="trim" size="0.06" fromto="0 -0.075 0 0 0.075 0"/>
          <geom size="0.045" fromto="0 0 0.04 0 0 0.33" mass="4"/>
          <body name="forearm" pos="0 0 0.38">
            <joint name="elbow"/>
            <geom class="trim" size="0.048" fromto="0 -0.056 0 0 0.056 0"/>
            <geom size="0.036" fromto="0 0 0.04 0 0 0.16" mass="1.8"/>
            <body name="cuff" pos="0 0 0.2">
              <joint name="wrist_roll" axis="0 0 1"/>
              <geom size="0.03" fromto="0 0 0.01 0 0 0.09" mass="1" material="frame"/>
              <body name="wrist" pos="0 0 0.13">
                <joint name="wrist_pitch" range="-2 2"/>
                <geom class="trim" size="0.035" fromto="0 -0.04 0 0 0.04 0"/>
                <geom size="0.028" fromto="0 0 0.02 0 0 0.05" mass="0.8"/>
                <body name="tool" pos="0 0 0.08">
                  <joint name="tool_roll" axis="0 0 1"/>
                  <geom type="box" size="0.02 0.055 0.016" pos="0 0 0.016" mass="0.4" material="frame"/>
                  <body name="left_finger" pos="0 0 0.032">
                    <joint name="left_finger" class="finger"/>
                    <geom class="finger" pos="0 0.005 0.03"/>
                  </body>
                  <body name="right_finger" pos="0 0 0.032">
                    <joint name="right_finger" class="finger" axis="0 -1 0"/>
                    <geom class="finger" pos="0 -0.005 0.03"/>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <equality>
    <joint joint1="right_finger" joint2="left_finger"/>
  </equality>

  <actuator>
    <position name="pan" joint="pan" class="large"/>
    <position name="shoulder" joint="shoulder" class="large"/>
    <position name="elbow" joint="elbow" class="large"/>
    <position name="wrist_roll" joint="wrist_roll" class="small"/>
    <position name="wrist_pitch" joint="wrist_pitch" class="small"/>
    <position name="tool_roll" joint="tool_roll" class="small"/>
    <position name="grip" joint="left_finger" kp="2000" forcerange="-30 30"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0.1 1.5 0 0.7 0 0.04 0.04"/>
  </keyframe>
</mujoco>
