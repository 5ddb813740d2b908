<!-- Small mechanisms, one for each kind of field, with every optional feature left at zero. -->
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.002" tolerance="1e-10" iterations="30" ls_iterations="30" jacobian="dense"/>
  <default><geom contype="0" conaffinity="0" size="0.05"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 1" conaffinity="1"/>
    <camera name="eye" pos="0 0 1"/>
    <body name="ledge" pos="1 0 0">
      <geom name="ledge" type="box" size="0.2 0.2 0.1" conaffinity="2"/>
    </body>
    <body name="puck" pos="0 0 0.049">
      <joint name="puck_x" type="slide" axis="1 0 0"/><joint name="puck_z" type="slide" axis="0 0 1"/>
      <inertial pos="0 0 0" mass="1" diaginertia="0.01 0.01 0.01"/>
      <geom name="puck" contype="1" priority="1"/>
    </body>
    <body name="rider" pos="1 0 0.149">
      <joint name="rider_x" type="slide" axis="1 0 0"/><joint name="rider_z" type="slide" axis="0 0 1"/>
      <inertial pos="0 0 0" mass="1" diaginertia="0.01 0.01 0.01"/>
      <geom name="rider" contype="2"/>
    </body>
    <body name="paired" pos="2 0 0.049">
      <joint name="paired_x" type="slide" axis="1 0 0"/><joint name="paired_z" type="slide" axis="0 0 1"/>
      <inertial pos="0 0 0" mass="1" diaginertia="0.01 0.01 0.01"/>
      <geom name="paired"/>
    </body>
    <body name="arm" pos="0 1 1">
      <joint name="swing" axis="0 1 0"/>
      <inertial pos="0.2 0 0" mass="1" diaginertia="0.01 0.02 0.025"/>
      <site name="tip" pos="0.3 0 0"/>
    </body>
    <body name="left" pos="0 2 1">
      <joint name="left" type="slide" axis="0 0 1"/>
      <inertial pos="0 0 0" mass="1" diaginertia="0.01 0.01 0.01"/>
    </body>
    <body name="right" pos="1 2 1">
      <joint name="right" type="slide" axis="0 0 1"/>
      <inertial pos="0 0 0" mass="1" diaginertia="0.01 0.01 0.01"/>
    </body>
    <body name="wheel" pos="0 3 1">
      <joint name="wheel" axis="0 1 0"/>
      <inertial pos="0 0 0" mass="1" diaginertia="0.02 0.02 0.02"/>
      <site name="pin" pos="0.08 0 0.06"/>
    </body>
    <site name="piston" pos="0 3 0.7"/>
  </worldbody>
  <contact><pair name="pair" geom1="floor" geom2="paired"/></contact>
  <tendon>
    <fixed name="belt" springlength="0.01 0.02"><joint joint="left" coef="1"/></fixed>
  </tendon>
  <equality><joint name="gear" joint1="left" joint2="right"/></equality>
  <actuator>
    <general name="motor" joint="swing" dyntype="filter" dynprm="0.02" biastype="affine"/>
    <motor name="winch" tendon="belt" gear="5"/>
    <general name="crank" cranksite="pin" slidersite="piston" cranklength="0.3" gear="4"/>
  </actuator>
  <sensor>
    <framepos name="where" objtype="site" objname="tip"/>
    <framexaxis objtype="site" objname="tip"/>
    <framepos objtype="camera" objname="eye"/>
    <framexaxis objtype="camera" objname="eye"/>
    <magnetometer site="tip"/>
  </sensor>
  <keyframe>
    <key name="home" qvel="1 0 1 0 1 0 2 -0.5 -0.3 1" ctrl="1 1 1"/>
  </keyframe>
</mujoco>
