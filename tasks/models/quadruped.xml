<!-- A 12 kg quadruped with the proportions and motors of the small commercial ones:
     0.21 m leg segments, 24 N m at the hips and 36 N m at the knees. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>

  <default>
    <joint axis="0 1 0" armature="0.01" damping="0.05"/>
    <geom type="capsule" material="frame"/>
    <position kp="35" kv="0.6" forcerange="-24 24" inheritrange="1"/>
    <default class="hip"><joint axis="1 0 0" range="-0.8 0.8"/></default>
    <default class="thigh">
      <joint range="-0.7 3.5"/>
      <geom size="0.018" fromto="0 0 0 0 0 -0.2" mass="0.25" material="shell"/>
    </default>
    <default class="knee">
      <joint range="-2.75 -0.6"/>
      <position forcerange="-36 36"/>
    </default>
    <default class="motor"><geom type="cylinder" size="0.044"/></default>
    <default class="calf"><geom size="0.011" fromto="0 0 0 0 0 -0.185" mass="0.14"/></default>
    <default class="foot">
      <geom type="sphere" size="0.023" pos="0 0 -0.21" mass="0.06" material="accent" priority="1" friction="0.8"/>
    </default>
    <default class="trim">
      <geom contype="0" conaffinity="0" mass="0"/>
      <default class="fairing"><geom type="ellipsoid" size="0.036 0.021 0.11" pos="0 0 -0.07" material="shell"/></default>
      <default class="kneecap"><geom type="cylinder" size="0.021" fromto="0 -0.021 0 0 0.021 0"/></default>
    </default>
  </default>

  <asset>
    <material name="shell" rgba="0.93 0.94 0.96 1" specular="0.5" shininess="0.6"/>
    <material name="frame" rgba="0.16 0.18 0.22 1" specular="0.4" shininess="0.5"/>
    <material name="accent" rgba="1 0.45 0.1 1" specular="0.3"/>
    <material name="lamp" rgba="0.3 0.9 1 1" emission="1"/>
  </asset>

  <worldbody>
    <body name="trunk" pos="0 0 0.31">
      <freejoint name="root"/>
      <geom name="trunk" type="box" size="0.2 0.06 0.045" mass="4.8"/>
      <geom class="trim" size="0.052" fromto="-0.1 0.04 0.008 0.1 0.04 0.008" material="shell"/>
      <geom class="trim" size="0.052" fromto="-0.1 -0.04 0.008 0.1 -0.04 0.008" material="shell"/>
      <geom class="trim" type="ellipsoid" size="0.27 0.075 0.045" pos="0 0 0.035" material="shell"/>
      <geom class="trim" type="ellipsoid" size="0.17 0.026 0.02" pos="0 0 0.065" material="accent"/>
      <geom class="trim" type="ellipsoid" size="0.075 0.064 0.052" pos="0.245 0 0.025" material="shell"/>
      <geom class="trim" size="0.028" fromto="0.29 -0.026 0.028 0.29 0.026 0.028"/>
      <geom class="trim" type="sphere" size="0.011" pos="0.311 0.025 0.031" material="lamp"/>
      <geom class="trim" type="sphere" size="0.011" pos="0.311 -0.025 0.031" material="lamp"/>
      <geom class="trim" size="0.005" fromto="-0.24 0 0.05 -0.3 0 0.12"/>
      <geom class="trim" type="sphere" size="0.011" pos="-0.3 0 0.12" material="accent"/>
      <body name="FL_hip" pos="0.19 0.05 0">
        <joint name="FL_hip" class="hip"/>
        <geom class="motor" fromto="0 -0.005 0 0 0.05 0" mass="0.65"/>
        <body name="FL_thigh" pos="0 0.08 0">
          <joint name="FL_thigh" class="thigh"/>
          <geom class="motor" fromto="0 -0.028 0 0 0.018 0" mass="0.7" material="shell"/>
          <geom class="trim" type="cylinder" size="0.028" fromto="0 0 0 0 0.022 0" material="accent"/>
          <geom class="thigh"/>
          <geom class="fairing"/>
          <body name="FL_calf" pos="0 0 -0.21">
            <joint name="FL_knee" class="knee"/>
            <geom class="kneecap"/>
            <geom class="calf"/>
            <geom name="FL_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="FR_hip" pos="0.19 -0.05 0">
        <joint name="FR_hip" class="hip"/>
        <geom class="motor" fromto="0 0.005 0 0 -0.05 0" mass="0.65"/>
        <body name="FR_thigh" pos="0 -0.08 0">
          <joint name="FR_thigh" class="thigh"/>
          <geom class="motor" fromto="0 0.028 0 0 -0.018 0" mass="0.7" material="shell"/>
          <geom class="trim" type="cylinder" size="0.028" fromto="0 0 0 0 -0.022 0" material="accent"/>
          <geom class="thigh"/>
          <geom class="fairing"/>
          <body name="FR_calf" pos="0 0 -0.21">
            <joint name="FR_knee" class="knee"/>
            <geom class="kneecap"/>
            <geom class="calf"/>
            <geom name="FR_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RL_hip" pos="-0.19 0.05 0">
        <joint name="RL_hip" class="hip"/>
        <geom class="motor" fromto="0 -0.005 0 0 0.05 0" mass="0.65"/>
        <body name="RL_thigh" pos="0 0.08 0">
          <joint name="RL_thigh" class="thigh"/>
          <geom class="motor" fromto="0 -0.028 0 0 0.018 0" mass="0.7" material="shell"/>
          <geom class="trim" type="cylinder" size="0.028" fromto="0 0 0 0 0.022 0" material="accent"/>
          <geom class="thigh"/>
          <geom class="fairing"/>
          <body name="RL_calf" pos="0 0 -0.21">
            <joint name="RL_knee" class="knee"/>
            <geom class="kneecap"/>
            <geom class="calf"/>
            <geom name="RL_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RR_hip" pos="-0.19 -0.05 0">
        <joint name="RR_hip" class="hip"/>
        <geom class="motor" fromto="0 0.005 0 0 -0.05 0" mass="0.65"/>
        <body name="RR_thigh" pos="0 -0.08 0">
          <joint name="RR_thigh" class="thigh"/>
          <geom class="motor" fromto="0 0.028 0 0 -0.018 0" mass="0.7" material="shell"/>
          <geom class="trim" type="cylinder" size="0.028" fromto="0 0 0 0 -0.022 0" material="accent"/>
          <geom class="thigh"/>
          <geom class="fairing"/>
          <body name="RR_calf" pos="0 0 -0.21">
            <joint name="RR_knee" class="knee"/>
            <geom class="kneecap"/>
            <geom class="calf"/>
            <geom name="RR_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="FL_hip" joint="FL_hip" class="hip"/>
    <position name="FL_thigh" joint="FL_thigh" class="thigh"/>
    <position name="FL_knee" joint="FL_knee" class="knee"/>
    <position name="FR_hip" joint="FR_hip" class="hip"/>
    <position name="FR_thigh" joint="FR_thigh" class="thigh"/>
    <position name="FR_knee" joint="FR_knee" class="knee"/>
    <position name="RL_hip" joint="RL_hip" class="hip"/>
    <position name="RL_thigh" joint="RL_thigh" class="thigh"/>
    <position name="RL_knee" joint="RL_knee" class="knee"/>
    <position name="RR_hip" joint="RR_hip" class="hip"/>
    <position name="RR_thigh" joint="RR_thigh" class="thigh"/>
    <position name="RR_knee" joint="RR_knee" class="knee"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.31 1 0 0 0  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6"/>
  </keyframe>
</mujoco>
